"""Whole columns of stamps in one form: regular text, epochs, and numbers for times of day."""

import re

import polars as pl

from adapters.files.cells import MIN_EPOCH
from adapters.files.dates import (
    NO_DATE,
    ORDERS,
    read_clock,
)
from adapters.files.numbers import on_all_cores

_REGULAR = re.compile(
    r"(\d{4}(?P<iso>[-/.])\d\d?.\d\d?|\d\d?(?P<mark>[-/.])\d\d?.\d{4})"
    r"((?P<t>[ T])\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>\.(\d{3}){1,3})?)?)?"
    r"(?P<zone>Z| UTC|[+-]\d\d:?\d\d|)"
)
SHORT_STAMP = "%y%m%d%H%M"


def as_stamps(
    wall: pl.Series, offset: pl.Series | int | None = None, *, epoch: bool = False
) -> pl.DataFrame:
    offsets = offset if isinstance(offset, pl.Series) else pl.lit(offset)
    return wall.to_frame("wall").with_columns(offset=offsets.cast(pl.Int32), epoch=pl.lit(epoch))


def parse(text: pl.Series, form: str) -> pl.Series:
    moment = pl.first().str.to_datetime(form, time_unit="ms", strict=False, cache=False)
    return on_all_cores(text, moment.dt.epoch("ms"))


def in_one_format(text: pl.Series, date_order: str | None) -> pl.DataFrame | None:
    """Read, several times faster than by splitting, a column spelled throughout like its first."""
    match = _REGULAR.fullmatch(text.head(100).drop_nulls().first() or "")  # type: ignore[arg-type]
    if match is None or (clock := read_clock(f"00:00{match['zone']}")) is None or clock.zone:
        return None
    mark = match["iso"] or match["mark"]
    days = {"ymd": ("%Y", "%m", "%d"), "dmy": ("%d", "%m", "%Y"), "mdy": ("%m", "%d", "%Y")}
    orders = ["ymd"] if match["iso"] else [o for o in ORDERS[:2] if date_order in (None, o)]
    fraction = f"%.{len(match['fraction']) - 1}f" if match["fraction"] else ""
    time = f"{match['t']}%H:%M{':%S' if match['seconds'] else ''}{fraction}" if match["t"] else ""
    forms = [mark.join(days[order]) + time + match["zone"] for order in orders]
    sample = text.gather_every(len(text) // 1000 + 1)
    forms = [form for form in forms if parse(sample, form).count() == sample.count()]
    if len(forms) != 1:
        return None
    wall = parse(text, forms[0])
    return as_stamps(wall, clock.offset_ms) if wall.count() == text.count() else None


def read_as_short_stamps(numbers: pl.Series) -> bool:
    """Say whether all are like 2401310915, and are not whole minutes as epochs."""
    some = numbers.head(1000).drop_nulls()
    return (some % 60 != 0).any() and not parse(some.cast(pl.String), SHORT_STAMP).has_nulls()


def are_midnights(numbers: pl.Series) -> bool:
    """Daily epochs from around 1970 are as short as compact dates."""
    return numbers.count() > 2 and (numbers % 86_400 == 0).all()


def from_epochs(numbers: pl.Series, typical: float) -> pl.DataFrame:
    # Each row has its own unit, since vendors change it within one history. A small number is a
    # date near 1970 only in a history that begins before this century.
    number, size = pl.first(), pl.first().abs()
    time_ms = (
        pl.when(size >= 1e16).then(number // 1_000_000)
        .when(size >= 1e13).then(number // 1000)
        .when((size >= 1e10) | pl.lit(1e10 <= typical < 1e12)).then(number)
        .when((size >= MIN_EPOCH) | pl.lit(typical < 1e9)).then((number * 1000.0).round())
    )  # fmt: skip
    return as_stamps(on_all_cores(numbers, time_ms.cast(pl.Int64, strict=False)), 0, epoch=True)


def clock_texts(clock: pl.Series) -> pl.Series:
    """Return times of day as text, from text, 931, 93100, 93100000 or a fraction of a day."""
    if clock.dtype == pl.Duration:
        clock = (clock.dt.total_nanoseconds()).cast(pl.Time, strict=False)
    text = clock.cast(pl.String).str.strip_chars().str.replace(NO_DATE, "")
    numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    if numbers.count() * 2 <= text.count():
        return text
    if (numbers < 1).all():
        seconds = (numbers * 86_400).round().cast(pl.Int64, strict=False)
        return (seconds * 10**9).cast(pl.Time, strict=False).cast(pl.String)
    if (numbers % 1 != 0).any():  # 9.30, or 93000.5
        return text
    digits = text.filter(numbers.is_not_null()).str.replace(r"\.0*$", "").str.len_chars().max()
    width = next((width for width in (2, 4, 6) if digits <= width), 9)  # type: ignore[operator]
    padded = text.str.replace(r"\.0*$", "").str.zfill(width).str.pad_end(6, "0")
    return padded.str.replace(r"^(\d\d)(\d\d)(\d\d)(\d{3})?$", "$1:$2:$3.${4}0")
