"""The journal's bulk tables as data frames, whether they were stored as rows or as columns."""

import io
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from adapters.bars import Bar
from service.journal.writer import Recorder

_INT, _FLOAT, _TEXT = pl.Int64(), pl.Float64(), pl.String()
_MONEY = pl.Float64()  # decimal text in a row
SCHEMAS: dict[str, dict[str, pl.DataType]] = {
    "bars": {"market": _INT, "time_ms": _INT} | dict.fromkeys(Bar._fields[1:], _FLOAT),
    "decisions": {
        **dict.fromkeys(("market", "time_ms", "trading_day"), _INT),
        "model": _TEXT,
        "target": _FLOAT,
        "position": _MONEY,
        "equity": _MONEY,
        "limits": _TEXT,
        "fx_rate": _FLOAT,
    },
    "orders": {
        "id": _TEXT,
        "symbol": _TEXT,
        "time_ms": _INT,
        **dict.fromkeys(("quantity", "reference_price", "limit_price"), _MONEY),
        "reduce_only": _INT,
        "stop_price": _MONEY,
        "market": _INT,
        "decision_ms": _INT,
        "reason": _TEXT,
        "status": _TEXT,
    },
    "fills": {
        "order_id": _TEXT,
        "id": _TEXT,
        "time_ms": _INT,
        **dict.fromkeys(("quantity", "price", "fee"), _MONEY),
        "fee_currency": _TEXT,
        "fee_value": _MONEY,
        "slippage": _MONEY,
        "market": _INT,
    },
    "payments": {"market": _INT, "id": _TEXT, "time_ms": _INT, "amount": _MONEY},
    "transfers": {"id": _TEXT, "time_ms": _INT, "book": _INT, "kind": _TEXT, "amount": _MONEY},
}
_ROWS_PER_FETCH = 100_000


def read_table(
    connection: sqlite3.Connection, table: str, columns: Sequence[str] | None = None
) -> pl.DataFrame:
    """Return it by time. Bars and decisions come by market first, and need those two columns."""
    schema = {name: SCHEMAS[table][name] for name in columns or SCHEMAS[table]}
    parts = connection.execute("SELECT parquet FROM parts WHERE name = ? ORDER BY id", (table,))
    frames = [pl.DataFrame(schema=schema)]
    frames += [pl.read_parquet(parquet, columns=list(schema)) for (parquet,) in parts]
    cells = (f"CAST({name} AS REAL)" if kind is _MONEY else name for name, kind in schema.items())
    rows = connection.execute(f"SELECT {', '.join(cells)} FROM {table}")  # noqa: S608
    while batch := rows.fetchmany(_ROWS_PER_FETCH):
        frames.append(
            pl.DataFrame(dict(zip(schema, zip(*batch, strict=True), strict=True)), schema)
        )
    frame = pl.concat(frames)
    if table not in ("bars", "decisions"):
        return frame if frame["time_ms"].is_sorted() else frame.sort("time_ms", maintain_order=True)
    if frame["market"].min() != frame["market"].max() or not frame["time_ms"].is_sorted():
        frame = frame.sort("market", "time_ms", maintain_order=True)
    keys = pl.col("market", "time_ms")
    return frame.filter(pl.any_horizontal(keys.ne_missing(keys.shift(-1))))


def write_table(
    recorder: Recorder, table: str, pieces: Sequence[Mapping[str, Any]], *, as_rows: bool
) -> None:
    """Add rows to the next commit. A piece's column is an array, one value, or absent for NULL."""
    frame = pl.concat(
        pl.LazyFrame(
            {name: piece.get(name) for name in SCHEMAS[table]}, SCHEMAS[table], strict=False
        )
        for piece in pieces
    ).collect()
    if as_rows:
        cells = (
            [x if x is None else f"{x:.15g}" for x in frame[name]]
            if kind is _MONEY
            else frame[name]
            for name, kind in SCHEMAS[table].items()
        )
        recorder.add_rows(table, zip(*cells, strict=True))
    else:
        parquet = io.BytesIO()
        frame.write_parquet(parquet, compression="lz4", statistics=False)
        recorder.add_rows("parts", [(None, table, parquet.getvalue())])
