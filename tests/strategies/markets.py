"""Made-up markets with a known edge, or with none."""

from dataclasses import replace

import numpy as np

from adapters.bars import Bar, Bars
from strategies.objectives import net_returns, sharpe
from strategies.policy import Prices, TrainingSet
from strategies.rollout import targets

DAY_MS = 86_400_000


def prices_of(close):
    """Bars that open at the close before them."""
    close = np.asarray(close, dtype=float)
    opens = np.append(close[0], close[:-1])
    high, low = np.maximum(opens, close) * 1.001, np.minimum(opens, close) * 0.999
    return Prices(opens, high, low, close, 1000 + 100 * np.cos(np.arange(len(close))))


def walk(bars, seed, autocorrelation=0.0, deviation=0.01):
    """A driftless walk in which each return repeats a share of the one before."""
    returns = np.random.default_rng(seed).normal(0, deviation, bars)
    for bar in range(1, bars):
        returns[bar] += autocorrelation * returns[bar - 1]
    return prices_of(100 * np.cumprod(1 + returns))


def training_set(prices, cost_rate=1e-4, validation_start=None, bars_per_day=1):
    bar, interval_ms = np.arange(len(prices)), DAY_MS // bars_per_day
    costs = np.full(len(prices), cost_rate)
    return TrainingSet(
        prices, bar * interval_ms, bar // bars_per_day, costs, interval_ms, validation_start
    )


def bars_of(close, funding_rate=0.0):
    rows = [Bar(day * DAY_MS, *[price] * 4, 1) for day, price in enumerate(close)]
    return replace(Bars.from_rows(DAY_MS, rows), funding_rate=np.zeros(len(rows)) + funding_rate)


def t_statistic(policy, prices, cost_rate=1e-4):
    """How many standard errors the policy's mean net return lies above zero."""
    close = prices.close[policy.lookback_bars - 1 :]
    net = net_returns(targets(policy, prices)[:-1], close[1:] / close[:-1] - 1, cost_rate)
    return sharpe(net) * len(net) ** 0.5
