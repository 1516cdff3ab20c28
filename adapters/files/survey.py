"""What to look at before trusting a series: its gaps, and jumps like a split's or a roll's."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from adapters.bars import Bars
from adapters.market import Instrument
from adapters.times.hours import DAY_MS, WEEK_MS, AlwaysOpen, Hours

_SPLITS = (1.5, 2, 3, 4, 5, 6, 7, 8, 10, 15, 20, 25, 50, 100, 1000)
_SPLIT_TOLERANCE = 0.04
_JUMP_DEVIATIONS, _SMALLEST_JUMP = 8, 0.005
_ROLL_WINDOW_DAYS = 5


class Gap(NamedTuple):
    after_ms: int
    before_ms: int
    missing_bars: int


class Jump(NamedTuple):
    time_ms: int
    change: float  # from the previous close to this open, as a fraction
    looks_like: str


def find_gaps(bars: Bars, hours: Hours) -> list[Gap]:
    """Return the gaps, longest first. Without a calendar, the bars' own habits stand for one."""
    time_ms, interval_ms = bars.time_ms, bars.interval_ms
    rows = np.flatnonzero(np.diff(time_ms) >= 1.5 * interval_ms)
    after, before = time_ms[rows].tolist(), time_ms[rows + 1].tolist()
    if isinstance(hours, AlwaysOpen):
        missing = _habitual_bars(bars, time_ms[rows + 1]) - _habitual_bars(bars, time_ms[rows] + 1)
    else:
        ends = (hours.bar_close_ms(ms, interval_ms) for ms in after)
        due = [hours.bars_due(*span, interval_ms) for span in zip(ends, before, strict=True)]
        missing = np.array(due, dtype=np.int64)
    gaps = map(Gap, after, before, missing.tolist())
    return sorted((gap for gap in gaps if gap.missing_bars > 0), key=lambda gap: -gap.missing_bars)


def _habitual_bars(bars: Bars, until_ms: NDArray[np.int64]) -> NDArray[np.int64]:
    """Count, from 1970, the usual times of day on the usual weekdays before each moment."""
    days, clocks = np.divmod(bars.time_ms, DAY_MS)
    if bars.interval_ms > DAY_MS or days[-1] - days[0] < 3:
        return -((int(bars.time_ms[0]) - until_ms) // bars.interval_ms)
    week = (_usual(days % 7)[:, None] * DAY_MS + _usual(clocks)).ravel()
    weeks, rest_ms = np.divmod(until_ms, WEEK_MS)
    return np.asarray(weeks * len(week) + np.searchsorted(week, rest_ms))


def _usual(values: NDArray[np.int64]) -> NDArray[np.int64]:
    distinct, counts = np.unique(values, return_counts=True)
    return np.extract(counts * 3 > counts.max(), distinct)


def find_jumps(bars: Bars, instrument: Instrument) -> list[Jump]:
    """Return the opens that lie unusually far from the previous close, largest first."""
    steps = np.log(bars.open[1:] / bars.close[:-1])
    limits = np.full(len(steps), np.log(_SPLITS[0]) - _SPLIT_TOLERANCE)
    after_break = np.diff(bars.time_ms) > bars.interval_ms
    for kind in (kind for kind in (after_break, ~after_break) if kind.sum() > 5):
        usual = np.quantile(np.abs(steps[kind]), 0.68)  # one deviation, were they normal
        limits[kind] = np.clip(_JUMP_DEVIATIONS * usual, _SMALLEST_JUMP, limits[kind])
    rows = np.flatnonzero(np.abs(steps) > limits)
    rows = rows[np.argsort(-np.abs(steps[rows]), kind="stable")]
    return [
        Jump(time_ms, float(np.expm1(step)), _likeness(time_ms, step, instrument))
        for time_ms, step in zip(bars.time_ms[rows + 1].tolist(), steps[rows].tolist(), strict=True)
    ]


def _likeness(time_ms: int, step: float, instrument: Instrument) -> str:
    ratio = min(_SPLITS, key=lambda ratio: abs(abs(step) - np.log(ratio)))
    if abs(abs(step) - np.log(ratio)) < _SPLIT_TOLERANCE:
        return f"a {ratio:g}-for-1 split" if step < 0 else f"a 1-for-{ratio:g} reverse split"
    if instrument.expiries is None:
        return "a roll, a dividend or news"
    day = instrument.hours.trading_day(time_ms)
    near_expiry = instrument.symbol_on(day - _ROLL_WINDOW_DAYS) != instrument.symbol_on(day + 1)
    return "a roll" if near_expiry else "news or a misprint"
