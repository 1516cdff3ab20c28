from dataclasses import replace

import numpy as np
import pytest

from adapters.errors import InputError
from adapters.futures.contracts import load_instrument
from adapters.futures.limits import locked_sides
from adapters.futures.rolls import splice
from adapters.times.hours import MINUTE_MS
from tests.adapters.futures.moments import at, bars_of

MARCH = {"2020-03-17": 100, "2020-03-18": 102, "2020-03-19": (103, 109, 101, 104), "2020-03-20": 99}
APRIL = {"2020-03-17": 110, "2020-03-18": 120, "2020-03-19": 121, "2020-03-20": 122}


def spliced(**contracts):
    bars = {symbol: bars_of(prices) for symbol, prices in contracts.items()}
    return splice(bars, load_instrument("IF"))


def without(prices, date):
    return {stamp: price for stamp, price in prices.items() if stamp != date}


def test_a_spliced_series_has_real_prices_and_the_ratio_of_the_closes_before_the_roll():
    bars, old_opens = spliced(IF2003=MARCH, IF2004=APRIL, IH2003=APRIL)

    assert bars.close.tolist() == [100, 102, 121, 122]
    assert bars.roll_ratio.tolist() == [1, 1, 102 / 120, 1]
    assert old_opens == {at("2020-03-19"): 103}


def test_one_contract_gives_the_days_on_which_it_is_held():
    bars, old_opens = spliced(IF2003={"2020-02-03": 90} | MARCH)

    assert (bars.close.tolist(), old_opens) == ([100, 102], {})


@pytest.mark.parametrize(
    ("contracts", "message"),
    [
        ({"IF2003": MARCH, "IF2006": APRIL}, "2020-03-19 for IF2004"),
        ({"IF2003": without(MARCH, "2020-03-18"), "IF2004": APRIL}, "2020-03-18 for IF2003"),
        ({"IF2003": without(MARCH, "2020-03-19"), "IF2004": APRIL}, "IF2003, when it is rolled"),
        ({"IF2003": MARCH, "IF2004": without(APRIL, "2020-03-18")}, "IF2004, needed to measure"),
        ({"IF2009": MARCH}, "2020-03-17 for IF2003"),
        ({"IH2003": MARCH}, "None of the contracts"),
    ],
)
def test_a_missing_contract_is_named_with_its_day(contracts, message):
    with pytest.raises(InputError, match=message):
        spliced(**contracts)


def test_an_intraday_roll_comes_with_the_night_and_uses_no_later_price():
    old = {"2027-03-24 16:28": 100, "2027-03-24 17:16": 101}
    new = {"2027-03-24 16:27": 200, "2027-03-24 16:29": 300, "2027-03-24 17:15": 301}
    contracts = {"MHI2703": bars_of(old, MINUTE_MS), "MHI2704": bars_of(new, MINUTE_MS)}

    bars, old_opens = splice(contracts, load_instrument("MHI"))

    assert bars.roll_ratio.tolist() == [1, 0.5]
    assert old_opens == {at("2027-03-24 17:15"): 101}


@pytest.mark.parametrize(
    ("today", "side"),
    [
        (4400, 1),
        (3600, -1),
        (4345, 1),  # a settlement near the low puts the limit here
        (4200, 0),
        ((3600, 3700, 3600, 3600), 0),
    ],
)
def test_a_bar_is_locked_when_its_one_price_is_a_limit(today, side):
    bars = bars_of({"2020-03-02": (4000, 4020, 3950, 4000), "2020-03-03": today})

    assert locked_sides(bars, load_instrument("IF")).tolist() == [0, side]
    assert locked_sides(bars, load_instrument("HSI")).tolist() == [0, 0]


def test_intraday_limits_count_from_the_last_hour_of_the_day_before():
    prices = {"2020-03-02 10:00": 3700, "2020-03-02 14:30": 4000}
    prices |= {"2020-03-03 09:30": 4100, "2020-03-03 09:31": 4400, "2020-03-03 09:32": 4400}

    sides = locked_sides(bars_of(prices, MINUTE_MS), load_instrument("IF"))

    assert sides.tolist() == [0, 0, 0, 1, 1]


def test_a_roll_gap_is_not_a_locked_limit():
    bars = bars_of({"2020-03-18": 4000, "2020-03-19": 4400})
    rolled = replace(bars, roll_ratio=np.array([1, 4000 / 4390]))

    assert locked_sides(rolled, load_instrument("IF")).tolist() == [0, 0]
