"""Trades with the mean action of trained actors."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from strategies.bundle import Weights
from strategies.features import in_batches
from strategies.lstm_ddpg.actions import LEVELS_PER_SIDE, action_table, look_up, nearest_level
from strategies.lstm_ddpg.management import Management
from strategies.lstm_ddpg.networks import Encoder, Head
from strategies.lstm_ddpg.observations import Observer
from strategies.policy import Floats, Prices
from strategies.threads import one_thread

_BATCH_ROWS = 512  # The LSTM's working memory then stays in the processor's cache.


class LstmDdpgPolicy:
    """A signal is a size, a band, and then a row of `action_table`."""

    def __init__(self, observer: Observer, management: Management | None, weights: Weights) -> None:
        """`weights` has one row of "lstm", "actor" and "mean_action" for each member."""
        self._observer, self._management, settings = observer, management, observer.settings
        self.lookback_bars = observer.lookback_bars
        self._levels_per_side = LEVELS_PER_SIDE[settings.positions]
        self._mean_action = float(weights["mean_action"].mean())
        self._members = []
        for lstm_weights, actor_weights in zip(weights["lstm"], weights["actor"], strict=True):
            encoder = Encoder(len(observer.features), settings.lstm_units)
            actor = Head(settings.lstm_units + settings.previous_action)
            encoder.weights.copy_(torch.tensor(lstm_weights).view_as(encoder.weights))
            actor.weights.copy_(torch.tensor(actor_weights).view_as(actor.weights))
            self._members.append((encoder, actor))

    def signals(self, prices: Prices) -> Floats:
        with one_thread():
            return in_batches(self._signals, prices, self.lookback_bars, _BATCH_ROWS)

    def target(self, signal: Sequence[float], previous_target: float) -> float:
        size, band = signal[0], signal[1]
        wanted = size * look_up(signal[2:], previous_target / size)
        if math.isnan(wanted + previous_target):
            return math.nan
        # Going only as far as the band's near edge makes a small difference cost nothing.
        target = min(max(previous_target, wanted - band), wanted + band)
        return nearest_level(min(max(target, -1.0), 1.0), self._levels_per_side)

    def named_inputs(self, prices: Prices) -> dict[str, float]:
        """Those of the newest bar. The LSTM reads the same for each bar of its window."""
        last = self._observer.observe(prices)[-1, -1].tolist()
        return dict(zip(self._observer.features, last, strict=True))

    def _signals(self, prices: Prices) -> Floats:
        observed = self._observer.observe(prices)
        windows, reads_action = torch.from_numpy(observed), self._observer.settings.previous_action
        tables = [action_table(*member, windows, reads_action) for member in self._members]
        actions = torch.stack(tables).mean(dim=0).numpy()
        # The LSTM's fast kernels may saturate on a NaN rather than pass it on.
        actions[np.isnan(observed).any(axis=(1, 2))] = np.nan
        if not self._management:
            return np.column_stack((np.ones(len(actions)), np.zeros(len(actions)), actions))
        sizing = self._management.size_and_band(self._observer.volatility(prices))
        offset = self._management.long_run_action - self._mean_action
        return np.column_stack((sizing, actions + offset))
