"""Dates, times of day and zones, as people and programs spell them."""

import re
import unicodedata
from datetime import date
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import polars as pl

from adapters.times.hours import DAY_MS, HOUR_MS, MINUTE_MS, day_number

ORDERS = ("dmy", "mdy", "ymd")
YEARS = range(1800, 2200)
# Splits a timestamp before its time of day. It suits both Python's engine and polars'.
DATE_AND_CLOCK = (
    r"^(\d+[./-][0-9A-Za-z]+[./-]\d+|\d\d?[A-Za-z]{3}\d+):(\d\d:\d\d.*)$"
    r"|^(.*?)[\sTD_,;-]*((?:[上下]午\s*)?\d{1,2}(?:[:：时時]\d{1,2}|-[AaPp][Mm]).*)$"
    r"|^(.{5,}\d)[\sT_-]+(\d{6}\D.*|\d{6}|\d{2}\.\d{2}\.\d{2})$"
    r"|^(\d{8}|\d{4}\D\d\d\D\d\d)[\sT_-]+(\d{4})$"
)
# What workbooks, pandas and R write before a bare time of day.
NO_DATE = r"^(1899-12-3[01]|1900-01-01|1970-01-01|0 days)[ T]"
# A time of day ahead of the year, as in "Tue Jan 3 09:30:00 EST 2023" and "09:30 2023-01-03".
EARLY_CLOCK = (
    r"^((?:[A-Za-z]\D*\d\d? )?)(\d\d?:\d\d(?::[\d.]+)?(?: [A-Za-z]+| [+-]\d{4})?),? "
    r"(\d{4}|\d+[./-]\d+[./-]\d+)$"
)

_MONTH_NAMES = (
    "january januar jänner", "february februar", "march märz maerz mrz", "april", "may mai",
    "june juni", "july juli", "august", "september", "october oktober", "november",
    "december dezember",
)  # fmt: skip
_MONTHS = {
    name[:length]: number
    for number, names in enumerate(_MONTH_NAMES, start=1)
    for name in names.split()
    for length in range(3, len(name) + 1)
}
_IDLE = re.compile(
    r"(星期|周|週)\w|[,/(][一二三四五六日]\)?$|(?<=\d)(st|nd|rd|th)\b"
    r"|\b(mon|tue|wed|thu|fri|sat|sun|die|mit|don|fre|sam|son)[a-z]*|\b(mo|di|mi|do|fr|sa|so|at)\b"
)
_CLOCK = re.compile(
    r"(?P<half>[上下]午)?\s*(?P<hour>\d{1,2}?)"
    r"(?:[:.时時]?(?P<minute>\d\d)(?:[:.分]?(?P<second>\d\d)(?:[.,:](?P<fraction>\d+))?)?[分秒]?"
    r"|(?=-[ap]m))(?![\d:.])(?:[\s-]*(?P<meridiem>[ap])\.?m\b\.?| uhr)?"
    r"\s*(?P<zone>[a-z+(-].*)?(?:,[一二三四五六日])?",
    re.IGNORECASE,
)
_OFFSET = re.compile(r"(?:utc|gmt)?\s*([+-])([01]?\d):?([0-5]\d)?(?:\s*[\[(a-z].*)?", re.IGNORECASE)
# Only abbreviations with one common meaning. CST, IST and BST have several.
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "hkt": 8, "sgt": 8, "jst": 9, "cet": 1, "mez": 1}
_ZONE_HOURS |= {"cest": 2, "mesz": 2, "est": -5, "edt": -4, "cdt": -5, "pst": -8, "pdt": -7}


class Clock(NamedTuple):
    time_ms: int  # since midnight
    offset_ms: int | None = None
    zone: str | None = None  # a name that is no fixed offset


def split_timestamp(text: str) -> tuple[str, str]:
    match = re.match(DATE_AND_CLOCK, re.sub(EARLY_CLOCK, r"\1\3 \2", text))
    if match is None:
        return text, ""
    day, clock = (group for group in match.groups() if group is not None)
    return day, clock


@lru_cache(maxsize=4096)
def read_date(text: str) -> dict[str, int]:
    """Return the day number under each order of day, month and year that gives a real date."""
    plain = _IDLE.sub(" ", unicodedata.normalize("NFKC", text[:64]).lower())
    parts = re.findall(r"[0-9]+|[a-zä]+|[^\s./,'年月日-]", plain)
    if len(parts) == 1 and len(parts[0]) in (6, 8) and parts[0].isdecimal():
        return _read_compact(parts[0])
    if len(parts) != 3:
        return {}
    days = {order: day for order in ORDERS if (day := _day(parts, order)) is not None}
    if len(parts[0]) == 4 or "年" in plain:
        days = {"ymd": days["ymd"]} if "ymd" in days else days
    elif not all(map(str.isdecimal, parts)):
        days = days if len(days) == 1 else {"dmy": days["dmy"]} if days else {}
    else:
        return days
    return dict.fromkeys(ORDERS, *days.values()) if days else {}


def _read_compact(digits: str) -> dict[str, int]:
    year_first = _day([digits[:-4], digits[-4:-2], digits[-2:]], "ymd")
    if year_first is not None and len(digits) == 8:
        return dict.fromkeys(ORDERS, year_first)
    days = {order: _day([digits[:2], digits[2:4], digits[4:]], order) for order in ("dmy", "mdy")}
    return {order: day for order, day in (days | {"ymd": year_first}).items() if day is not None}


def _day(parts: list[str], order: str) -> int | None:
    day, month, year = (parts[order.index(letter)] for letter in "dmy")
    if len(year) not in (2, 4) or len(day) > 2 or (month.isdecimal() and len(month) > 2):
        return None
    try:
        century = 0 if len(year) == 4 else 2000 if int(year) < 50 else 1900
        found = date(century + int(year), _MONTHS.get(month) or int(month), int(day))
    except ValueError:
        return None
    return day_number(found) if found.year in YEARS else None


def read_clock(text: str) -> Clock | None:
    match = _CLOCK.fullmatch(unicodedata.normalize("NFKC", text[:64]).strip())
    if match is None:
        return None
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if (half := (match["meridiem"] or match["half"] or "").lower()) and hour <= 12:
        hour = hour % 12 + (12 if half in ("p", "下午") else 0)
    if minute > 59 or second > 59 or (hour, minute, second) > (24, 0, 0):
        return None
    time_ms = (hour * 60 + minute) * MINUTE_MS + second * 1000
    time_ms += int((match["fraction"] or "").ljust(3, "0")[:3])
    return _with_zone(time_ms, match["zone"])


def offset_in(name: str) -> int | None:
    """Return the offset that a column's name, such as "Time (UTC+8)", states."""
    match = re.search(r"(?i)(?<![a-z])(utc|gmt)(?![a-z])(\s*[+-][\d:]+)?", name)
    return _with_zone(0, match[0]).offset_ms if match else None


def _with_zone(time_ms: int, zone: str | None) -> Clock:
    zone = zone and zone.strip("() ")
    if zone and zone.lower() in _ZONE_HOURS:
        return Clock(time_ms, _ZONE_HOURS[zone.lower()] * HOUR_MS)
    if offset := _OFFSET.fullmatch(zone or ""):
        minutes = int(offset[2]) * 60 + int(offset[3] or 0)
        return Clock(time_ms, int(f"{offset[1]}{minutes}") * MINUTE_MS)
    return Clock(time_ms, zone=zone or None)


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
    if zone == "UTC":
        return days * DAY_MS
    distinct = days.unique() * DAY_MS
    begins = to_utc(distinct, zone).fill_null(to_utc(distinct + HOUR_MS, zone))
    return (days * DAY_MS).replace_strict(distinct, begins)
