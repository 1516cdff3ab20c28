"""An exchange's trading days, as day numbers."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from adapters.errors import InputError
from adapters.times.hours import day_date

_FIRST_DATE, _LAST_DATE = "1980-01-01", "2049-12-31"
FRIDAY = 4


@dataclass(frozen=True)
class Calendar:
    """Outside the years that it knows, every weekday is a trading day."""

    zone: str
    holidays: frozenset[int]
    half_days: frozenset[int]
    last_known_day: int

    def trades_on(self, day: int) -> bool:
        return day_date(day).weekday() <= FRIDAY and day not in self.holidays

    def on_or_after(self, day: int) -> int:
        while not self.trades_on(day):
            day += 1
        return day

    def before(self, day: int, count: int = 1) -> int:
        """Return the trading day that lies `count` trading days before `day`."""
        while count:
            day -= 1
            count -= self.trades_on(day)
        return day


@cache
def load_calendar(code: str) -> Calendar:
    """Take the days, but not the hours, of one of exchange-calendars' stock exchanges."""
    import exchange_calendars

    if code not in exchange_calendars.get_calendar_names():
        raise InputError(f"exchange-calendars has no calendar {code!r}. Name one such as XHKG.")
    kind = type(exchange_calendars.get_calendar(code))
    first = max(_FIRST_DATE, str(kind.bound_min() or _FIRST_DATE)[:10])
    last = min(_LAST_DATE, str(kind.bound_max() or _LAST_DATE)[:10])
    exchange = kind(start=first, end=last)
    first_day, last_day = _day_numbers([first, last])
    closed = frozenset(range(first_day, last_day + 1)).difference(_day_numbers(exchange.sessions))
    return Calendar(
        str(exchange.tz), closed, frozenset(_day_numbers(exchange.early_closes)), last_day
    )


def _day_numbers(dates: Any) -> list[int]:
    return list(np.asarray(dates, dtype="datetime64[D]").astype(np.int64).tolist())
