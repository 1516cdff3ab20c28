"""UTC milliseconds as dates and text. The standard library alone, so that `halt` may use it."""

from datetime import UTC, datetime


def utc_moment(time_ms: int) -> datetime:
    return datetime.fromtimestamp(time_ms / 1000, UTC)


def iso_time(time_ms: int) -> str:
    return f"{utc_moment(time_ms):%Y-%m-%dT%H:%M:%SZ}"
