"""What single cells look like. This finds the table in a file; it reads no values."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from adapters.files.dates import read_clock, read_date, split_stamp

SERIAL_DAYS = (10_000, 80_000)  # spreadsheet dates from 1927 to 2119
MIN_EPOCH = 1e8
_NUMBER = re.compile(
    r"[^\w#(]{0,2}(HK\$|US\$)?\d[\d.,' ’]*(e[+-]?\d+)? ?[kmb万亿%€]?", re.IGNORECASE
)
_PLAIN = re.compile(r"-?\d+([.,]\d+)?(e[+-]?\d+)?", re.IGNORECASE)


class Row(NamedTuple):
    line: int  # from 1
    cells: list[str]


def plain_number(cell: str) -> float | None:
    return float(cell.replace(",", ".")) if _PLAIN.fullmatch(cell) else None


@lru_cache(maxsize=4096)
def is_stamp(cell: str) -> bool:
    """Return whether it is a date, a date and time or an epoch, whatever its column's name."""
    if (number := plain_number(cell)) is not None:
        return abs(number) >= MIN_EPOCH or (len(cell) >= 8 and bool(read_date(f"{number:.0f}")))
    return len(cell) < 80 and bool(read_date(split_stamp(cell)[0]))


def is_written_date(cell: str) -> bool:
    return plain_number(cell) is None and is_stamp(cell)


def is_serial(cell: str) -> bool:
    return SERIAL_DAYS[0] < (plain_number(cell) or 0) < SERIAL_DAYS[1]


def is_clock(cell: str) -> bool:
    day, clock = split_stamp(cell[:80])
    # A workbook's bare time of day comes with the date at which its days start to count.
    return day in ("", "1899-12-30", "1899-12-31") and read_clock(clock) is not None


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(unicodedata.normalize("NFKC", cell[:80])) is not None


def holds_value(cell: str) -> bool:
    return is_number(cell) or is_stamp(cell)


def is_data(cells: list[str]) -> bool:
    """Return whether a row has a number, beside another number or a stamp."""
    if list(filter(None, cells))[:4] == ["0", "1", "2", "3"]:  # pandas' names for unnamed columns
        return False
    values = (cell for cell in cells if holds_value(cell))
    return any(map(is_number, cells)) and bool(next(values, "") and next(values, ""))
