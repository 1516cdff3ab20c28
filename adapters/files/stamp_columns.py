"""Which columns hold a row's date and its time of day."""

import re

from adapters.errors import InputError
from adapters.files.cells import is_clock, is_serial, is_stamp, is_written_date, plain_number
from adapters.files.dates import NO_DATE
from adapters.files.layout import Column, Roles, labels, with_role
from adapters.files.names import stamp_part


def stamp_parts(columns: list[Column]) -> Roles:
    named = {part: each for each in columns if (part := stamp_part(each.label))}
    parts = {part: each for part, each in named.items() if each.mostly(_is_stamp_part)}
    if "hour" not in parts:  # then a "minute" is a whole time of day, and a "min" is the low
        parts.pop("minute", None)
    return parts


def _is_stamp_part(cell: str) -> bool:
    return re.fullmatch(r"(\d\d?|(18|19|20|21)\d\d)(\.0)?|[^\W\d]{3,9}", cell) is not None


def date_roles(name: str, columns: list[Column], parts: Roles) -> Roles:
    has_stamps = any(each.mostly(is_stamp) for each in with_role(columns, "time", "end"))
    if has_stamps or not {"year", "month", "day"} <= parts.keys():
        return {"time": _time(name, columns)}
    return {"year": parts["year"], "month": parts["month"], "time": parts["day"]}


def clock_roles(time: Column, columns: list[Column], parts: Roles) -> Roles:
    if time.mostly(_has_time_of_day):
        return {}
    if clock := _clock(time, columns):
        return {"clock": clock}
    finer: Roles = {part: parts[part] for part in ("minute", "second") if part in parts}
    return {"clock": parts["hour"], **finer} if "hour" in parts else {}


def _has_time_of_day(cell: str) -> bool:
    return bool(re.search(r"[1-9]\d?:\d\d|:[1-5]\d|:0[1-9]|\d{9}", cell))


def _time(name: str, columns: list[Column]) -> Column:
    named = [column for column in with_role(columns, "time", "end") if not column.mostly(is_clock)]
    stamps = [column for column in named if column.mostly(is_stamp)]
    stamps = [each for each in stamps if not each.mostly(_is_numeric_clock)] or stamps
    stamps = [each for each in stamps if not each.mostly(_has_no_date)] or stamps
    if stamps:  # of a date and a full stamp, the stamp tells more rows apart
        most = max(len(set(column.sample)) for column in stamps)
        return next(column for column in stamps if len(set(column.sample)) >= 0.9 * most)
    texts = [each for each in columns if each.mostly(is_written_date)]
    unnamed = [each for each in columns[:3] if not each.meaning or each.position == 0]
    candidates = (
        *(column for column in named if column.mostly(is_serial)),
        *(column for column in texts if not column.mostly(is_clock)),
        *named,
        *(column for column in unnamed if column.mostly(is_stamp)),
    )
    if not candidates:
        raise InputError(
            f"{name}: none of {labels(columns)} holds dates. Name it with --columns time=NAME."
        )
    return candidates[0]


def _clock(time: Column, columns: list[Column]) -> Column | None:
    """Return the column of times of day that goes with a column of dates."""
    named = [each for each in with_role(columns, "time", "end") if each.sample]
    numeric = [each for each in named if each.mostly(_is_numeric_clock)]
    after = [each for each in columns if each.position == time.position + 1 and not each.names]
    padded = [each for each in after if _holds_bare_clocks(each, time)]
    written = [each for each in (*named, *columns) if each.mostly(is_clock)]
    undated = [each for each in named if each.mostly(_has_no_date)]
    return next(iter((*written, *undated, *numeric, *padded)), None)


def _has_no_date(cell: str) -> bool:
    return re.match(NO_DATE, cell) is not None


def _is_numeric_clock(cell: str) -> bool:
    """Accept 931, 93100, 93100000 and a fraction of a day, but no compact date."""
    number = plain_number(cell)
    return number is not None and (
        0 <= number <= 240_000 or 0 < number / 1000 == number // 1000 < 240_000
    )


def _holds_bare_clocks(column: Column, dates: Column) -> bool:
    """Without a header, 931 is a time of day only where the dates repeat."""
    repeat = len(set(dates.sample)) < 0.75 * len(dates.sample)
    pattern = (
        r"[0-2]?\d?[0-5]?\d(00)?|[0-2]?\d[0-5]\d[0-5]\d" if repeat else r"0\d{5}|[12]\d[0-5]\d00"
    )
    return bool(column.sample) and all(re.fullmatch(pattern, cell) for cell in column.sample)
