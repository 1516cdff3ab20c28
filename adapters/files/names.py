"""What a column's name says about its role. The names themselves are data, in names.toml."""

import re
import tomllib
import unicodedata
from functools import lru_cache
from importlib.resources import files
from typing import NamedTuple

EXACT, AFFIXED, FALLBACK = range(3)
_AFFIXABLE = ("open", "high", "low", "close", "volume", "time")
_BRACKETS = r"[(\[].*?[)\]]"
_ASIDES = re.compile(_BRACKETS + r"|^\d+[a-z]?\. |^(当?日|指数)(?=[开收最])")  # units, numbering


class Meaning(NamedTuple):
    role: str
    grade: int  # how surely the name gives the role; lower is surer
    rank: int  # the name's place in its list
    affix: tuple[str, ...] = ()  # the other words of a name such as "AAPL.Close"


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
_PARTS = {name: part for part, names in _NAMES["parts"].items() for name in names}


def stamp_part(name: str) -> str | None:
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


def names_another_figure(name: str) -> bool:
    """Return whether it is an adjusted, previous or settlement price, a change, or the like."""
    parts = _NAMES["words"]["other_parts"]
    return bool(_OTHER.intersection(words(name))) or any(part in name for part in parts)


@lru_cache(maxsize=4096)
def meaning(name: str) -> Meaning | None:
    if exact := _MEANINGS.get("".join(words(name))):
        return exact
    bare = words(_ASIDES.sub(" ", unicodedata.normalize("NFKC", name)))
    latin = [word for word in bare if word.isascii()]
    spellings = [bare, [word for word in bare if word not in _IDLE]]
    if latin and len(latin) < len(bare):  # two languages in one cell
        spellings += [[word for word in bare if not word.isascii()], latin]
    found = next(filter(None, (_MEANINGS.get("".join(each)) for each in spellings)), None)
    if found and found.role in ("time", "end", "symbol"):
        return found
    return None if names_another_figure(name) else found or _affixed(words(name))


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
