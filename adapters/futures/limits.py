"""Bars that are locked at a daily price limit."""

import numpy as np
from numpy.typing import NDArray

from adapters.bars import Bars
from adapters.market import Instrument
from adapters.times.hours import HOUR_MS

_SETTLEMENT_MS = HOUR_MS
# A limit is rounded to the tick, and after a roll the day before is another contract's.
_SLACK = 0.98


def locked_sides(bars: Bars, instrument: Instrument) -> NDArray[np.int8]:
    """Return +1 where nobody can buy, -1 where nobody can sell, and 0 elsewhere.

    Limits count from the previous settlement, an average of that day's last hour. Bars do not hold
    it, so a bar is locked if it has one price and any price of that hour puts it at the limit.
    """
    if instrument.price_limit is None or not len(bars):
        return np.zeros(len(bars), dtype=np.int8)
    days = instrument.hours.trading_days(bars.time_ms, bars.interval_ms)
    _, firsts, day_index = np.unique(days, return_index=True, return_inverse=True)
    last_ms = np.maximum.reduceat(bars.time_ms, firsts)
    settling = bars.time_ms > last_ms[day_index] - _SETTLEMENT_MS
    scale = np.cumprod(bars.roll_ratio)
    lowest = np.minimum.reduceat(np.where(settling, bars.low * scale, np.inf), firsts)
    highest = np.maximum.reduceat(np.where(settling, bars.high * scale, -np.inf), firsts)
    limit, price = float(instrument.price_limit) * _SLACK, bars.close * scale
    up = price >= lowest[day_index - 1] * (1 + limit)
    down = price <= highest[day_index - 1] * (1 - limit)
    still = (bars.high == bars.low) & (day_index > 0)
    return np.where(still, up.astype(np.int8) - down, 0).astype(np.int8)
