import numpy as np
import pytest
from arch.bootstrap import CircularBlockBootstrap

from strategies.evaluation.performance import sharpe_ratio
from strategies.evaluation.significance import (
    LEVEL,
    Finding,
    block_days,
    compare_sharpe,
    deflated_sharpe,
    weigh_evidence,
)


def follow_yesterday(market):
    return np.sign(np.concatenate([[0], market[:-1]])) * market


def planted(seed, days=750, persistence=0.3):
    market = np.random.default_rng(seed).normal(0, 0.01, days)
    for day in range(1, days):
        market[day] += persistence * market[day - 1]
    return market


@pytest.mark.parametrize("days", [80, 500])
def test_random_walks_are_called_an_edge_no_more_often_than_the_level(days):
    walks = (0.01 * np.random.default_rng(seed).standard_t(4, days) for seed in range(200))
    findings = [weigh_evidence(follow_yesterday(walk), walk, 252).finding for walk in walks]

    assert findings.count(Finding.EDGE) + findings.count(Finding.NOT_ABOVE_MARKET) <= LEVEL * 200


def test_the_luckiest_of_many_variants_is_no_edge_once_they_are_counted():
    variants = np.random.default_rng(0).normal(0, 0.01, (500, 500))
    luckiest = max(variants, key=lambda returns: returns.mean() / returns.std())

    assert weigh_evidence(luckiest, np.zeros(500), 252).finding is Finding.EDGE
    assert weigh_evidence(luckiest, np.zeros(500), 252, 500).finding is Finding.NO_EVIDENCE


def test_a_planted_signal_is_an_edge_and_fighting_it_loses():
    market = planted(0)

    assert weigh_evidence(follow_yesterday(market), market, 252).finding is Finding.EDGE
    assert weigh_evidence(-follow_yesterday(market), market, 252).finding is Finding.LOSING


@pytest.mark.parametrize("share", [0.3, 1, 2])
def test_holding_a_rising_market_is_no_edge(share):
    market = np.random.default_rng(0).normal(0.003, 0.01, 500)

    assert weigh_evidence(share * market, market, 252).finding is Finding.NOT_ABOVE_MARKET


def test_a_few_lucky_days_in_a_long_flat_run_are_not_weighed():
    returns = np.zeros(1000)
    returns[::50] = 0.01

    assert weigh_evidence(returns, planted(0, 1000), 252) is None


def test_the_interval_agrees_with_arch():
    market = planted(1, persistence=0.5)
    returns = 0.5 * market + planted(2, persistence=0.5)
    bootstrap = CircularBlockBootstrap(block_days(len(market)), returns, market, seed=0)
    expected = bootstrap.conf_int(
        lambda own, other: sharpe_ratio(own, 252) - sharpe_ratio(other, 252),
        reps=2000,
        method="percentile",
    ).ravel()

    lead = compare_sharpe(returns, market, 252)

    assert [lead.low, lead.high] == pytest.approx(expected, abs=0.05 * np.ptp(expected))


def test_the_deflated_sharpe_ratio_is_even_odds_at_the_luckiest_of_the_variants():
    scores = np.random.default_rng(0).normal(size=1001)
    scores = (scores - scores.mean()) / scores.std(ddof=1)
    best_of_100 = np.random.default_rng(1).normal(size=(5000, 100)).max(axis=1).mean()

    assert deflated_sharpe(scores + best_of_100 / 1000**0.5, 100) == pytest.approx(0.5, abs=0.02)
