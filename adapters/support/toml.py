"""TOML from a user, within limits that keep its reading quick and its values printable."""

import re
import tomllib
from collections.abc import Callable
from decimal import Decimal
from typing import Any

MAX_TEXT_LENGTH = 10_000
_MAX_DEPTH = 16
_MAX_KEY_LENGTH = 200
_MAX_DIGITS = 40
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
# tomllib's time and memory grow with the square of a dotted key's parts.
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{_MAX_DEPTH}}}")


class LimitError(ValueError):
    """The text may be valid, but it holds something that no setting could be."""


def parse_toml(text: str, parse_float: Callable[[str], Any] = float) -> dict[str, Any]:
    """Raise TOMLDecodeError or LimitError, which are both ValueErrors."""
    if deep := _DEEP_KEY.search(text):
        line = text.count("\n", 0, deep.start()) + 1
        raise LimitError(f"line {line} has a key of more than {_MAX_DEPTH} parts")
    try:
        tables = tomllib.loads(text, parse_float=parse_float)
    except tomllib.TOMLDecodeError:
        raise
    except RecursionError:
        raise LimitError(f"a value is nested more than {_MAX_DEPTH} deep") from None
    except (ValueError, ArithmeticError):
        raise LimitError("a number has too many digits") from None
    _check(tables, "", 0)
    return tables


def has_too_many_digits(number: Decimal) -> bool:
    """Say whether, written out in full, it has more digits than any amount or fraction needs."""
    _, digits, exponent = number.as_tuple()
    return (
        isinstance(exponent, int) and max(len(digits) + max(exponent, 0), -exponent) > _MAX_DIGITS
    )


def _check(value: object, key: str, depth: int) -> None:
    if len(key) > _MAX_KEY_LENGTH:
        raise LimitError(f"the key `{key[:20]}...` has more than {_MAX_KEY_LENGTH} characters")
    if depth > _MAX_DEPTH:
        raise LimitError(f"`{key}` is nested more than {_MAX_DEPTH} deep")
    match value:
        case dict():
            for name, item in value.items():
                _check(item, name, depth + 1)
        case list():
            for item in value:
                _check(item, key, depth + 1)
        case str() if len(value) > MAX_TEXT_LENGTH:
            raise LimitError(f"`{key}` has more than {MAX_TEXT_LENGTH:,} characters")
        case int() if value.bit_length() > 64:
            raise LimitError(f"`{key}` has too many digits")
        case Decimal() if has_too_many_digits(value):
            raise LimitError(f"`{key}` has too many digits")
