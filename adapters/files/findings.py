"""What the reader understood, dropped, repaired or found odd, and at which timestamps."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any, SupportsInt

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adapters.support.wording import counted
from adapters.times.hours import DAY_MS, AlwaysOpen, day_date

SHOWN = 5  # how many cases of each kind are named
Labeller = Callable[[int], str]
_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001


@dataclass
class Findings:
    columns: dict[str, str] = field(default_factory=dict)  # by role, the file's own names
    zone: str = ""
    stamps: str = ""  # what they mark: open, close or date
    dropped: Counter[str] = field(default_factory=Counter)  # rows, by reason
    repaired: Counter[str] = field(default_factory=Counter)  # rows, by what was done
    examples: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    odd: list[str] = field(default_factory=list)

    def drop(self, reason: str, count: SupportsInt, examples: Iterable[str] = ()) -> None:
        if count:
            self.dropped[reason] += int(count)
            self.examples[reason] += examples

    def drop_rows(self, reason: str, rows: pl.DataFrame, shown: str | None = "close") -> None:
        self.drop(reason, len(rows), _examples(rows, shown))

    def repair(self, action: str, rows: pl.DataFrame, shown: str) -> None:
        self.repaired[action] += len(rows)
        self.examples[action] += _examples(rows, shown)

    def note(self, sentence: str) -> None:
        if sentence not in self.odd:
            self.odd.append(sentence)

    def sentences(self) -> tuple[str, ...]:
        found = []
        for verb, counts in (("Dropped", self.dropped), ("Repaired", self.repaired)):
            for what, count in counts.items():
                shown = self.examples[what][:SHOWN]
                cases = f" ({'; '.join(shown)}{'; ...' * (count > len(shown))})" if shown else ""
                found.append(f"{verb} {counted(count, 'row')}: {what}{cases}.")
        return (*found, *self.odd)


def _examples(rows: pl.DataFrame, shown: str | None) -> Iterable[str]:
    for row in rows.head(SHOWN).iter_rows(named=True):
        value, when = row.get(shown or ""), label_of(row, daily=row["wall"] % DAY_MS == 0)
        yield f"{value:.10g} on {when}" if value is not None and np.isfinite(value) else when


def label_of(row: dict[str, Any], *, daily: bool) -> str:
    moment = _EPOCH + timedelta(milliseconds=row["wall"])
    if daily:
        return moment.date().isoformat()
    if row["offset"] is not None:
        moment = moment.replace(tzinfo=timezone(timedelta(milliseconds=row["offset"])))
    return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds")


def like_rows(rows: pl.DataFrame, times_ms: NDArray[np.int64]) -> Labeller:
    """Label a moment as the file labels the first of its rows, at `times_ms`, from then on."""
    timestamps = rows.select("wall", "offset")

    def label(time_ms: int) -> str:
        index = min(int(np.searchsorted(times_ms, time_ms)), len(times_ms) - 1)
        row = timestamps.row(index, named=True)
        return label_of(row | {"wall": int(row["wall"] + time_ms - times_ms[index])}, daily=False)

    return label


def dates_in(zone: str) -> Labeller:
    return lambda time_ms: str(day_date(AlwaysOpen(zone).trading_day(int(time_ms))))
