import json
from datetime import date

import numpy as np
import polars as pl
import pytest

from service.config.loading import settings_from_options
from service.config.resolving import replay_books
from service.errors import UserError
from service.research.studies.portfolio import BOOK, Plan
from service.research.studies.portfolio_trials import (
    Forecasting,
    Forecasts,
    Terms,
    Trading,
    Training,
)
from strategies.catalog import load_strategy
from tests.in_process import tillerd
from tests.service.reports.test_portfolio import replay, write_markets

SPLIT = date(2016, 9, 30)  # 92 days of the 731 follow it


def universe_of(prices):
    settings = settings_from_options(books=[BOOK | {"file": prices, "markets": "all"}])
    return Plan.of(replay_books(settings)[0], SPLIT, 1, True).universe


def forecasts(universe, strategy, training=Training.POOLED):
    job = Forecasting(universe, load_strategy(strategy), training, 0, universe.folds[0])
    return np.array(job.run()["markets"])


def test_the_study_gives_what_a_plain_backtest_does(tmp_path):
    prices = write_markets(tmp_path / "prices.csv", 2, 731)
    options = ("--train-until", SPLIT, "--quick", "--seeds", 1, "--workers", 1, "--json")

    study = json.loads(tillerd("study", "portfolio", prices, "--out", tmp_path / "out", *options))

    terms = ("--markets", "all", "--target-volatility", 0.1, "--leverage", 5, "--capital", 10**8)
    model, learner = tmp_path / "model", ("--strategy", "rrl")
    tillerd("train", prices, *terms[:2], *learner, "--train-until", SPLIT, "--out", model)
    words = (*terms, *learner, "--model", model, "--no-kill-switches", "--from", "2016-10-01")
    plain, results = replay(prices, tmp_path / "plain", *words), study["results"]
    pooled = results["strategies"]["RRL, pooled"]
    for key in ("total_return", "sharpe", "costs"):
        assert pooled[key]["median"] == pytest.approx(plain[key], rel=1e-3)
    for name, figures in plain["rivals"].items():
        ratio = results["strategies"][name]["sharpe"]["median"]
        assert ratio == pytest.approx(figures["sharpe"], rel=1e-3)
    assert results["stresses"]["RRL, pooled: doubled costs"]["paid_bps"]["median"] == (
        pytest.approx(10)
    )
    assert not study["verdict"]["edge"]


def test_a_forecast_reads_no_later_bar_and_a_held_out_model_no_bar_of_its_market(tmp_path):
    prices = write_markets(tmp_path / "prices.csv", 2, 731)

    def changed(rows):
        table = pl.read_csv(prices).with_row_index()
        factor = pl.when(rows).then(1 + pl.col("index") % 3 / 50).otherwise(1)
        table.with_columns(pl.col("M0") * factor).drop("index").write_csv(tmp_path / "other.csv")
        return universe_of(tmp_path / "other.csv")

    universe, later = universe_of(prices), changed(pl.col("date") > "2016-10-10")
    before, after = forecasts(universe, "rrl"), forecasts(later, "rrl")
    assert np.array_equal(before[:, :10], after[:, :10])
    assert before[0, 10] != after[0, 10]
    early = changed(pl.col("index") < 9)  # which only training reads
    before, after = (forecasts(each, "rrl", Training.HELD_OUT) for each in (universe, early))
    assert np.array_equal(before[0], after[0])
    assert not np.array_equal(before[1], after[1])


def test_a_delayed_forecast_is_traded_a_bar_later(tmp_path):
    prices = write_markets(tmp_path / "prices.csv", 2, 731)
    listed_late = pl.when(pl.col("date") > "2016-06").then("M1")  # too late to be traded at all
    pl.read_csv(prices).with_columns(M1=listed_late).write_csv(prices)
    universe = universe_of(prices)
    job = Forecasting(universe, load_strategy("buy-and-hold"), Training.POOLED, 0, *universe.folds)
    held = Forecasts.of([job.run()])
    runs = (Trading(universe, held, Terms(delay_bars=bars)).run() for bars in (0, 1))
    on_time, late = (np.flatnonzero(run["positions"])[0] for run in runs)
    assert late == on_time + 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--markets", "M0"), "two or more markets"),
        ((), "442 bars that training needs by 2015-12-31"),
        (("--train-until", "2016-12-01"), "three months"),
    ],
)
def test_a_mistake_is_refused_before_any_work(tmp_path, options, message):
    prices = write_markets(tmp_path / "prices.csv", 2, 731)
    with pytest.raises(UserError, match=message):
        tillerd("study", "portfolio", prices, "--out", tmp_path / "out", *options)
    assert not (tmp_path / "out").exists()
