"""Refusals where a wrong guess would change a result, and repairs that are safe."""

from dataclasses import dataclass

import polars as pl

from adapters.errors import InputError
from adapters.files.columns import PRICES
from adapters.files.findings import Findings, label_of
from adapters.files.header import Roles
from adapters.files.options import ReadOptions
from adapters.files.rows import NUMBERS
from adapters.support.wording import counted
from adapters.times.hours import DAY_MS, HOUR_MS

_OPEN, _HIGH, _LOW, _CLOSE = map(pl.col, PRICES)
_HAS_RANGE = (_LOW > 0) & (_HIGH > 0)
_FAULTS = {
    **{f"the {name} is not a number": pl.col(name).is_infinite() for name in (*PRICES, "funding")},
    "the close is not positive": _CLOSE <= 0,
    **{f"the {name} is not positive": pl.col(name) < 0 for name in PRICES[:3]},
    "the close lies far outside the high and the low": (
        _HAS_RANGE & ~_CLOSE.is_between(_LOW / 2, _HIGH * 2)
    ),
}
STEP_MS = pl.col("time").diff()
_NOON_MS, _EVENING_MS = 12 * HOUR_MS, 17 * HOUR_MS


@dataclass(frozen=True)
class Checks:
    places: list[str]  # by table, how a message begins, such as "a.csv, line"
    options: ReadOptions
    findings: Findings

    def place(self, rows: pl.DataFrame) -> str:
        """Name the file and line of the first of these rows."""
        return f"{self.places[rows['table'][0]]} {rows['line'][0]}"

    def with_prices(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Drop the rows that have no close, and refuse those with an impossible price."""
        if rows["close"].has_nulls():
            self.findings.drop_rows("no close", rows.filter(_CLOSE.is_null()))
            rows = rows.drop_nulls("close")
        found = rows.lazy().select(**{name: test.any() for name, test in _FAULTS.items()}).collect()
        for fault in (fault for fault in _FAULTS if found[fault].item()):
            bad = rows.filter(_FAULTS[fault])
            if len(bad) == len(rows) > 2:
                raise InputError(
                    f"{self.place(bad)}: {fault}, here and in every other row. Write the prices "
                    "as plain positive numbers, or name their columns with --columns close=NAME."
                )
            if not self.options.bad_prices:
                raise InputError(
                    f"{self.place(bad)}: {fault} ({counted(len(bad), 'row')} in all). "
                    "Correct it, or drop such rows with --bad-prices drop."
                )
            self.findings.drop_rows(fault, bad, fault.split()[1])
            rows = rows.remove(_FAULTS[fault])
        return rows

    def in_order(self, rows: pl.DataFrame, *, daily: bool) -> pl.DataFrame:
        """Sort by time, leaving one row for each timestamp."""
        if not count_where(rows, STEP_MS <= 0):
            return rows
        self._note_disorder(rows)
        rows = rows.sort("time", maintain_order=True)
        if not count_where(rows, STEP_MS <= 0):
            return rows
        keep = self.options.duplicates or "first"
        distinct = rows.unique(["time", *NUMBERS], keep=keep, maintain_order=True)
        kept = distinct.unique("time", keep=keep, maintain_order=True)
        if len(kept) < len(distinct) and not self.options.duplicates:
            raise self._rivalry(distinct.filter(pl.col("time").is_duplicated()), daily=daily)
        for reason, before, after in (
            ("identical duplicate", rows, distinct),
            (f"differing duplicate, {keep} kept", distinct, kept),
        ):
            self.findings.drop_rows(reason, before.join(after, ["table", "line"], "anti"))
        return kept

    def _note_disorder(self, rows: pl.DataFrame) -> None:
        """A row out of place may have a mistyped date, which sorting would hide."""
        new = (pl.col("table") == pl.col("table").shift()) & pl.col("time").is_first_distinct()
        turns = min(rows.filter(new & (STEP_MS < 0)), rows.filter(new & (STEP_MS > 0)), key=len)
        if len(turns):
            self.findings.note(
                f"{self.place(turns)} breaks the order of time ({counted(len(turns), 'row')} "
                "in all). The rows were sorted."
            )

    def _rivalry(self, rivals: pl.DataFrame, *, daily: bool) -> InputError:
        other = self.place(rivals[1:])
        if rivals["table"][0] == rivals["table"][1]:
            other = other.rpartition(", ")[2]
        timestamp = label_of(rivals.row(0, named=True), daily=daily)
        hint = ""
        if rivals["table"][0] != rivals["table"][1]:
            hint = " If each file is a market, choose one by its file's name with --select NAME."
        elif daily and len(rivals) > 3 * rivals["time"].n_unique():
            hint = " If they are intraday bars, name their times with --columns clock=NAME."
        return InputError(
            f"{self.place(rivals)} and {other} give different bars for {timestamp} "
            f"({counted(rivals['time'].n_unique(), 'duplicated timestamp')} in all). If they are "
            f"of one instrument, choose with --duplicates first or --duplicates last.{hint}"
        )

    def check_nights(self, rows: pl.DataFrame) -> None:
        """Refuse evenings that carry the next trading day's date: sorted, they would come late."""
        if rows["wall"].is_sorted() or (rows["wall"].diff() < 0).sum() >= len(rows) / 4:
            return
        day, clock = pl.col("wall") // DAY_MS, pl.col("wall") % DAY_MS
        turn = (clock >= _EVENING_MS) & (clock.shift(-1) < _NOON_MS) & (day.shift(-1) == day)
        turns = rows.filter(turn & pl.col("wall").is_first_distinct().shift(-1))
        if len(turns):
            raise InputError(
                f"{self.place(turns)}: this evening is followed by the morning of the same date, "
                "so the dates look like trading days. Export calendar dates, or name their column "
                "with --columns time=NAME. If they are calendar dates, sort the rows."
            )

    def check_open_is_first(self, rows: pl.DataFrame, roles: Roles) -> None:
        """Where no header says which is which, check that each open follows the last close."""
        as_read, swapped = rows.select(
            as_read=(_OPEN - _CLOSE.shift()).abs().mean(),
            swapped=(_CLOSE - _OPEN.shift()).abs().mean(),
        ).row(0)
        if len(rows) > 2 and as_read and swapped < 0.7 * as_read:
            open_, high, low, close = (roles[role].position + 1 for role in PRICES)
            raise InputError(
                f"{self.place(rows)}: no name tells the open from the close, and "
                f"{self.findings.columns['open']} behaves like the close. If it is, pass "
                f"--columns open={close},high={high},low={low},close={open_}."
            )

    def check_ranges(self, rows: pl.DataFrame) -> None:
        outside = rows.lazy().filter(_HAS_RANGE & ~_CLOSE.is_between(_LOW * 0.9999, _HIGH * 1.0001))
        found = outside.select("table", "line").collect()
        if len(found) > max(2, len(rows) / 4):
            raise InputError(
                f"{self.place(found)}: the close is not between the low and the high, in "
                f"{len(found):,} of {len(rows):,} rows. Name the right columns with --columns, "
                "or read closes alone with --columns open=none,high=none,low=none."
            )


def count_where(rows: pl.DataFrame, test: pl.Expr) -> int:
    """Count in a stream, on all cores, which for millions of rows spares whole columns."""
    return int(rows.lazy().select(test.sum()).collect().item())


_OPEN, _HIGH, _LOW, _CLOSE, _VOLUME = map(pl.col, (*PRICES, "volume"))
_TOP, _BOTTOM = pl.max_horizontal(_OPEN, _CLOSE), pl.min_horizontal(_OPEN, _CLOSE)
# An open over a tenth outside a range that holds the close is a misprint.
_STRAY_OPEN = ~_OPEN.is_between(_LOW * 0.9, _HIGH * 1.1) & _CLOSE.is_between(_LOW, _HIGH)
_SPIKY = (_HIGH > 2 * _TOP) | (_LOW * 2 < _BOTTOM)
_NARROW = (_HIGH < _TOP) | (_LOW > _BOTTOM)
_WIDENED = {"high": pl.max_horizontal(PRICES), "low": pl.min_horizontal(PRICES)}
_NO_VOLUME = ~_VOLUME.is_between(0, 1e300).fill_null(False)
# In order: the column, its fault, the new values, and how that is reported. The bar's own close
# stands in for its open, as the one price that surely came after the decision to trade.
_REPAIRS = (
    ("open", _OPEN.fill_null(0) == 0, {"open": _CLOSE}, "no open, so the close stands in"),
    ("open", _STRAY_OPEN & (_LOW > 0), {"open": _CLOSE}, "a stray open, so the close stands in"),
    ("high", _HIGH.fill_null(0) == 0, {"high": _TOP}, "no high, so the open or close stands in"),
    ("low", _LOW.fill_null(0) == 0, {"low": _BOTTOM}, "no low, so the open or close stands in"),
    ("volume", _NO_VOLUME, {"volume": pl.lit(0.0)}, "no volume, so it is zero"),
    ("close", _NARROW, _WIDENED, "high and low widened to cover the open and close"),
)


def repaired(rows: pl.DataFrame, findings: Findings) -> pl.DataFrame:
    if not any(rows[name].count() for name in PRICES[:3]):
        rows = rows.with_columns(open=_CLOSE, high=_CLOSE, low=_CLOSE)
    if "open" not in findings.columns:
        findings.note("There are no opens, so each bar's close stands in for its open.")
    if "volume" not in findings.columns:
        rows = rows.with_columns(volume=0.0)
    if not count_where(rows, pl.any_horizontal(_SPIKY, *(repair[1] for repair in _REPAIRS))):
        return rows
    for name, fault, values, action in _REPAIRS:
        if len(faulty := rows.filter(fault)):
            rows = rows.with_columns(
                pl.when(fault).then(value).otherwise(column).alias(column)
                for column, value in values.items()
            )
            if name in findings.columns:
                findings.repair(action, faulty, name)
    if len(spikes := rows.filter(_SPIKY)):
        findings.note(
            f"In {counted(len(spikes), 'bar')}, first on "
            f"{label_of(spikes.row(0, named=True), daily=True)}, the high is over twice the open "
            "and close, or the low under half. They are kept, and can trip a kill switch."
        )
    return rows
