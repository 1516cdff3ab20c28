"""Which column plays which role: as stated, else by name, else by what it holds."""

import re
from itertools import permutations

import polars as pl

from adapters.errors import InputError
from adapters.files.cells import is_clock, is_number, is_serial, is_stamp, plain_number
from adapters.files.layout import Column
from adapters.files.names import AFFIXED, meaning, names_another_figure, words
from adapters.files.numbers import proven_mark, read_numbers, tidy
from adapters.files.options import ReadOptions
from adapters.wording import listed, quoted

PRICES = ("open", "high", "low", "close")
ROLES = ("time", "clock", *PRICES, "volume", "funding", "symbol")
_EXAMPLE = "--columns time=1,open=2,high=3,low=4,close=5"

Roles = dict[str, Column]


def assign_roles(name: str, columns: list[Column], options: ReadOptions) -> Roles:
    stated = _stated(name, columns, options.columns)
    roles = {role: column for role, column in stated.items() if column}
    if "time" not in roles:
        roles["time"] = _time(name, _free(columns, roles))
    if "clock" not in stated and (clock := _clock(roles["time"], _free(columns, roles))):
        roles["clock"] = clock
    free = _free(columns, roles)
    if "close" not in roles:
        close = _close(name, free, options.select)
        roles = ({"close": close} if close else _by_position(name, free)) | roles
    free = _free(free, roles)
    for role in ROLES[2:]:
        if role not in roles and (found := _companion(role, roles["close"], free)):
            roles[role] = found
    return {role: roles[role] for role in ROLES if role in roles and stated.get(role, True)}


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
            f"Give --columns a number from 1 to {len(columns)}, or one of {_labels(columns)}."
        )
    return found[0]


def _labels(columns: list[Column]) -> str:
    return ", ".join(quoted(column.label) for column in columns[:20])


def _named(columns: list[Column], *roles: str) -> list[Column]:
    """Return the columns that have one of those roles by name, best first."""
    found = [(each.meaning, each) for each in columns if each.meaning]
    ranked = [(roles.index(m.role), m.grade, m.rank, c) for m, c in found if m and m.role in roles]
    return [entry[-1] for entry in sorted(ranked, key=lambda entry: entry[:-1])]


def _time(name: str, columns: list[Column]) -> Column:
    named = [column for column in _named(columns, "time", "end") if not column.mostly(is_clock)]
    stamps = [column for column in named if column.mostly(is_stamp)]
    stamps = [each for each in stamps if not each.mostly(_is_numeric_clock)] or stamps
    if stamps:  # of a date and a full stamp, the stamp tells more rows apart
        most = max(len(set(column.sample)) for column in stamps)
        return next(column for column in stamps if len(set(column.sample)) >= 0.9 * most)
    texts = [each for each in columns if each.mostly(_is_written_date)]
    unnamed = [each for each in columns[:3] if not each.meaning or each.position == 0]
    candidates = (
        *(column for column in named if column.mostly(is_serial)),
        *(column for column in texts if not column.mostly(is_clock)),
        *named,
        *(column for column in unnamed if column.mostly(is_stamp)),
    )
    if not candidates:
        raise InputError(
            f"{name}: none of {_labels(columns)} holds dates. Name it with --columns time=NAME."
        )
    return candidates[0]


def _clock(time: Column, columns: list[Column]) -> Column | None:
    """Return the column of times of day that goes with a column of dates."""
    if time.mostly(lambda cell: bool(re.search(r"[1-9]\d?:\d\d|:[1-5]\d|:0[1-9]|\d{9}", cell))):
        return None
    named = [each for each in _named(columns, "time", "end") if each.sample]
    numeric = [each for each in named if each.mostly(_is_numeric_clock)]
    after = [each for each in columns if each.position == time.position + 1 and not each.names]
    padded = [each for each in after if _holds_bare_clocks(each, time)]
    written = [each for each in (*named, *columns) if each.mostly(is_clock)]
    return next(iter((*written, *numeric, *padded)), None)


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


def _close(name: str, columns: list[Column], select: str | None) -> Column | None:
    named = [each for each in _named(columns, "close") if not each.mostly(_is_written_date)]
    grades = [each.meaning.grade for each in named if each.meaning]
    best = [each for each, grade in zip(named, grades, strict=True) if grade == grades[0]]
    if best and grades[0] > AFFIXED:  # "Last" goes before "Value"
        best = [each for each in best if each.meaning == best[0].meaning]
    if len(best) > 1 and select:
        best = [each for each in best if is_called(each, select)] or best
    if any(each.sample != best[0].sample for each in best):
        raise InputError(
            f"{name} has several closes: {listed([' '.join(each.names) for each in best])}. Choose "
            "an instrument with --select NAME, or a column with --columns close=NUMBER."
        )
    return best[0] if best else None


def _is_written_date(cell: str) -> bool:
    return plain_number(cell) is None and is_stamp(cell)


def is_called(column: Column, instrument: str) -> bool:
    return words(instrument) in (list(column.affix), *map(words, column.names[1:]))


def _companion(role: str, close: Column, columns: list[Column]) -> Column | None:
    """Return the role's column for the same instrument as the close."""
    free = [each for each in columns if each.sample]
    named = _named(free, role)
    if role == "symbol" and not named:
        return next((each for each in free if not each.names and each.mostly(_is_word)), None)
    kin = [each for each in named if each.affix == close.affix]
    if not kin and role in PRICES:  # "24h High" goes with "24h Open", but "Band High" with nothing
        affixes = {each.affix for each in _named(columns, "open")}
        kin = [each for each in named if not each.affix or affixes == {each.affix}]
    elif not kin:
        kin = named

    def unfitness(each: Column) -> tuple[bool, bool]:
        all_zero = all(plain_number(cell) == 0 for cell in each.sample)
        return each.names[1:] != close.names[1:], all_zero

    return min(kin, key=unfitness, default=None)


def _is_word(cell: str) -> bool:
    return cell[0].isalpha() and cell.lower() not in ("null", "nan", "true", "false")


def _by_position(name: str, columns: list[Column]) -> Roles:
    numbers = [column for column in columns if column.mostly(is_number)]
    numbers = [column for column in numbers if column.position or not _is_counter(column)]
    labels = [column.label for column in numbers]
    if not any(map(meaning, labels)) and not any(map(names_another_figure, labels)):
        if len(numbers) == 1:
            return {"close": numbers[0]}
        for skip in range(3):
            if roles := _as_bars(numbers[skip : skip + 5]):
                return roles
    raise InputError(
        f"{name}: none of {_labels(columns)} is surely the close (an adjusted, previous or "
        f"settlement price is not). Name the columns, as in --columns close=NAME or {_EXAMPLE}."
    )


def _is_counter(column: Column) -> bool:
    return all(cell.isdecimal() for cell in column.sample)


def _as_bars(columns: list[Column]) -> Roles | None:
    """Find the high and the low among four columns. Of the others, the open is taken as first."""
    if len(columns) < 4:
        return None
    cells = [tidy(pl.Series(column.sample, dtype=pl.String)) for column in columns[:4]]
    mark = proven_mark(cells) or "."
    numbers = [read_numbers(each, mark).fill_null(0).to_list() for each in cells]
    for order in permutations(range(4)):
        bars = zip(*(numbers[index] for index in order), strict=False)
        sound = [h / 3 <= low <= min(o, c) and max(o, c) <= h for o, h, low, c in bars]
        if order[0] < order[3] and sum(sound) >= 0.9 * len(sound):
            chosen = [*(columns[index] for index in order), *columns[4:]]
            return dict(zip((*PRICES, "volume"), chosen, strict=False))
    return None
