"""Counts, cells and lists as a message shows them."""

from decimal import Decimal


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def plain_number(number: float) -> str:
    """Return a quantity as an order gives it, with no exponent and no noise in its last digits."""
    return f"{Decimal(f'{number:.14g}') + 0:f}"


def quoted(text: object) -> str:
    """Return a cell as a message may show it: short, and with control characters escaped."""
    text = str(text).strip()
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def listed(texts: list[str]) -> str:
    shown = ", ".join(map(quoted, texts[:6]))
    return shown if len(texts) <= 6 else f"{shown} and {len(texts) - 6:,} more"


def storable(text: str) -> str:
    """Replace what UTF-8 cannot hold, such as the stray bytes of a file's name."""
    return text.encode(errors="replace").decode()
