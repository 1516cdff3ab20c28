"""A day or a time as a user gives it, and the bars that it picks."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from adapters.times.hours import day_number

Times = NDArray[np.int64]


def moment_ms(moment: datetime, zone: str) -> int:
    """A time with no offset is read in the zone."""
    return round(moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone)).timestamp() * 1000)


def rows_before(when: date, time_ms: Times, days: Times, zone: str) -> int:
    """Count the bars that opened before that time, or before that trading day."""
    if isinstance(when, datetime):
        return int(time_ms.searchsorted(moment_ms(when, zone)))
    return int(days.searchsorted(day_number(when)))


def rows_through(when: date, time_ms: Times, days: Times, zone: str) -> int:
    """Count the bars that had opened by that time, or by the end of that trading day."""
    if isinstance(when, datetime):
        return int(time_ms.searchsorted(moment_ms(when, zone), side="right"))
    return int(days.searchsorted(day_number(when), side="right"))
