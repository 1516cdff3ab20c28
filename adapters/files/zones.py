"""Between UTC and a zone's clock. Both are columns of milliseconds from 1970."""

from zoneinfo import ZoneInfo

import polars as pl

from adapters.times.hours import DAY_MS, HOUR_MS


def is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
        pl.Series([0], dtype=pl.Datetime("ms")).dt.replace_time_zone(name)
    except (KeyError, ValueError, OSError, pl.exceptions.PolarsError):
        return False
    return True


def to_utc(wall: pl.Series, zone: str) -> pl.Series:
    """Return null for a time that the zone skips. The rows' order tells one that it repeats."""
    if zone == "UTC":
        return wall
    local = wall.cast(pl.Datetime("ms")).dt
    utc = local.replace_time_zone(zone, ambiguous="null", non_existent="null")
    if utc.null_count() > wall.null_count():
        known = wall.drop_nulls()
        earlier = wall.is_first_distinct() if known[0] <= known[-1] else wall.is_last_distinct()
        which = earlier.replace_strict({True: "earliest", False: "latest"})
        utc = local.replace_time_zone(zone, ambiguous=which, non_existent="null")
    return utc.dt.epoch("ms")


def to_wall(utc: pl.Series, zone: str) -> pl.Series:
    local = utc.cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(zone)
    return local.dt.replace_time_zone(None).dt.epoch("ms")


def midnights(days: pl.Series, zone: str) -> pl.Series:
    """Return when each day begins in the zone: at 01:00 where its clocks skip midnight."""
    distinct = days.unique() * DAY_MS
    begins = to_utc(distinct, zone).fill_null(to_utc(distinct + HOUR_MS, zone))
    return (days * DAY_MS).replace_strict(distinct, begins)
