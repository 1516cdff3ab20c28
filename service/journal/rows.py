"""The journal's rows, in the order of their tables' columns.

Decimals are made text here, which is quicker than through an adapter.
"""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from adapters.market import ZERO, Fill, Order, Payment

Row = tuple[str | float | None, ...]

_ROWS_PER_STATEMENT = 64

# With no adapter, sqlite3 raises and drops two exceptions for each NULL that it binds.
sqlite3.register_adapter(type(None), lambda nothing: nothing)


@dataclass(slots=True)
class Decision:
    time_ms: int
    trading_day: int
    model: str
    target: float | None
    position: Decimal
    equity: Decimal
    limits: str = ""

    def row(self, book: int | None) -> Row:
        return (
            book,
            self.time_ms,
            self.trading_day,
            self.model,
            self.target,
            str(self.position),
            str(self.equity),
            self.limits,
        )


@dataclass(slots=True)
class OrderRecord:
    order: Order
    decision_ms: int
    reason: str
    status: str = "pending"
    booked: Decimal = ZERO
    fill_ids: list[str] = field(default_factory=list)
    owed: bool = False  # the venue has reported more filled than it has shown fills for
    cancelling: bool = False
    outdated: bool = False  # a stop whose position has shrunk, so that the venue may have cut it

    def row(self, book: int | None) -> Row:
        order_id, symbol, time_ms, quantity, reference, limit, reduce_only, stop = self.order
        return (
            order_id,
            symbol,
            time_ms,
            str(quantity),
            str(reference),
            None if limit is None else str(limit),
            int(reduce_only),
            None if stop is None else str(stop),
            book,
            self.decision_ms,
            self.reason,
            self.status,
        )


def fill_row(book: int | None, order_id: str, fill: Fill, slippage: Decimal) -> Row:
    fill_id, time_ms, quantity, price, fee, fee_currency, fee_value = fill
    return (
        order_id,
        fill_id,
        time_ms,
        str(quantity),
        str(price),
        str(fee),
        fee_currency,
        str(fee_value),
        str(slippage),
        book,
    )


def payment_row(book: int | None, payment: Payment) -> Row:
    return book, payment.id, payment.time_ms, str(payment.amount)


def put(connection: sqlite3.Connection, table: str, rows: Sequence[Row]) -> None:
    """Insert or replace. One statement for many rows takes a third less time than one for each."""
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        batch = rows[start : start + _ROWS_PER_STATEMENT]
        marks = ",".join([f"({','.join('?' * len(batch[0]))})"] * len(batch))
        values: list[object] = []
        for row in batch:
            values += row
        connection.execute(f"REPLACE INTO {table} VALUES {marks}", values)  # noqa: S608
