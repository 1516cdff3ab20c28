"""Where a table's rows begin, and what its columns are called. The names are in names.toml."""

import re
import tomllib
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files
from statistics import median_low
from typing import NamedTuple

from adapters.errors import InputError
from adapters.files.tables import Row, Table, holds_value, is_data, is_timestamp
from adapters.support.wording import quoted

EXACT, AFFIXED, FALLBACK = range(3)
RATE_UNITS = {"percent": 0.01, "pct": 0.01, "bp": 0.0001, "bps": 0.0001}
_AFFIXABLE = ("open", "high", "low", "close", "volume", "time")
_BRACKETS = r"[(\[].*?[)\]]"
_ASIDES = re.compile(_BRACKETS + r"|^\d+[a-z]?\. |^(当?日|指数)(?=[开收最])")  # units, numbering


class Meaning(NamedTuple):
    role: str
    grade: int  # how surely the name gives the role; lower is surer
    rank: int  # the name's place in its list
    affix: tuple[str, ...] = ()  # the other words of a name such as "AAPL.Close"


@lru_cache(maxsize=4096)
def words(name: str) -> list[str]:
    """Split at marks, at changes of script and inside camelCase, without case or accents."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200].replace("%", " percent "))
    letters = unicodedata.normalize("NFKD", spaced.casefold())
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.findall(r"[a-z]+|[0-9]+|[^\W\da-z_]+", plain)


_NAMES = tomllib.loads(files(__package__).joinpath("names.toml").read_text(encoding="utf-8"))
_MEANINGS = {
    "".join(words(name)): Meaning(role, grade, rank)
    for grade, table in ((FALLBACK, "fallback"), (EXACT, "roles"))
    for role, names in _NAMES[table].items()
    for rank, name in enumerate(names)
}
_IDLE, _OTHER = set(_NAMES["words"]["idle"]), set(_NAMES["words"]["other"])
_OTHER_PARTS = _NAMES["words"]["other_parts"]
_PARTS = {name: part for part, names in _NAMES["parts"].items() for name in names}


def timestamp_part(name: str) -> str | None:
    """Return "year", "month", "day", "hour", "minute" or "second", if it is named so."""
    return _PARTS.get("".join(words(name)))


def unit_in(name: str) -> list[str]:
    """Return the words in brackets, as in "Close (USD)"."""
    return words(" ".join(re.findall(_BRACKETS, unicodedata.normalize("NFKC", name))))


def zone_in(name: str) -> str | None:
    """Return the zone that a name such as "Time (ET)" states."""
    spaced = f" {' '.join(words(name.replace('时间', ' ')))} "
    zones = _NAMES["zones"].items()
    return next((zone for zone, names in zones if any(f" {n} " in spaced for n in names)), None)


@lru_cache(maxsize=4096)
def meaning(name: str) -> Meaning | None:
    if exact := _MEANINGS.get("".join(words(name))):
        return exact
    bare = words(_ASIDES.sub(" ", unicodedata.normalize("NFKC", name)))
    latin = [word for word in bare if word.isascii()]
    spellings = [bare, [word for word in bare if word not in _IDLE]]
    if latin and len(latin) < len(bare):  # two languages in one cell
        spellings += [[word for word in bare if not word.isascii()], latin]
    if "funding" in bare:
        spellings.append([word for word in bare if word not in RATE_UNITS])
    found = next(filter(None, (_MEANINGS.get("".join(each)) for each in spellings)), None)
    if found and found.role not in ("open", "high", "low", "close", "volume"):
        return found
    affix = tuple(word for word in bare if word not in ("adj", "adjusted", "close"))
    if bare[-1:] == ["adjusted"] or ("close" in bare and len(affix) + 2 == len(bare)):
        is_close = not any(word in _OTHER or word in _AFFIXABLE for word in affix)
        return Meaning("adjusted", AFFIXED, 0, affix) if is_close else None  # "SPY.Adjusted"
    return None if names_another_figure(name) else found or _affixed(words(name))


def names_another_figure(name: str) -> bool:
    """Return whether it is a previous or settlement price, a change, or the like."""
    return not _OTHER.isdisjoint(words(name)) or any(part in name for part in _OTHER_PARTS)


def _affixed(parts: list[str]) -> Meaning | None:
    known = {part: _MEANINGS[part] for part in parts if part in _MEANINGS}
    telling = {
        part: found
        for part, found in known.items()
        if found.grade == EXACT and found.role in _AFFIXABLE
        if len(part) > (3 if part.isascii() else 1) or part in ("low", "vol")
    }
    if len({found.role for found in telling.values()}) != 1:
        return None
    affix = tuple(part for part in parts if part not in telling)
    return next(iter(telling.values()))._replace(grade=AFFIXED, affix=affix)


@dataclass(frozen=True)
class Column:
    position: int
    names: list[str]  # its cell in the header, then those in the rows stacked around it
    sample: list[str]  # its first cells that are not empty

    @property
    def label(self) -> str:
        return " ".join(self.names[0].split()) if self.names else f"column {self.position + 1}"

    @property
    def meaning(self) -> Meaning | None:
        return meaning(self.names[0]) if self.names else None

    @property
    def affix(self) -> tuple[str, ...]:
        return self.meaning.affix if self.meaning else ()

    def mostly(self, test: Callable[[str], object]) -> bool:
        cells = self.sample[:25]
        return sum(bool(test(cell)) for cell in cells) * 2 > len(cells)


class Layout(NamedTuple):
    first_line: int
    columns: list[Column]


Roles = dict[str, Column]


def labels(columns: list[Column]) -> str:
    return ", ".join(quoted(column.label) for column in columns[:20])


def with_role(columns: list[Column], *roles: str) -> list[Column]:
    """Return the columns that have one of those roles by name, best first."""
    found = [(each.meaning, each) for each in columns if each.meaning]
    ranked = [(roles.index(m.role), m.grade, m.rank, c) for m, c in found if m and m.role in roles]
    return [entry[-1] for entry in sorted(ranked, key=lambda entry: entry[:-1])]


def find_layout(table: Table) -> Layout:
    rows = [row for row in table.head if any(row.cells)]
    header = _header(rows)
    start = _start(rows, header)
    data = [row.cells for row in rows[start:] if is_data(row.cells)]
    data = data or [row.cells for row in rows[start:]]
    if not data:
        raise InputError(
            f"{table.name} has no rows of prices. A row needs a date or a time, and a close."
        )
    width = median_low(map(len, data))
    stack = [] if header is None else _stack(rows, header, start, width)
    if stack and _lacks_index_name(stack[0], data[0]):
        stack = [["", *cells] for cells in stack]
    width = len(stack[0]) if stack else width
    columns = [Column(i, _filled(stack, i), _filled(data, i)) for i in range(width)]
    if columns[0].mostly(is_timestamp):  # pandas writes an index's name in the last row of a stack
        columns[0].names.sort(key=lambda name: getattr(meaning(name), "role", "") != "time")
    return Layout(rows[start].line, columns)


def _filled(rows: list[list[str]], position: int) -> list[str]:
    return [cells[position] for cells in rows if position < len(cells) and cells[position]]


def _header(rows: list[Row]) -> int | None:
    """Return the row that names most roles, or else the one just above the data."""
    roles = [0 if is_data(row.cells) else _count_roles(row.cells) for row in rows]
    if max(roles, default=0) > 1:
        return roles.index(max(roles))
    first = next((i for i, row in enumerate(rows) if is_data(row.cells)), 0)
    above = range(first - 1, -1, -1)
    named = (i for i in above if not any(map(is_timestamp, rows[i].cells)))
    fitting = [i for i in named if len(rows[i].cells) >= len(rows[first].cells) - 1]
    fitting = [i for i in fitting if len(rows[i].cells) > 1]
    return max(fitting, key=roles.__getitem__, default=None)


def _count_roles(cells: list[str]) -> int:
    return len({found.role for cell in cells if (found := meaning(cell))})


def _start(rows: list[Row], header: int | None) -> int:
    if header is None:
        return next((i for i, row in enumerate(rows) if is_data(row.cells)), len(rows))
    after = range(header + 1, len(rows))
    start = next((i for i in after if any(map(holds_value, rows[i].cells))), len(rows))
    if start == len(rows) or not is_data(rows[start].cells):
        return start
    # Files that were joined end to end may have their first header only further down.
    shape = list(map(holds_value, rows[start].cells))
    alike = (i for i, row in enumerate(rows) if list(map(holds_value, row.cells)) == shape)
    return next(i for i in alike if is_data(rows[i].cells))


def _stack(rows: list[Row], header: int, start: int, width: int) -> list[list[str]]:
    above = [row for row in rows[max(0, header - 1) : header] if len(row.cells) >= width]
    return [row.cells for row in (rows[header], *rows[header + 1 : start], *above)]


def _lacks_index_name(names: list[str], cells: list[str]) -> bool:
    """R writes no name, not even an empty one, above the row names."""
    if len(cells) != len(names) + 1 or not cells[-1]:
        return False
    first = meaning(names[0])
    return is_timestamp(cells[0]) != bool(first and first.role == "time")
