"""The layout of a contracts file, and how a user's file is laid over the built-in one."""

from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from adapters.errors import InputError
from adapters.support.toml import parse_toml

BUILT_IN = Path(__file__).with_name("contracts.toml")
_DATE_LISTS = ("closures", "half_days", "no_night")
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"

_Table = dict[str, Any]
_Span = Annotated[str, StringConstraints(pattern=rf"^({_CLOCK}-{_CLOCK})?$")]
_Amount = Annotated[Decimal, Field(ge=0)]
_Fraction = Annotated[Decimal, Field(gt=0, le=1)]
PeriodName = Literal["morning", "afternoon", "night"]
ExpiryRule = Literal["third-friday", "second-last-day"]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class CostTerms(_Strict):
    fee_bps: _Amount = Decimal(0)
    fee_per_contract: _Amount = Decimal(0)
    same_day_close_bps: _Amount | None = None
    slippage_ticks: _Amount = Decimal("0.5")


class Terms(_Strict):
    currency: str = Field(pattern=r"^[A-Z]{3}$")
    multiplier: Decimal = Field(gt=0)
    tick: Decimal = Field(gt=0)
    margin_rate: _Fraction | None = None
    price_limit: _Fraction | None = None
    calendar: str
    closures: tuple[date, ...] = ()
    half_days: tuple[date, ...] = ()
    half_day_close: str | None = Field(None, pattern=rf"^{_CLOCK}$")
    no_night: tuple[date, ...] = ()
    last_trading_day: ExpiryRule
    months: frozenset[Annotated[int, Field(ge=1, le=12)]] = Field(
        frozenset(range(1, 13)), min_length=1
    )
    roll_days_before: int = Field(1, ge=0, le=10)
    costs: CostTerms
    costs_from: dict[date, CostTerms] = {}
    hours: dict[PeriodName, _Span]
    hours_from: dict[date, dict[PeriodName, _Span]] = {}


def read_terms(name: str, overrides: Path | None) -> Terms:
    """Return the terms of an instrument, whose name is in capitals."""
    tables = _read(BUILT_IN)
    if overrides is not None:
        tables = _overlay(tables, _read(overrides))
    # All are checked, so that a misspelt name is not taken for an instrument that nobody uses.
    known = {each: _validate(each, tables, overrides or BUILT_IN) for each in tables}
    if name not in known:
        raise InputError(
            f"There is no instrument named {name!r}. Choose one of {', '.join(sorted(known))}, "
            "or add it in a contracts file."
        )
    return known[name]


def _read(path: Path) -> dict[str, _Table]:
    try:
        tables = parse_toml(path.read_text(encoding="utf-8-sig"), parse_float=Decimal)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the contracts file {path}: {error}") from error
    for name, table in tables.items():
        if not (isinstance(table, dict) and name.isascii() and name.isalnum()):
            raise InputError(
                f"{path}: {name!r} is not an instrument. Put terms under a heading such as [HSI]."
            )
    return {name.upper(): table for name, table in tables.items()}


def _overlay(base: _Table, changes: _Table) -> _Table:
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            value = _overlay(base[key], value)
        elif key in _DATE_LISTS and isinstance(value, list) and isinstance(base.get(key), list):
            value = base[key] + value
        merged[key] = value
    return merged


def _validate(name: str, tables: dict[str, _Table], source: Path) -> Terms:
    table, seen = dict(tables[name]), {name}
    while "like" in table:
        model = str(table.pop("like")).upper()
        if model in seen or model not in tables:
            raise InputError(f"{source}: {name}.like must name another instrument, not {model!r}.")
        seen.add(model)
        table = _overlay(tables[model], table)
    try:
        return Terms.model_validate(table)
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, (name, *fault['loc'])))}: {fault['msg']}"
            for fault in error.errors()
        )
        raise InputError(f"{source}: {'; '.join(faults)}.") from error
