from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.futures.contracts import load_instrument
from adapters.futures.hours import within_hours
from adapters.times.hours import DAY_MS, MINUTE_MS
from tests.adapters.futures.moments import at, bars_of, day
from tests.venues.ibkr_market import ALL_PERIODS, hang_seng_is_open


@cache
def hours_of(name, periods=None):
    return load_instrument(name, periods).hours


@pytest.mark.parametrize(
    ("name", "moment", "is_open"),
    [
        ("IF", "2015-12-31 09:15", True),
        ("IF", "2016-01-04 09:15", False),
        ("IF", "2020-03-02 11:30", False),
        ("IF", "2020-01-31 10:00", False),  # the New Year holiday was extended
        ("HSI", "2019-12-24 11:59", True),
        ("HSI", "2019-12-24 13:00", False),
        ("HSI", "2019-12-24 18:00", False),
        ("HSI", "2019-06-15 02:00", False),
        ("HSI", "2019-06-22 02:00", True),
        ("HSI", "2027-05-31 18:00", False),
    ],
)
def test_hours_are_those_of_their_date(name, moment, is_open):
    hours = hours_of(name, ALL_PERIODS if name == "HSI" else None)

    assert hours.is_open(at(moment)) == is_open


def test_hours_agree_with_a_timetable_written_out_by_hand():
    moments = range(at("2027-03-15"), at("2027-04-02"), 5 * MINUTE_MS)
    hours = hours_of("MHI", ALL_PERIODS)

    assert list(map(hours.is_open, moments)) == list(map(hang_seng_is_open, moments))


@pytest.mark.parametrize(
    ("moment", "trading_day"),
    [
        ("2027-03-23 16:30", "2027-03-23"),
        ("2027-03-23 17:15", "2027-03-24"),
        ("2027-03-24 02:59", "2027-03-24"),
        ("2027-03-19 22:00", "2027-03-22"),
        ("2027-03-25 22:00", "2027-03-30"),
        ("2027-03-29 10:00", "2027-03-30"),
    ],
)
@pytest.mark.parametrize("periods", [None, ALL_PERIODS])
def test_nights_and_closed_days_count_towards_the_next_trading_day(moment, trading_day, periods):
    assert hours_of("HSI", periods).trading_day(at(moment)) == day(trading_day)


@pytest.mark.parametrize(
    ("periods", "moment", "next_open"),
    [
        (None, "2027-03-23 10:01", "2027-03-23 10:01"),
        (None, "2027-03-23 12:00", "2027-03-23 13:00"),
        (None, "2027-03-25 16:30", "2027-03-30 09:15"),
        (ALL_PERIODS, "2027-03-25 16:30", "2027-03-25 17:15"),
        (("night",), "2027-03-26 03:00", "2027-03-30 17:15"),
    ],
)
def test_the_next_open_is_that_of_a_chosen_period(periods, moment, next_open):
    assert hours_of("HSI", periods).next_open_ms(at(moment)) == at(next_open)


@pytest.mark.parametrize(
    ("opens", "interval_ms", "closes"),
    [
        ("2027-03-23 11:15", 60 * MINUTE_MS, "2027-03-23 12:00"),
        ("2027-03-23 09:00", 60 * MINUTE_MS, "2027-03-23 10:00"),
        ("2027-03-23 12:00", MINUTE_MS, "2027-03-23 12:01"),
        ("2027-03-23", DAY_MS, "2027-03-23 16:30"),
        ("2027-12-24", DAY_MS, "2027-12-24 12:30"),
        ("2027-03-26", DAY_MS, "2027-03-26 16:30"),
        ("2027-03-22", 7 * DAY_MS, "2027-03-25 16:30"),
    ],
)
def test_a_bar_closes_no_later_than_its_period_or_day(opens, interval_ms, closes):
    assert hours_of("HSI", ALL_PERIODS).bar_close_ms(at(opens), interval_ms) == at(closes)


def test_no_bar_falls_due_while_the_market_is_closed():
    hours, close_ms = hours_of("HSI"), at("2027-03-25 16:30")

    assert hours.bars_due(close_ms, at("2027-03-30 09:25"), 5 * MINUTE_MS) == 2
    assert hours.bars_due(close_ms, at("2027-03-30 16:29"), DAY_MS) == 0
    assert hours.bars_due(close_ms, at("2027-04-01 16:30"), DAY_MS) == 3
    assert hours.bars_due(close_ms, close_ms - DAY_MS, MINUTE_MS) == 0


def test_a_daily_bar_keeps_its_date_whatever_the_calendar_says():
    dates = ["1950-01-03", "2002-01-04", "2020-01-31", "2020-02-01", "2061-01-03"]

    days = hours_of("IF").trading_days(np.array([at(date) for date in dates]), DAY_MS)

    assert days.tolist() == [day(date) for date in dates]


def test_weekdays_are_traded_past_the_end_of_the_calendar():
    hours = hours_of("IF")

    assert day("2027-12-31") <= hours.last_known_day() < day("2060-01-01")
    assert hours.next_open_ms(at("2060-01-03")) == at("2060-01-05 09:30")


@given(st.lists(st.integers(at("2019-12-01"), at("2020-03-01")), max_size=30))
def test_trading_days_of_many_bars_are_those_of_each_and_never_go_back(moments):
    hours, moments = hours_of("HSI"), sorted(moments)

    days = hours.trading_days(np.array(moments, dtype=np.int64), MINUTE_MS).tolist()

    assert days == [hours.trading_day(moment) for moment in moments] == sorted(days)


def test_bars_outside_the_chosen_periods_are_dropped():
    clocks = ["09:00", "12:00", "13:00", "17:00"]
    bars = bars_of({f"2027-03-23 {clock}": 1 for clock in clocks}, 60 * MINUTE_MS)

    kept = within_hours(bars, hours_of("HSI", ("morning", "night")))

    assert kept.time_ms.tolist() == [at("2027-03-23 09:00"), at("2027-03-23 17:00")]
