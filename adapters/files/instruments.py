"""Files that hold several instruments, or the several contracts of one future."""

import re
from pathlib import PurePath

import polars as pl

from adapters.errors import InputError
from adapters.files.checks import Checks
from adapters.support.wording import listed, quoted

_CONTRACT = r"(?i)(?:^|[^a-z]){}(\d\d(?:0[1-9]|1[0-2]))(?:\D|$)"


def _contract_in(text: str, product: str) -> str | None:
    """Return "IF2003" for spellings such as "CFFEX.if2003"."""
    match = re.search(_CONTRACT.format(re.escape(product)), text)
    return f"{product.upper()}{match[1]}" if match else None


def symbol_of_file(name: str, product: str | None, select: str | None) -> str | None:
    """Return the instrument that a file is named for, if it is one that was asked for."""
    stem = PurePath(name).stem
    if select and stem.casefold() == select.casefold():
        return select
    return _contract_in(stem, product) if product else None


def by_instrument(
    rows: pl.DataFrame, checks: Checks, product: str | None
) -> dict[str, pl.DataFrame]:
    """Return the product's contracts by name, or else one series under an empty name."""
    select = checks.options.select
    if not rows["symbol"].count():
        return {"": rows}
    priced = rows.filter(pl.col("close").is_not_null()) if rows["close"].has_nulls() else rows
    symbols = priced["symbol"].drop_nulls().unique(maintain_order=True).to_list()
    if select:
        chosen = rows.filter(pl.col("symbol").is_in(_selected(symbols, select)))
        checks.findings.drop("another instrument", len(rows) - len(chosen))
        return {"": chosen}
    if len({symbol.casefold() for symbol in symbols}) <= 1:
        return {"": rows}
    contracts = {
        each: name for each in symbols if product and (name := _contract_in(each, product))
    }
    if not contracts:
        raise _several(priced, symbols, checks)
    named = rows.with_columns(pl.col("symbol").replace_strict(contracts, default=None))
    checks.findings.drop("another instrument", named["symbol"].null_count())
    parts = named.drop_nulls("symbol").partition_by("symbol")
    return {part["symbol"][0]: part for part in parts}


def _selected(symbols: list[str], select: str) -> list[str]:
    chosen = [symbol for symbol in symbols if symbol.casefold() == select.strip().casefold()]
    if not chosen:
        raise InputError(
            f"No prices are for {quoted(select)}. Give --select one of {listed(symbols)}."
        )
    return chosen


def _several(rows: pl.DataFrame, symbols: list[str], checks: Checks) -> InputError:
    second = rows.filter(pl.col("symbol") == symbols[1])
    return InputError(
        f"{checks.place(second)} begins a second instrument: there are {listed(symbols)}. "
        "Choose one with --select NAME. If they are a future's contracts, --instrument IF "
        "(or HSI or MHI) rolls through them; if they are one series, pass --columns symbol=none."
    )
