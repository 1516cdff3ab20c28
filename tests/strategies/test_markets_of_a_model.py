"""Training knows the market's terms, and a model is served on the market that it learned."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from adapters.market import Instrument
from service.config.specs import BookPlan
from service.errors import UserError
from service.models.windows import MarketWindow, train_model, training_set
from strategies.bundle import load_model
from strategies.catalog import load_strategy
from strategies.training import payoffs_of
from tests.in_process import tillerd
from tests.service.research.sweeps.conftest import write_prices
from tests.strategies.markets import DAY_MS, bars_of, prices_of, walk

PERPETUAL = Instrument("BTC/USDT:USDT", "USDT")


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ({}, [0.1 - 0.01 - 0.0005, -0.1 + 0.02 - 0.001]),
        ({"funding_is_assumed": True}, [0.1 - 0.01 - 0.0005, -0.1 - 0.001]),
        ({"spot_asset": "BTC"}, [0.1 - 0.01 - 0.0005, -0.0005]),
    ],
)
def test_a_long_and_then_a_short_earn_what_the_market_would_pay(terms, expected):
    bars = bars_of([100, 110, 121], funding_rate=np.array([0.5, 0.01, 0.02]))
    payoffs = payoffs_of(training_set(bars, replace(PERPETUAL, **terms)), "close")
    assert payoffs.net(np.array([1.0, -1.0])) == pytest.approx(expected)


def test_a_perpetuals_carry_is_minus_its_yearly_funding():
    data = training_set(bars_of([1, 1], funding_rate=0.0003), PERPETUAL)
    assert data.prices.carry == pytest.approx(-0.1096, abs=1e-4)


def test_a_model_of_another_named_market_needs_any_market():
    strategy = load_strategy("rrl")
    model = train_model(strategy, [MarketWindow(bars_of(walk(100, 0).close), PERPETUAL)], seed=0)
    own = BookPlan((PERPETUAL,), DAY_MS, strategy)
    other = replace(own, instruments=(Instrument("ETH/USDT:USDT", "USDT"),))
    assert own.policy_of(model)
    with pytest.raises(UserError, match=r"trained on BTC/USDT:USDT, and this is .ETH.*any_market"):
        other.policy_of(model)
    assert replace(other, any_market=True).policy_of(model)


def test_plain_files_are_told_apart_by_their_prices_and_not_their_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prices = walk(200, seed=0)
    write_prices("early.csv", prices[:100])
    write_prices("whole.csv", prices)
    write_prices("other.csv", prices_of(walk(200, seed=1).close * 3))
    tillerd("train", "early.csv", "--strategy", "rrl", "--out", "model")
    assert load_model(Path("model")).card.markets == ["early"]
    words = ["--strategy", "rrl", "--model", "model", "--from", "2020-07-01", "--out"]
    tillerd("replay", "whole.csv", *words, "same")
    with pytest.raises(UserError, match=r"other seems to be another market.*--any-market"):
        tillerd("replay", "other.csv", *words, "refused")
    tillerd("replay", "other.csv", *words, "allowed", "--any-market")
