import math
from dataclasses import replace
from decimal import Decimal

import pytest

from adapters.times.hours import HOUR_MS
from service.errors import UserError
from tests.service.scripted import Targets
from tests.service.support import FREE, candles, column, numbers, play, replay_book

POSITIONS = "SELECT position FROM decisions"
EQUITY = "SELECT equity FROM decisions"
SWITCHES_ON = "SELECT subject FROM events WHERE kind = 'switch-on'"
DRAWDOWN_ONLY = {"max_drawdown": 0.1, "max_daily_loss": 1}


@pytest.mark.parametrize(
    ("target", "bar", "exit_price"),
    [
        (1, (100, 100, 85, 100), 90),  # a dip that the close hides
        (-1, (100, 115, 100, 100), 110),
        (1, (80, 100, 80, 100), 80),  # a gap past the trigger
        (1, (100, 500, 85, 100), 90),  # a false high is no peak to sell from
    ],
)
def test_the_drawdown_switch_fills_where_it_fires_and_stays_flat(target, bar, exit_price):
    book = replay_book(candles([100, 100, bar, 150, 50]), Targets(target))
    journal = play(book, **DRAWDOWN_ONLY)
    assert numbers(journal, "SELECT price FROM fills") == [100, exit_price]
    assert numbers(journal, POSITIONS)[2:] == [0, 0, 0]
    assert column(journal, SWITCHES_ON) == ["drawdown"]
    assert column(journal, "SELECT limits FROM decisions")[-1] == "drawdown"


def test_a_fall_just_short_of_the_limit_does_not_halt():
    journal = play(replay_book(candles([100, 100, (100, 100, 90.01, 95)])), **DRAWDOWN_ONLY)
    assert column(journal, SWITCHES_ON) == []


def test_drawdown_counts_from_the_peak_and_not_from_the_start():
    journal = play(
        replay_book(candles([100, 100, 150, 140, (140, 140, 120, 120)])), **DRAWDOWN_ONLY
    )
    assert numbers(journal, EQUITY)[-1] == 135_000


def test_the_daily_loss_switch_sits_out_the_day_and_trades_on_the_next():
    day = [100, 100, (100, 100, 94, 96), *[96] * 21]
    journal = play(replay_book(candles([*day, 96, 96], HOUR_MS)))
    assert numbers(journal, "SELECT price FROM fills") == [100, 95, 96]
    assert numbers(journal, POSITIONS)[2:24] == [0] * 22
    assert column(journal, "SELECT kind FROM events") == ["switch-on", "switch-off"]


def test_a_ruined_account_is_not_halted_anew_on_each_later_day():
    journal = play(replay_book(candles([100, 100, *[1000] * 5]), Targets(-1)))
    assert column(journal, SWITCHES_ON) == ["drawdown", "daily-loss"]
    assert numbers(journal, POSITIONS)[2:] == [0] * 5


def test_an_opening_gap_counts_towards_the_days_loss():
    journal = play(replay_book(candles([100, 100, (97, 97, 94, 97)])))
    assert numbers(journal, "SELECT price FROM fills") == [100, 95]


def test_without_kill_switches_a_crash_is_ridden_out():
    journal = play(replay_book(candles([100, 100, 40, 100])), kill_switches=False)
    assert numbers(journal, EQUITY) == [100_000, 100_000, 40_000, 100_000]


@pytest.mark.parametrize("fault", [math.nan, math.inf, 1.5])
def test_a_senseless_model_output_takes_no_new_risk_and_clears_by_itself(fault):
    journal = play(replay_book(candles([100] * 3), Targets(0.5, fault, 1)), fill="close")
    assert column(journal, "SELECT target FROM decisions") == [0.5, None, 1]
    assert numbers(journal, POSITIONS) == [500, 500, 1000]
    assert column(journal, SWITCHES_ON) == ["model-output"]


def test_a_short_that_drifts_a_tenth_past_the_cap_is_trimmed_whatever_the_band():
    book = replay_book(candles([100, 100, 104, 106]), Targets(-1), band=Decimal("0.5"))
    journal = play(book)
    assert column(journal, "SELECT reason FROM orders") == ["target", "trim"]
    assert numbers(journal, POSITIONS)[2:] == pytest.approx([-1000, -94_000 / 106])


def two_books(first, second):
    return (
        replay_book(candles(first), name="first"),
        replay_book(candles(second), instrument=replace(FREE, name="other"), name="second"),
    )


def test_one_books_halt_leaves_the_other_trading():
    books = two_books([100, 100, (100, 100, 80, 80), 80], [50, 50, 51, 52])
    journal = play(*books, **DRAWDOWN_ONLY)
    assert numbers(journal, f"{POSITIONS} WHERE market = 1") == [0, 1000, 0, 0]
    assert numbers(journal, f"{POSITIONS} WHERE market = 2") == [0, 2000, 2000, 2000]


def test_the_accounts_drawdown_flattens_a_book_that_is_within_its_own_limit():
    books = two_books([100, 100, 85, 85], [50, 50, 47, 47])
    journal = play(*books, **DRAWDOWN_ONLY)
    assert column(journal, "SELECT book FROM events WHERE kind = 'switch-on'") == [1, None]
    assert numbers(journal, f"{POSITIONS} WHERE market = 2") == [0, 2000, 0, 0]


def test_two_books_on_one_instrument_are_refused():
    bars = candles([100, 100])
    with pytest.raises(UserError, match="both trade free"):
        play(replay_book(bars, name="first"), replay_book(bars, name="second"))


def test_books_in_two_currencies_are_refused():
    bars, yuan = candles([100, 100]), replace(FREE, name="other", currency="CNY")
    with pytest.raises(UserError, match="cannot be added"):
        play(replay_book(bars, name="first"), replay_book(bars, instrument=yuan, name="second"))
