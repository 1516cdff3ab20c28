import numpy as np
import pytest

from strategies.objectives import DifferentialSharpe, net_returns, sharpe, sortino
from strategies.policy import Prices
from strategies.training import holding_returns


def test_each_change_of_target_pays_its_cost():
    net = net_returns(np.array([1, 1, -0.5]), np.array([0.1, -0.02, 0.04]), 0.01, 0.5)
    assert net == pytest.approx([0.095, -0.02, -0.035])


def test_sortino_counts_losses_over_all_bars():
    net = np.array([4.0, -2.0, 4.0, 2.0])
    assert sortino(net) == pytest.approx(2.0)
    assert sharpe(net) == pytest.approx(2 / 6**0.5)


def test_a_flat_account_scores_zero():
    assert sharpe(np.zeros(5)) == sortino(np.zeros(5)) == 0


def test_the_differential_sharpe_is_the_moving_ratios_slope_by_its_rate():
    def ratio(moments):
        return moments.mean / (moments.mean_square - moments.mean**2) ** 0.5

    moments = DifferentialSharpe(mean=0.1, mean_square=1.3, adaptation_rate=1e-7)
    before = ratio(moments)
    reward = moments.reward(-0.7)
    assert reward == pytest.approx((ratio(moments) - before) / 1e-7, rel=1e-5)


def test_a_next_open_fill_misses_the_gap_before_it():
    opens, close = np.array([10.0, 20, 30]), np.array([10.0, 24, 33])
    prices = Prices(opens, close + 1, opens - 1, close, np.zeros(3))
    assert holding_returns(prices, "close") == pytest.approx([1.4, 0.375])
    assert holding_returns(prices, "next-open") == pytest.approx([0.5, 0.1])
