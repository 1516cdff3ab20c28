"""Trading hours and trading days. Times are UTC milliseconds; days count from 1970-01-01."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Protocol
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS
WEEK_MS = 7 * DAY_MS
FIRST_MONDAY = 4  # the day from which weeks count
_EPOCH = date(1970, 1, 1)


def day_number(day: date) -> int:
    return (day - _EPOCH).days


def day_date(number: int) -> date:
    return _EPOCH + timedelta(days=number)


class Hours(Protocol):
    @property
    def zone(self) -> str:
        """The IANA name of the zone in which the market labels its bars."""

    def trading_day(self, time_ms: int) -> int:
        """Return the trading day that a moment counts towards."""

    def trading_days(self, open_ms: NDArray[np.int64], interval_ms: int) -> NDArray[np.int64]:
        """Return each bar's trading day. A daily bar's is its date, whatever the calendar says."""

    def is_open(self, time_ms: int) -> bool: ...

    def next_open_ms(self, time_ms: int) -> int:
        """Return the first moment, from `time_ms` on, at which the market is open."""

    def bar_close_ms(self, open_ms: int, interval_ms: int) -> int:
        """Return when a bar is final: after its interval, or when its period or day ends."""

    def bars_due(self, after_ms: int, until_ms: int, interval_ms: int) -> float:
        """Return how many bars' worth of trading lies between two moments."""

    def last_known_day(self) -> int | None:
        """Return the day on which the calendar runs out, if it does."""


@dataclass(frozen=True)
class AlwaysOpen:
    """A market with no known closing hours. Its trading day is the date in its zone."""

    zone: str = "UTC"

    def trading_day(self, time_ms: int) -> int:
        if self.zone == "UTC":
            return time_ms // DAY_MS
        return int(self.trading_days(np.array([time_ms]), DAY_MS)[0])

    def trading_days(self, open_ms: NDArray[np.int64], interval_ms: int) -> NDArray[np.int64]:
        days = open_ms // DAY_MS
        if self.zone == "UTC":
            return days
        days, zone = np.unique(np.unique(days)[:, None] + (-1, 0, 1)), ZoneInfo(self.zone)
        midnights = [datetime.combine(day_date(day), time(), zone) for day in days.tolist()]
        begins_ms = [int(midnight.timestamp()) * 1000 for midnight in midnights]
        return days[np.searchsorted(begins_ms, open_ms, side="right") - 1]

    def is_open(self, time_ms: int) -> bool:
        return True

    def next_open_ms(self, time_ms: int) -> int:
        return time_ms

    def bar_close_ms(self, open_ms: int, interval_ms: int) -> int:
        return open_ms + interval_ms

    def bars_due(self, after_ms: int, until_ms: int, interval_ms: int) -> float:
        return max(0, until_ms - after_ms) / interval_ms

    def last_known_day(self) -> None:
        return None
