"""Bar intervals as users write them: 30s, 5m, 1h, 1d, 1w."""

import re

from adapters.errors import InputError

_UNIT_MS = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000, "ms": 1}


def parse_interval(text: str) -> int:
    """Return the interval in milliseconds. "1M" is refused: venues read it as a month."""
    match = re.fullmatch(r"([1-9]\d{0,5}) ?(m|(?i:min|[wdhs]))", text.strip())
    if match is None:
        raise InputError(f"{text!r} is not a bar interval. Write it like 30s, 5m, 1h, 1d or 1w.")
    return int(match[1]) * _UNIT_MS[match[2][0].lower()]


def format_interval(interval_ms: int) -> str:
    unit = next(unit for unit, length_ms in _UNIT_MS.items() if interval_ms % length_ms == 0)
    return f"{interval_ms // _UNIT_MS[unit]}{unit}"
