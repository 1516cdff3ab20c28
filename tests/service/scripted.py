"""Strategies that do what a test tells them."""

import os
import time
from pathlib import Path

import numpy as np

from strategies.baselines.rules import Rule
from strategies.bundle import Card, Model
from strategies.policy import Schedule


class Targets(Rule):
    """Gives the listed targets in turn, and then the last for ever."""

    name = "targets"
    lookback_bars = 1

    def __init__(self, *targets):
        self._left = list(targets)

    def _targets(self, prices):
        return np.zeros((len(prices), 1))

    def target(self, signal, previous_target):
        return self._left.pop(0) if len(self._left) > 1 else self._left[0]


class Follower:
    """Holds `gain` times the sign of the last move, plus `bias`."""

    lookback_bars = 2

    def __init__(self, model):
        self._gain, self._bias = model.weights["line"].tolist()

    def signals(self, prices):
        return np.sign(np.diff(prices.close))[:, None]

    def target(self, signal, previous_target):
        return self._gain * signal[0] + self._bias


class Learner:
    """`acts` maps a window's last day, counted from 2020-01-01, to what that retrain does."""

    name = "learner"
    learns = True

    def __init__(self, preset="default", options=None):
        self._acts = (options or {}).get("acts", {})
        self.schedule = Schedule(30, 10) if (options or {}).get("rolls", True) else None

    def train(self, data, seed, progress=None):
        act = self._acts.get(str(int(data.trading_day[-1]) - 18_262), [0.3, 0.0])
        if act == "raise":
            raise FloatingPointError("the loss diverged")
        if isinstance(act, str):
            Path(act).write_text(f"{os.getpid()}\n")
            time.sleep(600)
        return model_of(act, data.interval_ms, int(data.time_ms[0]), int(data.time_ms[-1]))

    def policy(self, model):
        return Follower(model)


def model_of(line, interval_ms, first_ms, last_ms):
    card = Card(
        strategy="learner",
        preset="default",
        settings={},
        features=[],
        scaling={},
        interval_ms=interval_ms,
        first_time_ms=first_ms,
        last_trained_ms=last_ms,
        last_seen_ms=last_ms,
        data_sha256="",
        seed=0,
        validation={},
        return_deviation=0.01,
        turnover=0.3,
    )
    return Model(card, {"line": np.array(line, dtype=float)})
