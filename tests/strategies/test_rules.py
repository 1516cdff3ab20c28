import numpy as np
import pytest

from strategies.catalog import load_strategy
from strategies.errors import StrategyError
from strategies.rollout import targets
from tests.strategies.markets import prices_of, training_set, walk


def test_buy_and_hold_is_long_from_the_first_bar():
    assert targets(load_strategy("buy-and-hold").policy(None), walk(3, 0)).tolist() == [1, 1, 1]


def test_momentum_counts_the_return_in_deviations():
    returns = np.tile([0.03, -0.01], 10)  # a sum of 0.2, and a deviation of 0.02 * sqrt(20 / 19)
    prices = prices_of(np.exp(np.cumsum([0, *returns])))
    (target,) = targets(load_strategy("momentum").policy(None), prices)
    assert target == pytest.approx(np.tanh(0.5 * np.sqrt(19)))


def test_momentum_is_flat_on_flat_prices():
    assert not targets(load_strategy("momentum").policy(None), prices_of([3] * 30)).any()


def test_a_rule_cannot_be_trained():
    with pytest.raises(StrategyError, match="fixed rule"):
        load_strategy("momentum").train(training_set(walk(50, 0)), 0)
