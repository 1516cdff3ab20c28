"""From bars to what strategies read: prices without roll gaps, and training windows."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from adapters.bars import Bars
from adapters.market import Instrument
from adapters.times.hours import DAY_MS
from service.errors import UserError
from strategies.bundle import Model
from strategies.policy import Integers, PoolingStrategy, Prices, Progress, Strategy, TrainingSet

_YEAR_MS = 365.25 * DAY_MS


def adjusted_prices(bars: Bars) -> Prices:
    """Scale each new contract to meet the last. No bar's factor depends on a later bar."""
    columns = bars.open, bars.high, bars.low, bars.close
    if (bars.roll_ratio != 1).any():
        factor = np.cumprod(bars.roll_ratio)
        columns = bars.open * factor, bars.high * factor, bars.low * factor, bars.close * factor
    carry = np.nan_to_num(bars.carry)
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
        market=instrument.name,
        asset_class=instrument.asset_class,
    )


class MarketWindow(NamedTuple):
    bars: Bars
    instrument: Instrument
    validation_start: int | None = None


def train_model(
    strategy: Strategy,
    markets: Sequence[MarketWindow],
    seed: int,
    progress: Progress | None = None,
    *,
    pooled: bool = False,
) -> Model:
    """Train on one market or, `pooled`, on any number, and name them on the model's card.

    A market that has no bars yet is named too, so that the model may trade it once it is listed.
    """
    data = [training_set(*market) for market in markets if len(market.bars) or not pooled]
    reporting = (progress,) if progress else ()
    if not pooled:
        (only,) = data
        model = strategy.train(only, seed, *reporting)
    elif hasattr(strategy, "train_pooled"):
        model = cast(PoolingStrategy, strategy).train_pooled(data, seed, *reporting)
    else:
        raise UserError(
            f"{strategy.name} learns one market at a time, since it has no `train_pooled`. "
            "Give it one market."
        )
    if not isinstance(model, Model):
        raise UserError(f"Training {strategy.name} must return a strategies.bundle.Model.")
    if pooled:
        return model.described(markets=[market.instrument.name for market in markets])
    bars, instrument, _ = markets[0]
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
