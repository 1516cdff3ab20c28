import numpy as np
import pytest

from strategies.baselines.forest import Forest
from strategies.baselines.lstm_classifier import LstmClassifier
from strategies.baselines.moves import Move, forecast
from strategies.catalog import load_strategy
from strategies.errors import StrategyError
from strategies.evaluation.splits import walk_forward
from strategies.policy import Prices, Schedule


def test_a_walk_counts_trading_days_and_tests_each_later_bar_once():
    days = np.repeat([1, 2, 5, 9, 10, 11], [2, 1, 3, 2, 2, 1])

    splits = list(walk_forward(days, Schedule(window_days=3, every_days=2)))

    assert splits == [(slice(0, 6), slice(6, 10)), (slice(3, 10), slice(10, 11))]


def test_a_move_is_the_change_to_the_horizon_past_the_threshold():
    close = np.array([100, 105, 110, 96, 100.0])

    assert Move(10, horizon_bars=2).classes(close).tolist() == [1, 0, -1, 0, 0]


@pytest.mark.parametrize("classifier", [Forest(), LstmClassifier()])
def test_changing_later_bars_changes_no_earlier_forecast(classifier):
    close = 1000 + np.cumsum(np.random.default_rng(0).normal(size=300))
    changed = np.concatenate([close[:230], close[230:] * 1.5])
    splits = list(walk_forward(np.arange(300) // 100, Schedule(2, 1)))

    before, after = (
        forecast(classifier, Prices(*[prices] * 5), Move(1, 50), splits, seed=0)
        for prices in (close, changed)
    )

    assert before[200:230].any()
    assert before[:230].tolist() == after[:230].tolist()


@pytest.mark.parametrize("name", ["oracle", "forecast", "rrl-with-forecast", "random-forest"])
def test_no_daemon_can_load_a_baseline_of_the_studies(name):
    with pytest.raises(StrategyError, match="no strategy"):
        load_strategy(name)
