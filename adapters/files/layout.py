"""Where a table's rows begin, and what its columns are called."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median_low

from adapters.errors import InputError
from adapters.files.cells import Row, holds_value, is_data, is_stamp
from adapters.files.names import Meaning, meaning
from adapters.files.tables import Table
from adapters.support.wording import quoted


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

    def mostly(self, test: Callable[[str], bool]) -> bool:
        cells = self.sample[:25]
        return sum(map(test, cells)) * 2 > len(cells)


@dataclass(frozen=True)
class Layout:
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
    if columns[0].mostly(is_stamp):  # pandas writes an index's name in the last row of a stack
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
    named = (i for i in above if not any(map(is_stamp, rows[i].cells)))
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
    return is_stamp(cells[0]) != bool(first and first.role == "time")
