"""Trades with fitted weights. It needs NumPy alone, which keeps a daemon small."""

import math
from collections.abc import Sequence

from strategies.features import in_batches, log_returns, windows
from strategies.policy import Floats, Prices


def lagged_returns(close: Floats, lags: int, deviation: float) -> Floats:
    """The last `lags` log returns, in deviations, for each bar from index `lags` on."""
    return windows(log_returns(close) / deviation, lags)


class RrlPolicy:
    def __init__(self, weights: Floats, deviation: float) -> None:
        self._input_weights = weights[:-2]
        self._bias, self._feedback = map(float, weights[-2:])
        self._deviation = deviation
        self.lookback_bars = len(self._input_weights) + 1

    def signals(self, prices: Prices) -> Floats:
        return in_batches(self._drives, prices, self.lookback_bars)

    def target(self, signal: Sequence[float], previous_target: float) -> float:
        return math.tanh(signal[0] + self._feedback * previous_target)

    def _drives(self, prices: Prices) -> Floats:
        inputs = lagged_returns(prices.close, len(self._input_weights), self._deviation)
        return (inputs @ self._input_weights + self._bias)[:, None]
