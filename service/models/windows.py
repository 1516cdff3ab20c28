"""From bars to what strategies read: prices without roll gaps, and training windows."""

import numpy as np

from adapters.bars import Bars
from adapters.market import Instrument
from adapters.times.hours import DAY_MS
from strategies.policy import Integers, Prices, TrainingSet


def adjusted_prices(bars: Bars) -> Prices:
    """Scale each new contract to meet the last. No bar's factor depends on a later bar."""
    columns = bars.open, bars.high, bars.low, bars.close
    if (bars.roll_ratio == 1).all():
        return Prices(*columns, bars.volume)
    factor = np.cumprod(bars.roll_ratio)
    open_, high, low, close = (column * factor for column in columns)
    return Prices(open_, high, low, close, bars.volume)


def training_set(
    bars: Bars, instrument: Instrument, validation_start: int | None = None
) -> TrainingSet:
    days = instrument.hours.trading_days(bars.time_ms, bars.interval_ms)
    cost_rate = instrument.costs.rates(
        days, bars.close, instrument.multiplier, intraday=bars.interval_ms < DAY_MS
    )
    return TrainingSet(
        adjusted_prices(bars), bars.time_ms, days, cost_rate, bars.interval_ms, validation_start
    )


class History:
    """Bars by trading day. Only a day that has bars counts."""

    def __init__(self, bars: Bars, trading_days: Integers) -> None:
        self._bars = bars
        self._days, starts = np.unique(trading_days, return_index=True)
        self._starts = np.append(starts, len(bars))

    def days_before(self, trading_day: int) -> int:
        return int(np.searchsorted(self._days, trading_day))

    def window(self, before_day: int, days: int) -> Bars:
        """Return the last `days` trading days before that one, or as many as there are."""
        end = self.days_before(before_day)
        return self._bars[self._starts[max(0, end - days)] : self._starts[end]]
