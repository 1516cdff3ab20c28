"""A perpetual's funding on a backtest's bars: from settlements, from repeated rates, or assumed."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from adapters.bars import Bars
from adapters.errors import InputError
from adapters.times.hours import DAY_MS, HOUR_MS, MINUTE_MS
from adapters.times.wall_clock import iso_time

# What Binance, Bybit and OKX charge while a perpetual trades at its index: about 11% a year.
BASE_RATE, USUAL_PERIOD_MS = 0.0001, 8 * HOUR_MS
_LIKELY_PERCENT = 0.004  # no market's usual rate is this high, and the base rate in percent is

Floats = NDArray[np.float64]
Times = NDArray[np.int64]


class Settlements(NamedTuple):
    time_ms: Times  # rising
    rate: Floats

    def on(self, bars: Bars) -> Floats:
        """Return what was settled after each bar's open, up to its close or in a gap before it."""
        rows = np.searchsorted(bars.time_ms + bars.interval_ms, self.time_ms)
        inside = (self.time_ms > bars.time_ms[0]) & (rows < len(bars))
        return np.bincount(rows[inside], self.rate[inside], len(bars)).astype(np.float64)

    def cover(self, time_ms: Times) -> NDArray[np.bool_]:
        """Return which moments lie among the settlements, and not in a hole of over a day."""
        edges = np.concatenate([[-(2**62)], self.time_ms, [2**62]])
        after, before = (np.searchsorted(edges, time_ms, side) for side in ("left", "right"))
        return np.asarray(edges[after] - edges[before - 1] <= DAY_MS)


def _due(after_ms: int, until_ms: int, period_ms: int) -> Times:
    return np.arange(after_ms - after_ms % period_ms + period_ms, until_ms + 1, period_ms)


def base_settlements(bars: Bars) -> Settlements:
    time_ms = _due(int(bars.time_ms[0]), int(bars.time_ms[-1]) + bars.interval_ms, USUAL_PERIOD_MS)
    return Settlements(time_ms, np.full(len(time_ms), BASE_RATE))


def sampled(time_ms: Times, rates: Floats, interval_ms: int, period_ms: int) -> Settlements:
    """Settle, once in each period, the rate that the rows show at that moment."""
    due = _due(int(time_ms[0]) - 1, int(time_ms[-1]) + interval_ms - 1, period_ms)
    return Settlements(due, rates[np.searchsorted(time_ms, due, side="right") - 1])


def repeat_period_ms(time_ms: Times, rates: Floats, interval_ms: int) -> int | None:
    """Return the time between settlements if the rows between them repeat the rate."""
    given = np.flatnonzero(rates)
    if interval_ms >= USUAL_PERIOD_MS or len(given) < 4 or np.mean(np.diff(given) == 1) < 0.75:
        return None
    changed = (np.diff(rates) != 0) & (np.diff(time_ms) == interval_ms)
    spans = np.diff(time_ms[1:][changed & (rates[:-1] != 0) & (rates[1:] != 0)])
    period_ms = int(np.gcd.reduce(np.append(spans, USUAL_PERIOD_MS)))
    if len(spans) >= 2 and period_ms >= HOUR_MS:
        return period_ms if period_ms > interval_ms else None
    raise InputError(
        f"Nearly every row has a funding rate, as {rates[given[0]]:g} at "
        f"{iso_time(int(time_ms[given[0]]))}, so it is unclear how often it was paid. State the "
        "time between settlements, as in --funding-every 8h."
    )


def refuse_percent(rates: Floats) -> None:
    given = np.abs(rates[rates != 0])
    if len(given) > 5 and (usual := float(np.median(given))) > _LIKELY_PERCENT:
        raise InputError(
            f"The usual funding rate is {usual:g}, which as a fraction is {usual:.1%} a time. "
            'If the rates are in percent, name their column "funding_rate (%)". If they are '
            "fractions that were paid as they stand, pass --funding-every bar."
        )


def to_the_minute(time_ms: Times) -> Times:
    """Exchanges record a settlement some milliseconds after its hour."""
    return (time_ms + MINUTE_MS // 2) // MINUTE_MS * MINUTE_MS
