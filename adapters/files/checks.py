"""Refusals where a wrong guess would change a result, and repairs that are safe."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adapters.errors import InputError
from adapters.files.columns import PRICES
from adapters.files.findings import Findings, label_of
from adapters.files.header import Roles
from adapters.files.options import ReadOptions
from adapters.files.rows import NUMBERS
from adapters.support.wording import counted
from adapters.times.hours import DAY_MS, HOUR_MS

Floats = NDArray[np.float64]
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
            self.findings.drop_rows("no close", rows.filter(rows["close"].is_null()))
            rows = rows.drop_nulls("close")
        kept = np.ones(len(rows), bool)
        for fault, faulty in _faults(rows):
            if not faulty.any():
                continue
            bad, kept = rows.filter(faulty & kept), kept & ~faulty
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
        return rows if kept.all() else rows.filter(kept)

    def in_order(self, rows: pl.DataFrame, *, daily: bool) -> pl.DataFrame:
        """Sort by time, leaving one row for each timestamp."""
        if (np.diff(rows["time"].to_numpy()) > 0).all():
            return rows
        self._note_disorder(rows)
        rows = rows.sort("time", maintain_order=True)
        if np.diff(rows["time"].to_numpy()).all():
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
        step_ms = pl.col("time").diff()
        turns = min(rows.filter(new & (step_ms < 0)), rows.filter(new & (step_ms > 0)), key=len)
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
        opens, closes = rows["open"].to_numpy(), rows["close"].to_numpy()
        as_read, swapped = abs(opens[1:] - closes[:-1]), abs(closes[1:] - opens[:-1])
        if len(rows) > 2 and np.nansum(swapped) < 0.7 * np.nansum(as_read):
            open_, high, low, close = (roles[role].position + 1 for role in PRICES)
            raise InputError(
                f"{self.place(rows)}: no name tells the open from the close, and "
                f"{self.findings.columns['open']} behaves like the close. If it is, pass "
                f"--columns open={close},high={high},low={low},close={open_}."
            )

    def check_ranges(self, rows: pl.DataFrame) -> None:
        _, high, low, close = (rows[name].to_numpy() for name in PRICES)
        if (outside := (close < low) | (close > high)).any():
            outside &= (low > 0) & (high > 0) & ((close < low * 0.9999) | (close > high * 1.0001))
        if outside.sum() > max(2, len(rows) / 4):
            found = rows.filter(outside)
            raise InputError(
                f"{self.place(found)}: the close is not between the low and the high, in "
                f"{len(found):,} of {len(rows):,} rows. Name the right columns with --columns, "
                "or read closes alone with --columns open=none,high=none,low=none."
            )


def _faults(rows: pl.DataFrame) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    for name in (name for name in (*PRICES, "funding") if rows[name].count()):
        values = rows[name].to_numpy()
        yield f"the {name} is not a number", np.isinf(values)
        if name in PRICES:  # any other price of zero is only missing
            yield f"the {name} is not positive", values <= 0 if name == "close" else values < 0
    _, high, low, close = (rows[name].to_numpy() for name in PRICES)
    if ((close < low) | (close > high)).any():
        is_far = (close * 2 < low) | (close > high * 2)
        yield "the close lies far outside the high and the low", (low > 0) & (high > 0) & is_far


def repaired(rows: pl.DataFrame, findings: Findings) -> list[Floats]:
    """Return opens fit to fill at, highs and lows fit to test limits at, closes and volumes."""
    columns = {name: rows[name].to_numpy(writable=True) for name in (*PRICES, "volume")}
    open_, high, low, close, volume = columns.values()
    is_covered = (low <= open_) & (open_ <= high) & (low <= close) & (close <= high)
    if is_covered.all() and (high < 2 * low).all() and volume.min() >= 0 and volume.max() < np.inf:
        return [open_, high, low, close, volume]

    def repair(name: str, faulty: NDArray[np.bool_], values: Floats | float, action: str) -> None:
        if faulty.any():
            np.copyto(columns[name], values, where=faulty)
            if name in findings.columns:
                findings.repair(action, rows.filter(faulty), name)

    # A bar's own close is the one price that surely came after the decision to trade.
    repair("open", ~(open_ > 0), close, "no open, so the close stands in")
    is_stray = ((open_ < low * 0.9) | (open_ > high * 1.1)) & (low <= close) & (close <= high)
    repair("open", is_stray & (low > 0), close, "a stray open, so the close stands in")
    top, bottom = np.maximum(open_, close), np.minimum(open_, close)
    repair("high", ~(high > 0), top, "no high, so the open or close stands in")
    repair("low", ~(low > 0), bottom, "no low, so the open or close stands in")
    repair("volume", ~((volume >= 0) & (volume < np.inf)), 0.0, "no volume, so it is zero")
    if (narrow := (high < top) | (low > bottom)).any():
        high, low = np.maximum.reduce([high, low, top]), np.minimum.reduce([high, low, bottom])
        findings.repair("high and low widened to cover the bar", rows.filter(narrow), "close")
    if "open" not in findings.columns:
        findings.note("There are no opens, so each bar's close stands in for its open.")
    if (spiky := (high > 2 * top) | (low * 2 < bottom)).any():
        findings.note(
            f"In {counted(spiky.sum(), 'bar')}, first on "
            f"{label_of(rows.filter(spiky).row(0, named=True), daily=True)}, the high is over "
            "twice the open and close, or the low under half. This can trip a kill switch."
        )
    return [open_, high, low, close, volume]
