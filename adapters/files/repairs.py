"""Opens fit to fill at, and highs and lows fit to test limits at. Every repair is counted."""

import polars as pl

from adapters.files.checks import count_where
from adapters.files.columns import PRICES
from adapters.files.findings import Findings
from adapters.support.wording import counted

_OPEN, _HIGH, _LOW, _CLOSE, _VOLUME = map(pl.col, (*PRICES, "volume"))
_TOP, _BOTTOM = pl.max_horizontal(_OPEN, _CLOSE), pl.min_horizontal(_OPEN, _CLOSE)
_STRAY = 0.1  # an open this far outside a range that holds the close is a misprint
_SPIKE = 2


def _absent(price: pl.Expr) -> pl.Expr:
    return price.is_null() | (price == 0)


_STRAY_OPEN = (
    ~_OPEN.is_between(_LOW * (1 - _STRAY), _HIGH * (1 + _STRAY))
    & _CLOSE.is_between(_LOW, _HIGH)
    & (_LOW > 0)
)
# In order: the column, its fault, what replaces it, and how that is reported. The bar's own close
# stands in for its open, as the one price that surely came after the decision to trade.
_REPAIRS = (
    ("open", _absent(_OPEN), _CLOSE, "no open, so the close stands in"),
    ("open", _STRAY_OPEN, _CLOSE, "open far outside the range, so the close stands in"),
    ("high", _absent(_HIGH), _TOP, "no high, so the open or close stands in"),
    ("low", _absent(_LOW), _BOTTOM, "no low, so the open or close stands in"),
    ("volume", ~_VOLUME.is_between(0, 1e300).fill_null(False), 0.0, "no volume, so it is zero"),
)
_NARROW = (_HIGH < _OPEN) | (_HIGH < _CLOSE) | (_LOW > _OPEN) | (_LOW > _CLOSE)


def repaired(rows: pl.DataFrame, findings: Findings) -> pl.DataFrame:
    for name, fault, value, action in _REPAIRS:
        if count := count_where(rows, fault):
            rows = rows.with_columns(pl.when(fault).then(value).otherwise(name).alias(name))
            findings.repair(action, count if name in findings.columns else 0)
    if count := count_where(rows, _NARROW):
        rows = rows.with_columns(high=pl.max_horizontal(PRICES), low=pl.min_horizontal(PRICES))
        findings.repair("high and low widened to cover the open and close", count)
    if "open" not in findings.columns:
        findings.note("There are no opens, so each bar's close stands in for its open.")
    if count := count_where(rows, (_HIGH > _SPIKE * _TOP) | (_LOW * _SPIKE < _BOTTOM)):
        findings.note(
            f"In {counted(count, 'bar')}, the high is over twice the open and close, or the low "
            "under half. They are kept, and can trip a kill switch: check them."
        )
    return rows
