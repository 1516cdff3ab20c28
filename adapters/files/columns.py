"""Which column plays which role: as stated, else by name, else by what it holds."""

import re
from itertools import permutations

import polars as pl

from adapters.errors import InputError
from adapters.files.cells import is_number, is_written_date, plain_number
from adapters.files.layout import Column, Roles, labels, with_role
from adapters.files.names import AFFIXED, names_another_figure, unit_in, words
from adapters.files.numbers import proven_mark, read_numbers, tidy
from adapters.files.options import ReadOptions
from adapters.files.stamp_columns import clock_roles, date_roles, stamp_parts
from adapters.support.wording import listed, quoted

PRICES = ("open", "high", "low", "close")
ROLES = ("time", "clock", *PRICES, "volume", "funding", "symbol")
_EXAMPLE = "--columns time=1,open=2,high=3,low=4,close=5"


def assign_roles(name: str, columns: list[Column], options: ReadOptions) -> Roles:
    stated = _stated(name, columns, options.columns)
    roles = {role: column for role, column in stated.items() if column}
    parts = stamp_parts(_free(columns, roles))
    columns = _free(columns, parts)
    if "time" not in roles:
        roles |= date_roles(name, _free(columns, roles), parts)
    if "clock" not in stated:
        roles |= clock_roles(roles["time"], _free(columns, roles), parts)
    free = _free(columns, roles)
    if "close" not in roles:
        close = _close(name, free, options.select)
        roles = ({"close": close} if close else _by_position(name, free)) | roles
    free = _free(free, roles)
    for role in ROLES[2:]:
        if role not in roles and (found := _companion(role, roles["close"], free)):
            roles[role] = found
    order = ("year", "month", *ROLES[:2], "minute", "second", *ROLES[2:])
    return {role: roles[role] for role in order if role in roles and stated.get(role, True)}


def _free(columns: list[Column], roles: Roles) -> list[Column]:
    taken = {column.position for column in roles.values()}
    return [column for column in columns if column.position not in taken]


def _stated(name: str, columns: list[Column], text: str | None) -> dict[str, Column | None]:
    stated: dict[str, Column | None] = {}
    for entry in re.split(r",(?=\s*\w+\s*=)", text) if text else ():
        role, _, wanted = (part.strip() for part in entry.partition("="))
        role = "time" if role.lower() == "date" else role.lower()
        if role not in ROLES or not wanted:
            raise InputError(
                f"--columns cannot use {quoted(entry)}. Write ROLE=NAME, ROLE=NUMBER or ROLE=none, "
                f"where ROLE is one of {', '.join(ROLES)}."
            )
        stated[role] = None if wanted.lower() == "none" else _find(name, columns, wanted)
    if None in (stated.get("time", ...), stated.get("close", ...)):
        raise InputError("--columns cannot leave out the time or the close. Name their columns.")
    return stated


def _find(name: str, columns: list[Column], wanted: str) -> Column:
    found = [column for column in columns if str(column.position + 1) == wanted]
    found = found or [column for column in columns if words(column.label) == words(wanted)]
    if len(found) != 1:
        raise InputError(
            f"{name} has {'several columns' if found else 'no column'} {quoted(wanted)}. "
            f"Give --columns a number from 1 to {len(columns)}, or one of {labels(columns)}."
        )
    return found[0]


def _close(name: str, columns: list[Column], select: str | None) -> Column | None:
    named = [each for each in with_role(columns, "close") if not each.mostly(is_written_date)]
    best = _likeliest(named, [each for each in with_role(columns, "open") if not each.affix])
    if len(best) > 1 and select:
        best = [each for each in best if is_called(each, select)] or best
    if any(each.sample != best[0].sample for each in best):
        raise InputError(
            f"{name} has several closes: {listed([' '.join(each.names) for each in best])}. Choose "
            "an instrument with --select NAME, or a column with --columns close=NUMBER."
        )
    return best[0] if best else None


def _likeliest(closes: list[Column], plain_opens: list[Column]) -> list[Column]:
    if plain_opens:  # then "Last" ends the bar, and "Close Bid" does not
        closes = [each for each in closes if not {"bid", "ask"} & set(each.affix)] or closes
    if len(plain_opens) > 1 and plain_opens[0].label == plain_opens[1].label:
        return closes  # a chart study has added bars of its own
    return [each for each in closes if _standing(each) == _standing(closes[0])]


def _standing(close: Column) -> tuple[int, int]:
    """Closes of one grade are rivals, except that "Last" goes before "Value"."""
    _, grade, rank, _ = close.meaning or ("", 0, 0, ())
    return grade, rank if grade > AFFIXED else 0


def is_called(column: Column, instrument: str) -> bool:
    others = (list(column.affix), unit_in(column.label), *map(words, column.names[1:]))
    return words(instrument) in others


def _companion(role: str, close: Column, columns: list[Column]) -> Column | None:
    """Return the role's column for the same instrument as the close."""
    free = [each for each in columns if each.sample]
    named = with_role(free, role)
    if role == "symbol" and not named:
        return next((each for each in free if not each.names and each.mostly(_is_word)), None)
    kin = [each for each in named if each.affix == close.affix]
    if not kin and role in PRICES:  # "24h High" goes with "24h Open", but "Band High" with nothing
        affixes = {each.affix for each in with_role(columns, "open")}
        kin = [each for each in named if not each.affix or affixes == {each.affix}]
    elif not kin:
        kin = named

    def unfitness(each: Column) -> tuple[bool, bool, bool]:
        all_zero = all(plain_number(cell) == 0 for cell in each.sample)
        other_unit = role in PRICES and unit_in(each.label) != unit_in(close.label)
        return each.names[1:] != close.names[1:], other_unit, all_zero

    return min(kin, key=unfitness, default=None)


def _is_word(cell: str) -> bool:
    return cell[0].isalpha() and cell.lower() not in ("null", "nan", "true", "false")


def _by_position(name: str, columns: list[Column]) -> Roles:
    numbers = [column for column in columns if column.mostly(is_number)]
    numbers = [column for column in numbers if column.position or not _is_counter(column)]
    if not any(each.meaning or names_another_figure(each.label) for each in numbers):
        if len(numbers) == 1:
            return {"close": numbers[0]}
        for skip in range(3):
            if roles := _as_bars(numbers[skip : skip + 6]):
                return roles
    raise InputError(
        f"{name}: none of {labels(columns)} is surely the close (an adjusted, previous or "
        f"settlement price is not). Name the columns, as in --columns close=NAME or {_EXAMPLE}."
    )


def _is_counter(column: Column) -> bool:
    return all(cell.isdecimal() for cell in column.sample)


def _as_bars(columns: list[Column]) -> Roles | None:
    """Find the high and the low among four columns. Of the others, the open is taken as first."""
    if len(columns) < 4:
        return None
    cells = [tidy(pl.Series(column.sample, dtype=pl.String)) for column in columns[:5]]
    mark = proven_mark(cells[:4]) or "."
    numbers = [read_numbers(each, mark).fill_null(0).to_list() for each in cells]
    for order in permutations(range(4)):
        bars = zip(*(numbers[index] for index in order), strict=False)
        sound = [h / 3 <= low <= min(o, c) and max(o, c) <= h for o, h, low, c in bars]
        if order[0] < order[3] and sum(sound) >= 0.9 * len(sound):
            rest = columns[5:] if _has_mean_price(numbers) else columns[4:]
            chosen = [*(columns[index] for index in order), *rest]
            return dict(zip((*PRICES, "volume"), chosen, strict=False))
    return None


def _has_mean_price(numbers: list[list[float]]) -> bool:
    """Return whether a fifth number lies within each bar, and so is no volume."""
    rows = zip(*numbers, strict=False)
    return len(numbers) > 4 and all(min(bar) <= fifth <= max(bar) for *bar, fifth in rows)
