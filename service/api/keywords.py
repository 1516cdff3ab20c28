"""The keyword arguments of the Python functions, and how they become a run's settings."""

import hashlib
import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from datetime import date
from pathlib import Path
from typing import Any, Literal, Protocol, TypedDict

import polars as pl

from adapters.files.options import ReadOptions
from adapters.times.wall_clock import day_or_time
from service.config.loading import backtest_settings
from service.config.schema import Settings
from service.errors import UserError

INPUTS_FOLDER = "inputs"


class PandasFrame(Protocol):
    """A pandas DataFrame or Series. tillerd does not import pandas."""

    @property
    def index(self) -> Any: ...

    def to_csv(self, *args: Any, **kwargs: Any) -> Any: ...


PathName = str | os.PathLike[str]
Table = PathName | pl.DataFrame | PandasFrame
Day = str | date  # or a datetime, whose zone by default is the market's


class ReadKeywords(TypedDict, total=False):
    instrument: str
    markets: str | Sequence[str]
    contracts: Table
    periods: Sequence[str]
    exchange: str
    funding: Table
    zone: str
    stamps: Literal["open", "close"]
    date_order: Literal["dmy", "mdy", "ymd"]
    decimal: Literal["point", "comma"]
    duplicates: Literal["first", "last"]
    select: str
    bad_prices: Literal["drop"]
    interval: str
    columns: str
    sheet: str
    splits: str
    funding_every: str


class TrainKeywords(ReadKeywords, total=False):
    preset: Literal["default", "paper"]
    options: Mapping[str, Any]
    cost_bps: float
    seed: int


class SignalKeywords(TrainKeywords, total=False):
    model: PathName
    any_market: bool
    band: float
    leverage: float
    target_volatility: float
    fx: Table
    currency: str
    retrain_days: int
    start: Day
    end: Day


class ReplayKeywords(SignalKeywords, total=False):
    capital: float
    max_drawdown: float
    max_daily_loss: float
    kill_switches: bool
    fill: Literal["next-open", "close"]
    variants_tried: int


def settings_of(
    prices: Table, folder: Path, given: Mapping[str, Any], allowed: type, **more: Any
) -> Settings:
    """Frames are saved under `folder`, so that the run can name its inputs and be repeated."""
    if unknown := sorted(given.keys() - allowed.__annotations__.keys()):
        known = ", ".join(sorted(allowed.__annotations__))
        raise TypeError(f"There is no keyword {unknown[0]!r} here. There are: {known}.")
    options = {key: value for key, value in given.items() if value is not None}
    for name in options.keys() & {"contracts", "funding", "fx"}:
        options[name] = _as_file(options[name], folder, name)
    if not isinstance(options.get("markets", ""), str):
        options["markets"] = ",".join(options["markets"])
    if "model" in options:
        options["model"] = Path(options["model"])
    reading = {x.name: options.pop(x.name) for x in fields(ReadOptions) if x.name in options}
    return backtest_settings(
        file=_as_file(prices, folder, "prices"),
        read=reading,
        contracts_file=options.pop("contracts", None),
        retrain={"every_days": options.pop("retrain_days", None)},
        first_day=as_day(options.pop("start", None)),
        last_day=as_day(options.pop("end", None)),
        **options | more,
    )


def as_day(day: Day | None) -> date | None:
    try:
        return day_or_time(day) if isinstance(day, str) else day
    except ValueError:
        raise UserError(f"{day!r} is not a date or a time. Write it as 2017-07-03.") from None


def _as_file(table: Table, folder: Path, name: str) -> Path:
    """A frame goes through the reader of files, so that it is understood and checked alike."""
    if isinstance(table, str | os.PathLike):
        return Path(table).expanduser()
    if isinstance(table, pl.DataFrame):
        table.write_parquet(buffer := io.BytesIO())
        content, suffix = buffer.getvalue(), "parquet"
    elif hasattr(table, "to_csv"):
        has_own_index = table.index.name is not None or table.index.dtype.kind != "i"
        content, suffix = table.to_csv(index=has_own_index).encode(), "csv"
    else:
        kind = type(table).__name__
        raise TypeError(f"Give {name} as a path, or a polars or pandas DataFrame, not a {kind}.")
    path = folder / INPUTS_FOLDER / hashlib.sha256(content).hexdigest()[:12] / f"{name}.{suffix}"
    if not (path.exists() and path.stat().st_size == len(content)):  # a replay resumes by its time
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return path
