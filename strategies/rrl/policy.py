"""Trades with fitted weights. It needs NumPy alone, which keeps a daemon small."""

import math
from collections.abc import Sequence

from strategies.features import in_batches
from strategies.policy import Floats, Prices
from strategies.rrl.inputs import inputs_of
from strategies.rrl.settings import RrlSettings


class RrlPolicy:
    """The target is `size` times F_t."""

    def __init__(
        self, settings: RrlSettings, deviation: float, weights: Floats, size: float
    ) -> None:
        self._settings, self._deviation, self._size = settings, deviation, size
        self._input_weights, self._bias = weights[:-2], weights[-2]
        self._feedback = float(weights[-1]) / size if size else 0.0
        self.lookback_bars = settings.lags + 1

    def signals(self, prices: Prices) -> Floats:
        return in_batches(self._drives, prices, self.lookback_bars)

    def target(self, signal: Sequence[float], previous_target: float) -> float:
        target = self._size * math.tanh(signal[0] + self._feedback * previous_target)
        # Adding zero turns -0.0 into 0.0. NaN fails both tests and so passes through.
        return 1.0 if target > 1 else -1.0 if target < -1 else target + 0.0

    def _drives(self, prices: Prices) -> Floats:
        inputs = inputs_of(prices.close, self._settings, self._deviation)
        drives: Floats = inputs @ self._input_weights + self._bias
        return drives[:, None]
