"""A price file as a replay plays it: its bars, their trading days, and its rolls and limits."""

from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from adapters.bars import Bars
from adapters.errors import InputError
from adapters.files.options import ReadOptions
from adapters.futures.hours import within_hours
from adapters.futures.limits import locked_sides
from adapters.futures.rolls import splice
from adapters.market import Instrument
from adapters.times.hours import day_date, day_number


@dataclass(frozen=True)
class Tape:
    instrument: Instrument
    bars: Bars
    # For each new contract's first bar, the old contract's price at that bar's open.
    roll_exits: dict[int, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, bars: Bars, instrument: Instrument, notes: tuple[str, ...] = ()) -> Self:
        """One unbroken series names no contracts, so it is never rolled."""
        return cls(replace(instrument, expiries=None), bars, notes=notes)

    @cached_property
    def trading_days(self) -> NDArray[np.int64]:
        return self.instrument.hours.trading_days(self.bars.time_ms, self.bars.interval_ms)

    @cached_property
    def locked_sides(self) -> NDArray[np.int8]:
        return locked_sides(self.bars, self.instrument)

    def first_on(self, day: date | None) -> int:
        """Return the index of the first bar on or after that trading day."""
        return int(np.searchsorted(self.trading_days, day_number(day))) if day else 0

    def require_bars(self, first_day: date | None, last_day: date | None) -> None:
        """Refuse dates that are in the wrong order, or that hold no bar between them."""
        if first_day and last_day and first_day > last_day:
            raise InputError(f"The first day, {first_day}, is after the last, {last_day}.")
        if len(self.bars) and self.first_on(first_day) >= len(self.until(last_day).bars):
            first, last = (day_date(int(day)) for day in self.trading_days[[0, -1]])
            raise InputError(
                f"{self.instrument.name} has no bars between the chosen dates. "
                f"Its bars run from {first} to {last}."
            )

    def until(self, day: date | None) -> Self:
        """Drop the bars after that trading day."""
        if day is None:
            return self
        end = int(np.searchsorted(self.trading_days, day_number(day), side="right"))
        return replace(self, bars=self.bars[:end])


def read_tape(
    path: Path, options: ReadOptions, instrument: Instrument, *, chosen_hours_only: bool = False
) -> Tape:
    from adapters.files.reader import read_prices

    def chosen(bars: Bars) -> Bars:
        return within_hours(bars, instrument.hours) if chosen_hours_only else bars

    contracts_of = instrument.name if instrument.expiries else None
    file = read_prices(path, options, instrument.hours, contracts_of=contracts_of)
    if not file.contracts:
        return Tape.of(chosen(file.bars), instrument, tuple(file.notes))
    contracts = {symbol: chosen(bars) for symbol, bars in file.contracts.items()}
    return Tape(instrument, *splice(contracts, instrument), tuple(file.notes))
