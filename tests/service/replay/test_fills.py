import hashlib
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.market import Costs, CostSchedule, Instrument
from adapters.times.hours import DAY_MS, HOUR_MS
from strategies.catalog import load_strategy
from tests.service.scripted import Targets
from tests.service.support import (
    FREE,
    START_MS,
    candles,
    column,
    numbers,
    play,
    random_walk,
    replay_book,
)

COSTS = Costs(Decimal("0.0002"), Decimal("1.5"), slippage_points=Decimal("0.1"))
FUTURE = Instrument(
    "future",
    multiplier=Decimal(10),
    tick=Decimal("0.2"),
    lot_step=Decimal(1),
    costs=CostSchedule(entries=(COSTS,)),
)
POSITIONS = "SELECT position FROM decisions"


def test_an_order_fills_at_the_next_open_plus_slippage_and_pays_its_fee():
    bars = candles([100, (102, 104, 101, 103), 103])
    journal = play(replay_book(bars, Targets(0.5), FUTURE))
    fill = journal.execute("SELECT time_ms, quantity, price, fee, slippage FROM fills").fetchone()
    assert fill[0] == START_MS + DAY_MS
    assert list(map(Decimal, fill[1:])) == [49, Decimal("102.1"), Decimal("83.5058"), 49]
    assert numbers(journal, "SELECT equity FROM decisions") == [100_000, 100_357.4942, 100_357.4942]


def test_a_fill_at_the_close_counts_in_that_bars_own_row():
    journal = play(replay_book(candles([100, 101])), fill="close")
    assert numbers(journal, POSITIONS) == [1000, 1000]
    assert numbers(journal, "SELECT equity FROM decisions") == [100_000, 101_000]


def test_small_changes_of_target_stay_within_the_band_but_zero_is_always_followed():
    targets = Targets(0.5, 0.54, 0.56, 0.04, 0.0)
    journal = play(replay_book(candles([100] * 5), targets), fill="close")
    assert numbers(journal, POSITIONS) == [500, 500, 560, 40, 0]
    assert column(journal, "SELECT limits FROM decisions") == ["", "band", "", "", ""]


def test_a_reversal_closes_with_a_reduce_only_order_before_it_opens():
    journal = play(replay_book(candles([100] * 2), Targets(0.5, -0.3)), fill="close")
    orders = journal.execute("SELECT quantity, reduce_only FROM orders").fetchall()
    assert [(float(size), flag) for size, flag in orders] == [(500, 0), (-500, 1), (-300, 0)]


def test_rounding_to_lots_never_takes_exposure_past_equity():
    journal = play(replay_book(candles([1030] * 2), instrument=FUTURE), fill="close")
    assert numbers(journal, POSITIONS) == [9, 9]  # 9.7 would round to 10
    assert column(journal, "SELECT limits FROM decisions")[0] == "exposure-cap"


@pytest.mark.parametrize(("price", "notices"), [(900, []), (2500, ["few-lots"])])
def test_a_capital_that_buys_few_lots_is_pointed_out(price, notices):
    journal = play(replay_book(candles([price] * 2), instrument=FUTURE))
    assert column(journal, "SELECT subject FROM events") == notices


def test_spot_holds_nothing_for_a_negative_target():
    spot = replace(FREE, spot_asset="BTC")
    journal = play(replay_book(candles([100] * 2), Targets(0.5, -1), spot), fill="close")
    assert numbers(journal, POSITIONS) == [500, 0]
    assert column(journal, "SELECT limits FROM decisions") == ["", "long-only"]


def test_a_long_pays_positive_funding_and_a_short_receives_it():
    bars = replace(candles([100] * 3), funding_rate=np.array([0.001, 0.001, 0.001]))
    journal = play(replay_book(bars, Targets(1, -0.5)), fill="close")
    assert numbers(journal, "SELECT amount FROM payments") == [-100, 49.95]
    assert numbers(journal, "SELECT equity FROM decisions") == [100_000, 99_900, 99_949.95]


@settings(max_examples=60)
@given(
    targets=st.lists(st.floats(-1, 1), min_size=2, max_size=40),
    seed=st.integers(0, 1000),
    fill=st.sampled_from(["close", "next-open"]),
)
def test_cash_position_and_costs_add_up_for_any_sequence_of_fills(targets, seed, fill):
    bars = random_walk(len(targets), seed, deviation=0.01)
    book = replay_book(bars, Targets(*targets), FUTURE, capital=Decimal(10**6), band=Decimal(0))
    journal = play(book, fill=fill)
    position, cash = Decimal(0), Decimal(10**6)
    for row in journal.execute("SELECT quantity, price, fee FROM fills"):
        quantity, price, fee = map(Decimal, row)
        assert quantity == int(quantity)
        assert fee == abs(quantity) * (price * 10 * Decimal("0.0002") + Decimal("1.5"))
        position, cash = position + quantity, cash - quantity * 10 * price - fee
    held, equity = journal.execute("SELECT position, equity FROM decisions").fetchall()[-1]
    assert Decimal(held) == position
    exact = cash + position * 10 * Decimal(str(bars.close[-1]))
    assert float(equity) == pytest.approx(float(exact), rel=1e-13)


@pytest.mark.parametrize("fill", ["next-open", "close"])
@pytest.mark.parametrize(
    ("name", "preset", "options"),
    [
        ("momentum", "default", {}),
        ("rrl", "paper", {}),
        ("lstm-ddpg", "paper", {"max_updates": 20}),
    ],
)
def test_changing_later_bars_changes_no_earlier_decision(name, preset, options, fill):
    bars, other, cut = random_walk(1300, 1, HOUR_MS), random_walk(1300, 2, HOUR_MS), 1003
    prices = {
        side: np.append(getattr(bars, side)[:cut], getattr(other, side)[cut:])
        for side in ("open", "high", "low", "close")
    }

    def decisions(series):
        book = replay_book(series, load_strategy(name, preset, options), Instrument("plain"))
        query = "SELECT time_ms, model, target, position, equity FROM decisions"
        rows = play(book, fill=fill, kill_switches=False).execute(query).fetchall()
        return [
            [row for row in rows if (row[0] < bars.time_ms[cut]) == early]
            for early in (True, False)
        ]

    (before, after), (changed_before, changed_after) = map(
        decisions, (bars, replace(bars, **prices))
    )
    assert len({row[2] for row in before}) > 100
    assert changed_before == before
    assert changed_after != after


def test_the_trades_of_a_replay_are_pinned_so_that_tuning_cannot_change_them():
    book = replay_book(random_walk(3000, 7, HOUR_MS), "momentum", FUTURE, capital=Decimal(10**6))
    rows = play(book, max_drawdown=0.6, max_daily_loss=0.01).execute(
        "SELECT time_ms, quantity, price, fee FROM fills"
    )
    trades = [f"{row[0]} {[f'{Decimal(v).normalize():f}' for v in row[1:]]}" for row in rows]
    assert (len(trades), hashlib.sha256(str(trades).encode()).hexdigest()[:16]) == (
        1917,
        "4695c5d8d32c8216",
    )
