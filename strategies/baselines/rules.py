"""Fixed rules. Having nothing to learn, each is its own policy."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field

from strategies.bundle import Model
from strategies.errors import StrategyError
from strategies.features import MIN_DEVIATION, in_batches, log_returns, logs, windows
from strategies.policy import Floats, Prices, Progress, TrainingSet
from strategies.settings import Options, Settings


class Rule(ABC):
    name: str
    lookback_bars: int
    learns = False
    schedule = None

    def train(self, data: TrainingSet, seed: int, progress: Progress | None = None) -> Model:
        raise StrategyError(f"{self.name} is a fixed rule and needs no training. Just replay it.")

    def policy(self, model: Model | None) -> Self:
        if model is not None:
            raise StrategyError(f"{self.name} is a fixed rule and takes no model. Leave it out.")
        return self

    def signals(self, prices: Prices) -> Floats:
        return in_batches(self._targets, prices, self.lookback_bars)

    def target(self, signal: Sequence[float], previous_target: float) -> float:
        return signal[0]

    def run_of_targets(self, signals: Floats, previous_target: float) -> Floats:
        return np.where(np.abs(signals[:, 0]) <= 1, signals[:, 0], np.nan)

    @abstractmethod
    def _targets(self, prices: Prices) -> Floats:
        """One column, with a row for each full window."""


class BuyAndHold(Rule):
    name = "buy-and-hold"
    lookback_bars = 1

    def __init__(self, preset: str, options: Options) -> None:
        self.settings = Settings.of(preset, options)

    def _targets(self, prices: Prices) -> Floats:
        return np.where(np.isnan(logs(prices.close)), np.nan, 1.0)[:, None]


class MomentumSettings(Settings):
    window_bars: int = Field(20, ge=2, le=2000)
    """The span of the return that is followed, and of the deviation that scales it."""


class Momentum(Rule):
    """tanh of the window's log return, counted in the deviations of a random walk that long."""

    name = "momentum"

    def __init__(self, preset: str, options: Options) -> None:
        self.settings = MomentumSettings.of(preset, options)
        self.lookback_bars = self.settings.window_bars + 1

    def _targets(self, prices: Prices) -> Floats:
        bars = self.settings.window_bars
        returns = windows(log_returns(prices.close), bars)
        deviation = np.maximum(returns.std(axis=1, ddof=1), MIN_DEVIATION)
        targets: Floats = np.tanh(returns.sum(axis=1) / (math.sqrt(bars) * deviation))
        return targets[:, None]
