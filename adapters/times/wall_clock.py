"""The real time, and UTC milliseconds as dates. It imports little, so that `halt` may use it."""

import time
from datetime import UTC, date, datetime


def wall_ms() -> int:
    return time.time_ns() // 1_000_000


def utc_moment(time_ms: int) -> datetime:
    return datetime.fromtimestamp(time_ms / 1000, UTC)


def day_or_time(text: str) -> date:
    """Read ISO 8601. A datetime comes back only where the text has a time of day."""
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        return datetime.fromisoformat(text.strip().removesuffix(" UTC") + "Z" * ("UTC" in text))


def iso_time(time_ms: int) -> str:
    return f"{utc_moment(time_ms):%Y-%m-%dT%H:%M:%SZ}"
