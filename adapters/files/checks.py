"""Refusals: nothing is guessed where a wrong guess would change a result."""

from dataclasses import dataclass

import polars as pl

from adapters.errors import InputError
from adapters.files.columns import PRICES
from adapters.files.findings import Findings
from adapters.files.labels import label_of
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
        self.findings.drop("no close", rows["close"].null_count())
        rows = rows.drop_nulls("close") if rows["close"].has_nulls() else rows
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
            self.findings.drop(fault, len(bad))
            rows = rows.remove(_FAULTS[fault])
        return rows

    def in_order(self, rows: pl.DataFrame, *, daily: bool) -> pl.DataFrame:
        """Sort by time, leaving one row for each stamp."""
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
        self.findings.drop("identical duplicate", len(rows) - len(distinct))
        self.findings.drop(f"differing duplicate, {keep} kept", len(distinct) - len(kept))
        return kept

    def _note_disorder(self, rows: pl.DataFrame) -> None:
        """A row out of place may have a mistyped date, which sorting would hide."""
        new = (pl.col("table") == pl.col("table").shift()) & pl.col("time").is_first_distinct()
        turns = min(rows.filter(new & (STEP_MS < 0)), rows.filter(new & (STEP_MS > 0)), key=len)
        if len(turns):
            self.findings.note(
                f"{self.place(turns)} breaks the order of the stamps ({counted(len(turns), 'row')} "
                "in all). The rows were sorted."
            )

    def _rivalry(self, rivals: pl.DataFrame, *, daily: bool) -> InputError:
        other = self.place(rivals[1:])
        if rivals["table"][0] == rivals["table"][1]:
            other = other.rpartition(", ")[2]
        stamp = label_of(rivals.row(0, named=True), daily=daily)
        crowded = daily and len(rivals) > 3 * rivals["time"].n_unique()
        return InputError(
            f"{self.place(rivals)} and {other} give different bars for {stamp} "
            f"({counted(rivals['time'].n_unique(), 'duplicated stamp')} in all). If they are of "
            "one instrument, choose with --duplicates first or --duplicates last."
            + " If they are intraday bars, name their times with --columns clock=NAME."
            * crowded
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

    def check_open_is_first(self, rows: pl.DataFrame) -> None:
        """Where no header says which is which, check that each open follows the last close."""
        as_read, swapped = rows.select(
            as_read=(_OPEN - _CLOSE.shift()).abs().mean(),
            swapped=(_CLOSE - _OPEN.shift()).abs().mean(),
        ).row(0)
        if len(rows) > 2 and as_read and swapped < 0.7 * as_read:
            raise InputError(
                f"{self.place(rows)}: no name tells the open from the close, and "
                f"{self.findings.columns['open']} behaves like the close. Name the columns, as in "
                "--columns time=1,open=2,close=3,high=4,low=5."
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
