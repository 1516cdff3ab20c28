"""A table of what an account holds, with a row for each market."""

import math
from pathlib import Path
from typing import NamedTuple

from adapters.contract_table import MARKET_COLUMNS, named_rows
from adapters.errors import InputError
from adapters.files.findings import Findings
from adapters.files.numbers import decimal_mark, read_numbers, tidy
from adapters.files.options import ReadOptions
from adapters.files.reader import open_tables
from adapters.files.tables import Table

_NAMES = {
    "market": MARKET_COLUMNS,
    "position": ("position", "quantity", "qty", "lots", "contracts"),
    "contract": ("contract",),
}


class Held(NamedTuple):
    market: str | None  # or one of its contracts; None for the only market
    quantity: float  # negative for a short
    contract: str | None = None  # by default, that of the market's last bar


def read_positions(path: Path, decimal: str | None = None) -> list[Held]:
    """`decimal` is the decimal mark, for a file that does not show which it uses."""
    findings = Findings()
    tables = open_tables(path, ReadOptions(), findings)
    held = [each for table in tables for each in _held(table, decimal)]
    if findings.dropped:
        raise InputError(f"{path} is cut short. Give a whole row for each market.")
    return held


def _held(table: Table, decimal: str | None) -> list[Held]:
    rows = named_rows(table, _NAMES, "contract", "positions")

    def place(row: int) -> str:
        return f"{table.place_prefix} {rows['line'][row]}"

    cells = tidy(rows["position"])
    rows = rows.with_columns(
        number=read_numbers(cells, decimal or decimal_mark([cells], [], table.separator, place))
    )
    held = []
    for at, (market, contract, text, number) in enumerate(
        rows.select("market", "contract", "position", "number").iter_rows()
    ):
        if not market or number is None or math.isinf(number) or "%" in text:
            raise InputError(f"{place(at)}: give a market, and its position as a plain number.")
        held.append(Held(market, number, contract or None))
    return held
