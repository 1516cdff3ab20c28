from datetime import date

from adapters.bars import Bars
from adapters.times.hours import DAY_MS, day_number
from tests.venues.ibkr_market import hong_kong_ms as at  # Shanghai keeps the same time


def day(text):
    return day_number(date.fromisoformat(text))


def bars_of(prices, interval_ms=DAY_MS):
    """Make bars from stamps and either one price or an open, high, low and close."""
    rows = [
        (at(stamp), *(price if isinstance(price, tuple) else (price,) * 4), 1, 1, 0)
        for stamp, price in prices.items()
    ]
    return Bars.from_rows(interval_ms, rows)
