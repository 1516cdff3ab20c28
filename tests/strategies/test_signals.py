import math

import numpy as np
import pytest

from strategies.baselines.rules import Momentum
from strategies.catalog import load_strategy
from strategies.errors import StrategyError
from strategies.signals import checked_signals, require_causal, targets
from tests.strategies.markets import training_set, walk

PRICES = walk(3000, seed=0)


class Follows:
    """Holds the sign of whatever `compute` makes of the closes."""

    lookback_bars = 20

    def __init__(self, compute):
        self.compute = compute

    def signals(self, prices):
        return self.compute(prices.close)

    def target(self, signal, previous_target):
        return np.sign(signal[0])


def next_return(close):
    return np.append(np.diff(np.log(close)), 0)[19:, None]


def check(policy, prices=PRICES, **options):
    require_causal(policy, prices, checked_signals(policy, prices), **options)


@pytest.mark.parametrize(
    "compute",
    [
        next_return,
        lambda close: next_return(close) * 1e-9,
        lambda close: next_return(close) * (next_return(close) > 0.03),  # on one bar in 700
        lambda close: (close - close.mean())[19:, None],
    ],
)
def test_a_policy_that_reads_later_bars_is_refused(compute):
    with pytest.raises(StrategyError, match=r"Follows decides bar \d+ of 3000.*later bars"):
        check(Follows(compute))


def test_a_policy_that_reads_before_its_window_is_told_so_with_the_bars_time():
    policy = Follows(lambda close: (close - close[0])[19:, None])
    with pytest.raises(StrategyError, match=r"bar of 197\d-\d\d-\d\dT00:00:00Z.*before its window"):
        check(policy, time_ms=training_set(PRICES).time_ms)


def test_rounding_that_tips_a_step_is_no_look_ahead():
    def compute(close):
        change = np.round(np.log(close[19:] / close[:-19]), 1)
        return (change + (1e-9 if len(close) > 20 else -1e-9))[:, None]

    check(Follows(compute))


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda close: close[:, None], r"shape \(3000, 1\).*2981 rows"),
        (lambda close: close[None, 19:], r"shape \(1, 2981\)"),
        (lambda close: close[19:, None, None], r"shape \(2981, 1, 1\)"),
        (lambda close: None, "returned None"),
        (lambda close: ["buy"] * 2981, "array of numbers"),
        (
            lambda close: close[9999],
            r"(?s)^\S+test_signals.py, line \d+.*close\[9999\].*IndexError",
        ),
    ],
)
def test_misshapen_signals_and_errors_are_named(compute, message):
    with pytest.raises(StrategyError, match=message):
        checked_signals(Follows(compute), PRICES)


def test_a_policy_cannot_alter_the_bars():
    prices = walk(50, seed=0)
    checked_signals(Follows(lambda close: np.log(close, out=close)[19:, None]), prices)
    assert np.array_equal(prices.close, walk(50, seed=0).close)


def test_a_bad_target_is_nan_and_is_not_carried_on():
    class Adds(Momentum):
        def target(self, signal, previous_target):
            return previous_target + signal[0]

    steps = np.array([[0.25], [2], [math.nan], [-math.inf], [0.25]])
    found = targets(Adds("default", {}), steps, 0.25)
    np.testing.assert_array_equal(found, [0.5, math.nan, math.nan, math.nan, 0.75])


@pytest.mark.parametrize("rows", [0, 500, 100_000])
@pytest.mark.parametrize("name", ["momentum", "rrl"])
def test_a_run_gives_exactly_the_targets_of_single_steps(name, rows):
    strategy, data = load_strategy(name), training_set(walk(900, 1, autocorrelation=0.3))
    policy = strategy.policy(strategy.train(data, 0) if strategy.learns else None)
    signals = np.random.default_rng(0).normal(0, 0.5, (rows, 1))
    signals[::97] = math.nan
    expected, previous = [], 0.3
    for signal in signals.tolist():
        target = policy.target(signal, previous)
        expected.append(target if abs(target) <= 1 else math.nan)
        previous = target if abs(target) <= 1 else previous
    np.testing.assert_array_equal(targets(policy, signals, 0.3), expected)
