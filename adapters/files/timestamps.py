"""Columns of dates and times, read into `wall`, `offset` and `epoch`.

`wall` is the timestamp as labelled, in milliseconds as if it were UTC; it is null where unreadable.
`offset` is null where the file states none.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median_low

import polars as pl

from adapters.errors import InputError
from adapters.files.dates import (
    DATE_AND_CLOCK,
    EARLY_CLOCK,
    NO_DATE,
    ORDERS,
    Clock,
    is_zone,
    read_clock,
    read_date,
    to_utc,
    to_wall,
)
from adapters.files.numbers import on_all_cores
from adapters.files.options import ReadOptions
from adapters.files.tables import HEAD_ROWS, MIN_EPOCH, SERIAL_DAYS
from adapters.support.wording import quoted
from adapters.times.hours import DAY_MS, MINUTE_MS

_COMPACT_FORMATS = {10: "%Y%m%d%H%M", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%3f"}
_MOST_OFFSETS = 6
_SERIAL_OF_1970 = 25_569
# .NET counts 100 ns from the year 1. As nanoseconds, these would be odd moments around 1990.
_TICKS_OF_1970 = 621_355_968 * 10**9
_TICKS_RANGE = range(_TICKS_OF_1970, 65 * 10**16)
_ROUNDED = r"^\d[.,]\d{1,5}E\+\d\d$"
_RANGE_MS = (-62_091 * DAY_MS, 84_006 * DAY_MS)  # the years 1800 to 2199
_REGULAR = re.compile(
    r"(\d{4}(?P<iso>[-/.])\d\d?.\d\d?|\d\d?(?P<mark>[-/.])\d\d?.\d{4})"
    r"((?P<t>[ T])\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>\.(\d{3}){1,3})?)?)?"
    r"(?P<zone>Z| UTC|[+-]\d\d:?\d\d|)"
)


@dataclass(frozen=True)
class TimestampReader:
    options: ReadOptions
    place: Callable[[int], str]  # of a row, for a message

    def read(self, time: pl.Series, clock: pl.Series | None) -> pl.DataFrame:
        rows, wall = self._read(time), pl.col("wall")
        if clock is not None:
            rows = self._at(rows["wall"] // DAY_MS, _clock_texts(clock), blank_is_midnight=False)
        if rows["wall"].is_between(*_RANGE_MS).all():
            return rows
        return rows.with_columns(pl.when(wall.is_between(*_RANGE_MS)).then(wall))

    def _read(self, time: pl.Series) -> pl.DataFrame:
        if isinstance(time.dtype, pl.Datetime) and time.dtype.time_zone:
            utc = time.dt.epoch("ms")
            wall = utc if time.dtype.time_zone == "UTC" else to_wall(utc, time.dtype.time_zone)
            return _as_rows(wall, wall - utc)
        if time.dtype in (pl.Datetime, pl.Date):
            return _as_rows(time.dt.epoch("ms"))
        if time.dtype.is_numeric():
            return self._from_numbers(time)
        text = time.cast(pl.String)
        if (common := _in_one_format(text, self.options.date_order)) is not None:
            return common
        text = text.str.strip_chars(" \t'\"=\u00a0")
        numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if numbers.count() * 2 > (text != "").sum() and not text.str.contains(r"^0\d{5}$").any():
            self._check_unrounded(text)
            whole = text.cast(pl.Int64, strict=False)
            return self._from_numbers(whole if whole.count() == numbers.count() else numbers)
        return self._from_text(text)

    def _check_unrounded(self, text: pl.Series) -> None:
        rounded = text.str.contains(_ROUNDED).arg_true()
        if len(rounded) * 2 > text.count():
            raise InputError(
                f"{self.place(rounded[0])}: a spreadsheet has rounded the timestamps, as in "
                f"{quoted(text[rounded[0]])}. Use the original file, or save them as plain numbers."
            )

    def _check_serials(self, days: pl.Series) -> None:
        """R counts days from 1970. As serials, they give a market that opens on Sundays."""
        sundays = ((days < _SERIAL_OF_1970) & (days % 7 == 1)).arg_true()
        if len(sundays) * 10 > len(days):
            raise InputError(
                f"{self.place(sundays[0])}: as a spreadsheet's date, {days[sundays[0]]} is a "
                "Sunday before 1970, so these count from another day. Save them like 2024-01-31."
            )

    def _from_numbers(self, numbers: pl.Series) -> pl.DataFrame:
        whole = numbers.cast(pl.Int64, strict=False)
        typical = median_low(whole.drop_nulls().head(1001).abs().to_list() or [0])
        digits = str(typical)
        if SERIAL_DAYS[0] < typical < SERIAL_DAYS[1] and self.options.date_order is None:
            self._check_serials(whole)
            days = pl.select(pl.when(whole.is_between(*SERIAL_DAYS)).then(numbers * 1.0))[:, 0]
            return _as_rows(((days - _SERIAL_OF_1970) * 86_400).round().cast(pl.Int64) * 1000)
        # Daily epochs from around 1970 are as short as compact dates.
        if typical < MIN_EPOCH and not (whole.count() > 2 and (whole % 86_400 == 0).all()):
            return self._from_text(whole.cast(pl.String).str.zfill(8 if typical > 1e6 else 6))
        if len(digits) in _COMPACT_FORMATS and digits[:3] in ("199", "200", "201", "202", "203"):
            whole = whole * 100 if len(digits) == 10 else whole
            return _as_rows(_parse(whole, _COMPACT_FORMATS[len(digits)]))
        some = whole.head(1000).drop_nulls()
        if len(digits) == 10 and (some % 60).sum() and not _parse(some, "%y%m%d%H%M").has_nulls():
            raise InputError(
                f"{self.place(whole.index_of(some[0]) or 0)}: {some[0]} could be an epoch or a "
                "date and time. Save the timestamps like 2024-01-31 09:15."
            )
        if typical in _TICKS_RANGE and (whole % (MINUTE_MS * 10**6) != 0).any():
            return _as_rows((whole - _TICKS_OF_1970) // 10_000)
        return _from_epochs(numbers, typical)

    def _from_text(self, text: pl.Series) -> pl.DataFrame:
        if text.head(HEAD_ROWS).str.contains(EARLY_CLOCK).any():
            text = on_all_cores(text, pl.first().str.replace(EARLY_CLOCK, "${1}${3} ${2}"))
        # Dates and times of day repeat, so each distinct spelling is read once.
        parts = pl.first().str.replace(DATE_AND_CLOCK, "${1}${3}${5}${7}\n${2}${4}${6}${8}")
        dates, clocks = on_all_cores(text, parts.str.splitn("\n", 2)).struct.unnest()
        return self._at(self._days(dates), clocks, blank_is_midnight=True)

    def _days(self, dates: pl.Series) -> pl.Series:
        spellings = dates.drop_nulls().unique(maintain_order=True).to_list()
        readings = {text: found for text in spellings if (found := read_date(text))}
        order = self.options.date_order or self._order(readings, dates)
        return _look_up(dates, {text: found.get(order) for text, found in readings.items()})

    def _order(self, readings: dict[str, dict[str, int]], dates: pl.Series) -> str:
        days = {
            order: [each[order] for each in readings.values() if order in each] for order in ORDERS
        }
        most = max(map(len, days.values()))
        orders = [order for order in ORDERS if len(days[order]) == most]
        in_sequence = [o for o in orders if sorted(days[o]) in (days[o], days[o][::-1])]
        if "ymd" in orders and in_sequence and most > 2:
            # With day and year swapped, dates leap back by decades when a month ends.
            orders = in_sequence if "ymd" in in_sequence else [o for o in orders if o != "ymd"]
        for text, found in readings.items():
            if len({found.get(order) for order in orders}) > 1:
                raise InputError(
                    f"{self.place(dates.index_of(text) or 0)}: the order of day and month in "
                    f"{quoted(text)} is ambiguous. State it with "
                    f"{' or '.join(f'--date-order {order}' for order in orders)}."
                )
        return orders[0]

    def _at(self, days: pl.Series, clocks: pl.Series, *, blank_is_midnight: bool) -> pl.DataFrame:
        clocks = clocks.fill_null("")
        found = {text: clock for text in clocks.unique() if (clock := read_clock(text))}
        if blank_is_midnight or not found:
            found[""] = Clock(0)
        wall = days * DAY_MS + _look_up(clocks, {t: clock.time_ms for t, clock in found.items()})
        offset = _look_up(clocks, {text: clock.offset_ms for text, clock in found.items()})
        if len({clock.offset_ms for clock in found.values()}) > _MOST_OFFSETS:
            row = offset.is_not_null().arg_true()[0]
            raise InputError(
                f"{self.place(row)}: {quoted(clocks[row])} and the times after it look like spans, "
                "since no zone has so many offsets. Keep only the start of each."
            )
        for zone in {clock.zone for clock in found.values() if clock.zone}:
            rows = clocks.is_in([text for text, clock in found.items() if clock.zone == zone])
            if is_zone(zone):
                offset = (wall - to_utc(wall, zone)).zip_with(rows, offset)
            elif not self.options.zone and (rows := rows & wall.is_not_null()).any():
                raise InputError(
                    f"{self.place(rows.arg_true()[0])}: {quoted(zone)} does not name one time "
                    "zone. State it, as in --zone Asia/Shanghai."
                )
        return _as_rows(wall, offset)


def _look_up(texts: pl.Series, values: dict[str, int | None]) -> pl.Series:
    old = pl.Series(list(values), dtype=pl.String)
    new = pl.Series(list(values.values()), dtype=pl.Int64)
    return texts.replace_strict(old, new, default=None, return_dtype=pl.Int64)


def _as_rows(
    wall: pl.Series, offset: pl.Series | int | None = None, *, epoch: bool = False
) -> pl.DataFrame:
    offsets = offset if isinstance(offset, pl.Series) else pl.lit(offset)
    return wall.to_frame("wall").with_columns(offset=offsets.cast(pl.Int32), epoch=pl.lit(epoch))


def _parse(text: pl.Series, form: str) -> pl.Series:
    moment = pl.first().str.to_datetime(form, time_unit="ms", strict=False, cache=False)
    return on_all_cores(text.cast(pl.String), moment.dt.epoch("ms"))


def _in_one_format(text: pl.Series, date_order: str | None) -> pl.DataFrame | None:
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
    forms = [form for form in forms if _parse(sample, form).count() == sample.count()]
    if len(forms) != 1:
        return None
    wall = _parse(text, forms[0])
    return _as_rows(wall, clock.offset_ms) if wall.count() == text.count() else None


def _from_epochs(numbers: pl.Series, typical: float) -> pl.DataFrame:
    # Each row has its own unit, since vendors change it within one history. A small number is a
    # date near 1970 only in a history that begins before this century.
    number, size = pl.first(), pl.first().abs()
    time_ms = (
        pl.when(size >= 1e16).then(number // 1_000_000)
        .when(size >= 1e13).then(number // 1000)
        .when((size >= 1e10) | pl.lit(1e10 <= typical < 1e12)).then(number)
        .when((size >= MIN_EPOCH) | pl.lit(typical < 1e9)).then((number * 1000.0).round())
    )  # fmt: skip
    return _as_rows(on_all_cores(numbers, time_ms.cast(pl.Int64, strict=False)), 0, epoch=True)


def _clock_texts(clock: pl.Series) -> pl.Series:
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
