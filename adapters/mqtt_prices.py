"""The bars and quotes that another system publishes, and the store that keeps the bars."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from adapters.bars import Bar

# From 1973 to 2286, which catches a stamp in seconds or in microseconds.
TimeMs = Annotated[int, Field(ge=10**11, lt=10**13)]
Price = Annotated[float, Field(gt=0, lt=1e12)]


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    version: Literal[1] = 1
    time_ms: TimeMs


class BarMessage(_Message):
    open: Price
    high: Price
    low: Price
    close: Price
    volume: float = Field(0, ge=0)
    roll_ratio: float = Field(1, gt=0.5, lt=2)
    funding_rate: float = Field(0, gt=-0.1, lt=0.1)

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if not self.low <= min(self.open, self.close) <= max(self.open, self.close) <= self.high:
            raise ValueError("open and close must lie between low and high")
        return self

    def bar(self) -> Bar:
        return Bar._make(getattr(self, name) for name in Bar._fields)


class QuoteMessage(_Message):
    mark: Price
    bid: Price | None
    ask: Price | None

    @model_validator(mode="after")
    def _check_sides(self) -> Self:
        if self.bid and self.ask and self.bid > self.ask:
            raise ValueError("the bid must not be above the ask")
        return self


_BATCH = TypeAdapter(Annotated[list[BarMessage], Field(fail_fast=True)])


def parse_bars(payload: bytes) -> list[Bar]:
    """Read one bar or an array of them. A fault in any raises `ValidationError` for all."""
    if payload.lstrip().startswith(b"["):
        return [message.bar() for message in _BATCH.validate_json(payload)]
    return [BarMessage.model_validate_json(payload).bar()]


class BarStore:
    """A topic cannot be asked for its past, so we keep it. A bar once stored never changes."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._database = sqlite3.connect(path)
        self._database.executescript(
            """
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            CREATE TABLE IF NOT EXISTS bars (
                series TEXT, time_ms INTEGER, open REAL, high REAL, low REAL, close REAL,
                volume REAL, roll_ratio REAL, funding_rate REAL, PRIMARY KEY (series, time_ms)
            ) WITHOUT ROWID;
            """
        )

    def add(self, series: str, bars: Iterable[Bar]) -> None:
        with self._database:
            self._database.executemany(
                "INSERT OR IGNORE INTO bars VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                ((series, *bar) for bar in bars),
            )

    def since(self, series: str, since_ms: int) -> list[Bar]:
        query = "SELECT * FROM bars WHERE series = ? AND time_ms >= ? ORDER BY time_ms"
        return [Bar._make(row[1:]) for row in self._database.execute(query, (series, since_ms))]

    def last(self, series: str) -> Bar | None:
        query = "SELECT * FROM bars WHERE series = ? ORDER BY time_ms DESC LIMIT 1"
        row = self._database.execute(query, (series,)).fetchone()
        return Bar._make(row[1:]) if row else None

    def close(self) -> None:
        self._database.close()
