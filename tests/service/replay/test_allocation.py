"""How a portfolio is sized: its risk, its caps, its band and its whole lots."""

from decimal import Decimal
from itertools import product

import numpy as np
import polars as pl
import pytest

from adapters.times.hours import HOUR_MS
from service.config.schema import RetrainSettings, RiskSettings
from service.journal.tables import read_table
from tests.service.portfolios import (
    NO_LIMITS,
    backtest,
    by_day,
    decisions,
    returns_of,
    tape,
    tapes_of,
    walks,
)
from tests.service.support import column
from tests.service.two_drivers import Dictated

WARM_DAYS = 40


def share_limited_by(table, limit):
    return table.filter(pl.col("day") > WARM_DAYS)["limits"].str.contains(limit).mean()


@pytest.mark.parametrize(("strategy", "correlation"), [("buy-and-hold", 0.9), ("momentum", 0.0)])
def test_a_book_runs_near_its_target_volatility(strategy, correlation):
    closes = walks(4, 900, volatility=[0.06, 0.15, 0.3, 0.6], correlation=correlation)
    returns = returns_of(decisions(backtest(tapes_of(closes), strategy)))[400:]
    assert returns.std() * 365**0.5 == pytest.approx(0.1, rel=0.15)


def test_a_class_of_four_markets_weighs_twice_as_much_as_a_class_of_one():
    (closes,) = walks(1, 60)
    tapes = [*tapes_of([closes] * 4, asset_class="equity"), tape("B", closes, asset_class="bond")]
    exposures = by_day(decisions(backtest(tapes, band=Decimal(0))), "exposure")[-1]
    assert exposures[:4].sum() == pytest.approx(2 * exposures[4], rel=1e-3)


def test_a_pegged_market_is_sized_as_if_it_moved_and_none_is_held_before_its_risk_is_known():
    table = decisions(backtest(tapes_of(walks(1, 60, volatility=0.0005)), leverage=20))
    assert table["exposure"][-1] == pytest.approx(0.1 / 0.04, rel=0.06)
    assert table["position"][:33].abs().sum() == 0
    assert table["limits"][0] == "short-history"


@pytest.mark.parametrize(
    ("terms", "most", "limit"),
    [({}, 1.0, "exposure-cap"), ({"margin_rate": Decimal("0.8")}, 0.625, "margin")],
)
@pytest.mark.parametrize("capital", [10**7, 3000], ids=["many lots", "few lots"])
def test_no_order_takes_a_book_past_its_caps(terms, most, limit, capital):
    tapes = tapes_of(walks(5, 120, volatility=0.05), **terms)
    table = decisions(backtest(tapes, "momentum", capital, leverage=1, target_volatility=0.3))
    lots, closes, equity = (by_day(table, name) for name in ("position", "close", "equity"))
    decided_gross = (np.abs(lots[1:]) * closes[:-1]).sum(axis=1) / equity[:-1, 0]
    has_grown = (np.abs(lots[1:]) > np.abs(lots[:-1])).any(axis=1)
    assert 0.9 * most < decided_gross[has_grown].max() <= most + 1e-9
    assert share_limited_by(table, limit) > 0.9


def test_a_hedged_pair_is_not_levered_past_the_risk_that_one_market_may_run():
    closes = walks(2, 560, correlation=0.999)
    tapes = [tape("A", closes[0], targets=1), tape("B", closes[1], targets=-1)]
    last = decisions(backtest(tapes, Dictated())).filter(pl.col("day") > 520)
    assert last["limits"].str.contains("risk-cap").all()
    assert 0.2 * last["exposure"].abs().mean() == pytest.approx(1.5 * 0.1 / 2**0.5, rel=0.15)


def test_a_market_whose_model_has_failed_keeps_its_position_within_the_cap():
    failing = np.where(np.arange(20) < 10, 1.0, 9.0)
    tapes = [tape("A", [100.0] * 20, targets=failing), tape("B", [100.0] * 20, targets=1)]
    journal = backtest(tapes, Dictated(), leverage=1, target_volatility=None)
    assert by_day(decisions(journal), "exposure")[-1] == pytest.approx([0.5, 0.5], abs=0.01)


def test_a_dearer_market_trades_less():
    (closes,) = walks(1, 200)
    targets = 0.5 + 0.08 * np.random.default_rng(1).standard_normal(200).clip(-3, 3)
    tapes = [tape(f"M{x}", closes, targets=targets, cost_bps=x) for x in (1, 30)]
    lots = by_day(decisions(backtest(tapes, Dictated())), "position")[WARM_DAYS:]
    cheap, dear = np.abs(np.diff(lots, axis=0)).sum(axis=0)
    assert 0 < dear < cheap / 2


def test_a_small_account_holds_the_whole_lots_that_track_a_large_one_best():
    """Rounded one by one, none of these markets would reach half a lot."""
    tapes = tapes_of(walks(6, 560, correlation=0.7) / 20, multiplier=Decimal(20))
    small, large = (decisions(backtest(tapes, capital=x, fixed_capital=True)) for x in (250, 25e7))
    held, ideal = by_day(small, "position")[-1], by_day(large, "position")[-1] / 1e6
    moves = np.cov(by_day(large, "close")[-1][:, None] * np.diff(np.log(by_day(large, "close")).T))

    def error(lots):
        return ((lots - ideal) @ moves @ (lots - ideal)) ** 0.5

    assert ideal.max() < 0.5
    assert error(held) < 1.25 * min(map(error, product((0, 1), repeat=6))) < error(np.zeros(6))


def test_without_a_target_volatility_the_listed_markets_share_the_book_equally():
    tapes = [tape("A", [100.0] * 20), tape("B", [50.0] * 10, first_day=10)]
    journal = backtest(tapes, capital=100_000, leverage=2, target_volatility=None, band=Decimal(0))
    exposures = by_day(decisions(journal), "exposure")
    assert exposures[9, 0] == pytest.approx(2, abs=0.01)
    assert exposures[-1] == pytest.approx([1, 1], abs=0.01)


def test_a_market_that_pauses_is_held_and_one_that_ends_is_closed_and_paid_for():
    closes = walks(3, 100)
    closes[1, 50:80] = closes[2, 60:] = np.nan
    journal = backtest(tapes_of(closes))
    lots, fills = by_day(decisions(journal), "position"), read_table(journal, "fills")
    last = fills.filter(market=3).row(-1, named=True)
    assert lots[49, 1] > 0 < lots[80, 1]
    assert (lots[59, 2], last["price"]) == (0, pytest.approx(closes[2, 59]))
    assert last["fee"] == pytest.approx(-1e-4 * last["quantity"] * last["price"])
    assert last["fee"] > 0
    assert lots[78, 0] > 1.3 * lots[49, 0]  # it has taken over the risk of the two


def test_loss_limits_are_the_books_and_a_close_that_breaches_one_cannot_be_traded():
    falling, rest = np.array([100.0] * 3 + [70, 70, 20, 10, 5]), np.full(8, 100.0)
    risk = RiskSettings(max_daily_loss=1, max_drawdown="0.2")
    journal = backtest(
        tapes_of([falling, rest, rest]), leverage=1, target_volatility=None, risk=risk
    )
    lots = by_day(decisions(journal), "position")
    assert lots[1:6].all()  # through one market's fall of 30%, and the close that halts the book
    assert not lots[6:].any()
    assert read_table(journal, "fills").filter(market=1)["price"][-1] == 10


@pytest.mark.parametrize("target_volatility", [0.3, None])
@pytest.mark.parametrize(("changed", "east_hours"), [(0, 0), (0, 9), (1, 9)])
def test_no_later_bar_of_any_market_changes_an_earlier_position(
    changed, east_hours, target_volatility
):
    """Nor the other markets' positions of its own date, even if it is a crash that halts."""
    risk = NO_LIMITS if east_hours else RiskSettings(max_drawdown="0.3", max_daily_loss="0.1")
    terms = {"leverage": 3, "target_volatility": target_volatility, "risk": risk}

    def positions(closes):
        tapes = [tape("EAST", closes[0], zone_ms=east_hours * HOUR_MS), *tapes_of(closes[1:])]
        return by_day(decisions(backtest(tapes, "momentum", **terms)), "position")

    closes = walks(3, 100, correlation=0.5)
    before, others = positions(closes), np.arange(3) != changed
    closes[changed, -30:] *= walks(1, 30, seed=1)[0] / 100 * (1 - np.sign(before[-31, changed]) / 2)
    after = positions(closes)
    assert before[-31:-29].all()
    assert (before[:-30] == after[:-30]).all()
    assert (before[-30, others] == after[-30, others]).all()
    # The east has decided on its next position by the time that the west closes.
    assert (before[-29, others] != after[-29, others]).tolist() == [changed == 0, True]


def test_one_model_is_retrained_on_all_earlier_bars_of_every_market():
    closes = walks(3, 800)
    closes[0, :780] = closes[2, 600:] = np.nan
    journal = backtest(tapes_of(closes), "rrl", retrain=RetrainSettings(every_days=40))
    told = column(journal, "SELECT detail FROM events WHERE kind = 'model-promoted'")
    assert [text.split()[4] for text in told] == [f"{750 + 600:,}", f"{10 + 790 + 600:,}"]
    served = decisions(journal).group_by("model").agg(pl.col("day").min())
    assert sorted(served["day"]) == [750, 790]
