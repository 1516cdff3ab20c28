"""From bars to what strategies read: prices without roll gaps, and training windows."""

import numpy as np

from adapters.bars import Bars
from adapters.market import Instrument
from adapters.times.hours import DAY_MS
from service.errors import UserError
from strategies.bundle import Model
from strategies.policy import Integers, Prices, Progress, Strategy, TrainingSet

_YEAR_MS = 365.25 * DAY_MS


def adjusted_prices(bars: Bars) -> Prices:
    """Scale each new contract to meet the last. No bar's factor depends on a later bar."""
    columns = bars.open, bars.high, bars.low, bars.close
    if (bars.roll_ratio != 1).any():
        factor = np.cumprod(bars.roll_ratio)
        columns = bars.open * factor, bars.high * factor, bars.low * factor, bars.close * factor
    carry = np.nan_to_num(getattr(bars, "carry", 0.0))
    return Prices(*columns, bars.volume, carry - bars.funding_rate * (_YEAR_MS / bars.interval_ms))


def training_set(
    bars: Bars, instrument: Instrument, validation_start: int | None = None
) -> TrainingSet:
    days = instrument.hours.trading_days(bars.time_ms, bars.interval_ms)
    cost_rate = instrument.costs.rates(
        days, bars.close, instrument.multiplier, intraday=bars.interval_ms < DAY_MS
    )
    return TrainingSet(
        adjusted_prices(bars),
        bars.time_ms,
        days,
        cost_rate,
        bars.interval_ms,
        validation_start,
        funding_rate=bars.funding_rate if bars.funding_rate.any() else None,
        funding_is_assumed=instrument.funding_is_assumed,
        long_only=instrument.spot_asset is not None,
    )


def train_model(
    strategy: Strategy,
    bars: Bars,
    instrument: Instrument,
    seed: int,
    progress: Progress | None = None,
    validation_start: int | None = None,
) -> Model:
    """Train on one market, and name it on the model's card."""
    data = training_set(bars, instrument, validation_start)
    model = strategy.train(data, seed, progress) if progress else strategy.train(data, seed)
    if not isinstance(model, Model):
        raise UserError(f"{strategy.name} must return a strategies.bundle.Model from `train`.")
    last_seen = bars.close[bars.time_ms == model.card.last_seen_ms]
    return model.described(
        markets=[instrument.name],
        plain_file=not instrument.currency,
        last_close=next((float(close) for close in last_seen if close > 0), None),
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
