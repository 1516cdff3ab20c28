"""Columns of numbers: decimal commas, thousands marks, K/M/B and words for "nothing".

A missing number is null. One that cannot be read is infinite, so that a check can name its line.
"""

from collections.abc import Callable, Iterable

import polars as pl

from adapters.errors import InputError
from adapters.support.wording import quoted

MARKS = {"point": ".", "comma": ","}
_MISSING = r"^(|-+|[.—–?/]|n\.?/?a\.?|nan|nat|null|none|nil|<na>|\\n|#.*|k\.a\.|停牌)$"
_SCALES = {"k": 1e3, "m": 1e6, "b": 1e9, "万": 1e4, "萬": 1e4, "亿": 1e8, "億": 1e8, "%": 0.01}
_SCALES |= {"tsd": 1e3, "mio": 1e6, "mrd": 1e9}
_SCALE = rf"\s*({'|'.join(_SCALES)})\.?$"
_UNIT = r"((hk|us)?[$€£¥₹]|元|点|usdt?|eur|hkd|cny|chf|gbp|jpy|pkt\.?|punkte|pts\.?)"
_DRESSING = rf"""^[\s='"]*({_UNIT}\s*)?|(\s*{_UNIT})?[\s"]*$"""
_DOUBTFUL = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_EVIDENCE_ROWS = 20_000


def tidy(column: pl.Series) -> pl.Series:
    """Remove from each cell whatever is neither number nor scale."""
    plain = pl.first().cast(pl.String).str.normalize("NFKC").str.to_lowercase()
    plain = plain.str.replace_all(_DRESSING, "").str.replace("−", "-", literal=True)
    return on_all_cores(column, plain.str.replace_all(r"[ '’](\d{3})", "$1"))


def proven_mark(columns: Iterable[pl.Series]) -> str | None:
    """Return the decimal mark that most of these tidy cells can only be read with."""
    cells = pl.concat([pl.Series(dtype=pl.String), *columns])
    for some in (cells.gather_every(len(cells) // _EVIDENCE_ROWS + 1), cells):
        digits = some.str.replace(_SCALE, "")
        points, commas = (digits.str.contains(_proof(*marks)).sum() for marks in (".,", ",."))
        if points or commas:
            return "." if points >= commas else ","
    return None


def _proof(mark: str, group: str) -> str:
    return (
        rf"^[+-]?(\d*[{mark}](\d{{1,2}}|\d{{4,}}|\d+e[+-]?\d+)|(0|\d{{4,}})[{mark}]\d+"
        rf"|\d{{1,3}}([{group}]\d{{2,3}})*[{group}]\d{{3}}([{mark}]\d+|[{group}]\d{{3}}))$"
    )


def decimal_mark(
    prices: list[pl.Series], others: list[pl.Series], separator: str, place: Callable[[int], str]
) -> str:
    """Return the prices' decimal mark, or refuse if 1,234 could be read both ways."""
    if mark := proven_mark(prices):
        return mark
    firsts = ((each.str.contains(_DOUBTFUL).index_of(True), each) for each in prices)
    doubts = [(row, each) for row, each in firsts if row is not None]
    if not doubts:
        return proven_mark(others) or "."
    row, column = min(doubts, key=lambda doubt: doubt[0])
    mark = "." if "." in column[row] else ","
    if shown := proven_mark(others):
        return shown
    unmarked_thousands = any(each.str.contains(r"^\d{4,7}$").any() for each in others)
    if (mark == "." and separator in (",", "")) or (
        unmarked_thousands and (mark == "." or separator == ";")
    ):
        return mark
    raise InputError(
        f"{place(row)}: the {'point' if mark == '.' else 'comma'} in {quoted(column[row])} could "
        "mark decimals or thousands. State the decimal mark: --decimal point or --decimal comma."
    )


def read_numbers(cells: pl.Series, mark: str) -> pl.Series:
    """Read tidy cells."""
    group = "," if mark == "." else "."
    whole = rf"\d*|[1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}}"
    text = pl.first()
    digits = text.str.replace(_SCALE, "")
    number = digits.str.replace_all(group, "", literal=True).str.replace(mark, ".", literal=True)
    scale = text.str.extract(_SCALE).replace_strict(_SCALES, default=1.0)
    read = (
        pl.when(text.is_null() | text.str.contains(_MISSING))
        .then(None)
        .when(digits.str.contains(rf"^[+-]?({whole})([{mark}]\d*)?(e[+-]?\d+)?$"))
        .then((number.cast(pl.Float64, strict=False) * scale).fill_null(float("inf")))
        .otherwise(float("inf"))
    )
    return on_all_cores(cells, read)


def on_all_cores(column: pl.Series, of_first: pl.Expr) -> pl.Series:
    """Evaluate an expression of `pl.first()`. A series' own methods would use one core."""
    return column.to_frame().lazy().select(of_first).collect(engine="in-memory").to_series()
