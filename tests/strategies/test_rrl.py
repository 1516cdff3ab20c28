from dataclasses import replace

import numpy as np
import pytest
import torch

from strategies.catalog import load_strategy
from strategies.objectives import Payoffs
from strategies.rollout import targets
from strategies.rrl.inputs import inputs_of
from strategies.rrl.kernel import positions, ratio_and_gradient
from tests.strategies.markets import prices_of, t_statistic, training_set, walk

WINDOW_BARS = 2000


def policy_for(prices, preset="default", cost_rate=1e-4):
    strategy = load_strategy("rrl", preset)
    return strategy.policy(strategy.train(training_set(prices, cost_rate), seed=0))


def autograd(weights, inputs, payoffs, ratio):
    weights = torch.tensor(weights, requires_grad=True)
    held = [weights.new_zeros(())]
    for row in torch.tensor(inputs):
        held.append(torch.tanh(weights[:-2] @ row + weights[-2] + weights[-1] * held[-1]))
    held = torch.stack(held)
    held = held.relu() if payoffs.long_only else held
    net = held[1:] * torch.tensor(payoffs.returns)
    net = net - torch.tensor(payoffs.cost_rate) * held.diff().abs()
    net = net - torch.tensor(payoffs.long_fee_rate) * held[1:].relu()
    risk = net.std(correction=0) if ratio == "sharpe" else net.clamp(max=0).square().mean().sqrt()
    value = net.mean() / risk
    value.backward()
    return value.item(), weights.grad.numpy()


@pytest.mark.parametrize("ratio", ["sharpe", "sortino"])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("long_only", [False, True])
def test_the_gradient_is_autograds(ratio, seed, long_only):
    random = np.random.default_rng(seed)
    inputs, returns = random.normal(size=(80, 1 + seed)), random.normal(0, 0.01, 80)
    payoffs = Payoffs(returns, *random.uniform(0, 3e-3, (2, 80)), long_only)
    problem = (random.normal(0, 0.7, 3 + seed), inputs, payoffs, ratio)
    (value, gradient), expected = ratio_and_gradient(*problem), autograd(*problem)
    assert value == pytest.approx(expected[0])
    np.testing.assert_allclose(gradient, expected[1], rtol=1e-8)


@pytest.mark.parametrize("feedback", [0.0, 0.9, 8.0, -8.0])  # The strong ones never forget a start.
@pytest.mark.parametrize("bars", [0, 1, 2, 3, 200, 201])
def test_positions_follow_the_recurrence_bar_by_bar(bars, feedback):
    for seed in range(4):
        inputs = np.random.default_rng(seed).normal(size=(bars, 1))
        expected = [0.0]
        for (value,) in inputs:
            expected.append(np.tanh(0.5 * value + 0.1 + feedback * expected[-1]))
        held = positions(np.array([0.5, 0.1, feedback]), inputs)
        np.testing.assert_allclose(held, expected[1:], atol=1e-12)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_policy_trades_the_recurrence_that_was_trained(preset):
    strategy, prices = load_strategy("rrl", preset), walk(900, seed=1, autocorrelation=0.1)
    model = strategy.train(training_set(prices), seed=0)
    inputs = inputs_of(prices.close, strategy.settings, model.card.scaling["log_return"])
    trained = model.weights["size"] * positions(model.weights["weights"], inputs)
    assert trained.any()
    traded = targets(strategy.policy(model), prices)
    np.testing.assert_allclose(traded, trained, atol=1e-12)


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("autocorrelation", [0.2, -0.2])
def test_it_finds_a_planted_signal(preset, autocorrelation):
    policy = policy_for(walk(WINDOW_BARS, 1, autocorrelation), preset)
    assert t_statistic(policy, walk(WINDOW_BARS, 2, autocorrelation)) > 4


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_it_finds_no_edge_in_noise(preset):
    scores = [
        t_statistic(policy_for(walk(WINDOW_BARS, seed), preset), walk(WINDOW_BARS, 100 + seed))
        for seed in range(9)
    ]
    assert np.sum(scores) / 3 < 2


def test_without_an_edge_the_default_mostly_stands_aside():
    unseen = walk(500, seed=99)
    held = [targets(policy_for(walk(WINDOW_BARS, seed)), unseen) for seed in range(20)]
    assert np.abs(held).mean() < 0.1
    assert sum(not window.any() for window in held) >= 10


def test_it_leaves_a_signal_that_cannot_pay_its_costs():
    prices = walk(WINDOW_BARS, 1, autocorrelation=-0.2)
    assert not targets(policy_for(prices, cost_rate=0.005), prices).any()


def test_it_does_not_hold_a_long_whose_funding_outweighs_the_rise():
    prices = prices_of(walk(1000, seed=1).close * 1.002 ** np.arange(1000))
    strategy, data = load_strategy("rrl", "paper"), training_set(prices)
    funded = replace(data, funding_rate=np.full(1000, 0.005))
    free, paying = (targets(strategy.policy(strategy.train(d, 0)), prices) for d in (data, funded))
    assert free.mean() > 0.3
    assert paying.mean() < -0.3


def test_thirty_daily_bars_train_only_the_short_sums():
    model = load_strategy("rrl").train(training_set(walk(30, seed=1)), seed=0)
    weights = zip(model.card.features, model.weights["weights"], strict=False)
    assert [name for name, weight in weights if weight] == model.card.features[:2]
