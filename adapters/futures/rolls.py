"""One series of bars from many contracts, rolled as a book rolls."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from adapters.bars import Bar, Bars
from adapters.errors import InputError
from adapters.market import Instrument
from adapters.times.hours import day_date


class _Contract(NamedTuple):
    symbol: str
    bars: Bars
    days: NDArray[np.int64]

    def on(self, day: int, purpose: str) -> Bars:
        first, last = np.searchsorted(self.days, (day, day + 1))
        if first == last:
            raise _missing(self.symbol, day, purpose)
        return self.bars[first:last]


def splice(contracts: Mapping[str, Bars], instrument: Instrument) -> tuple[Bars, dict[int, float]]:
    """Return the real bars of the contract held each day, and the old one's open at each roll.

    The series runs from when the earliest of the contracts is held until the latest is given up.
    """
    own = _own_contracts(contracts, instrument)
    stints = _stints(own, instrument)
    pieces, old_opens = [stints[0][1]], {}
    for (old, before), (new, after) in pairwise(stints):
        ratios = np.ones(len(after))
        ratios[0] = before.close[-1] / _price_at_close(new, old, int(before.time_ms[-1]))
        roll_ms = int(after.time_ms[0])
        old_opens[roll_ms] = _price_at_open(old, new, roll_ms)
        pieces.append(replace(after, roll_ratio=ratios))
    columns = (np.concatenate([getattr(piece, name) for piece in pieces]) for name in Bar._fields)
    return Bars(pieces[0].interval_ms, *columns), old_opens


def _own_contracts(contracts: Mapping[str, Bars], instrument: Instrument) -> dict[str, _Contract]:
    own = {}
    for label, bars in contracts.items():
        symbol = label.strip().upper()
        if len(bars) and re.fullmatch(re.escape(instrument.name) + r"\d{4}", symbol):
            days = instrument.hours.trading_days(bars.time_ms, bars.interval_ms)
            own[symbol] = _Contract(symbol, bars, days)
    if not own:
        raise InputError(
            f"None of the contracts ({', '.join(sorted(contracts)[:6])}) is one of "
            f"{instrument.name}'s, which are named like {instrument.name}2003. "
            "Choose the instrument that they belong to."
        )
    return own


def _stints(own: dict[str, _Contract], instrument: Instrument) -> list[tuple[_Contract, Bars]]:
    """Return each contract that is held, in order, with its bars for those days."""
    all_days = np.unique(np.concatenate([contract.days for contract in own.values()])).tolist()
    stints = []
    for symbol, group in groupby(all_days, instrument.symbol_on):
        days = list(group)
        if not min(own) <= symbol <= max(own):
            continue
        contract = own.get(symbol)
        absent = np.setdiff1d(days, contract.days).tolist() if contract else days
        if contract is None or absent:
            raise _missing(symbol, absent[0], "the contract to hold that day")
        stints.append((contract, contract.bars[np.isin(contract.days, days)]))
    if not stints:
        raise _missing(instrument.symbol_on(all_days[0]), all_days[0], "the one to hold that day")
    return stints


def _price_at_close(new: _Contract, old: _Contract, time_ms: int) -> float:
    """Return the new contract's last price as of the old one's last bar, or else its next."""
    day = int(old.days[np.searchsorted(old.bars.time_ms, time_ms)])
    bars = new.on(day, f"needed to measure the gap from {old.symbol}")
    earlier = bars.close[bars.time_ms <= time_ms]
    return float(earlier[-1] if len(earlier) else bars.open[0])


def _price_at_open(old: _Contract, new: _Contract, time_ms: int) -> float:
    """Return the old contract's first price from the new one's first bar on, or else its last."""
    day = int(new.days[np.searchsorted(new.bars.time_ms, time_ms)])
    bars = old.on(day, f"when it is rolled into {new.symbol}")
    later = bars.open[bars.time_ms >= time_ms]
    return float(later[0] if len(later) else bars.close[-1])


def _missing(symbol: str, day: int, purpose: str) -> InputError:
    return InputError(
        f"There are no bars on {day_date(day)} for {symbol}, {purpose}. "
        "Add them, or leave out the days from then on."
    )
