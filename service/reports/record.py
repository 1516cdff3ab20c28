"""A run as its journal tells it, in columns. Floats: it is only for figures and pictures."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from service.errors import UserError
from service.journal.reading import read_facts, read_terms
from service.journal.terms import BookTerms
from strategies.evaluation.performance import Curve, divided, last_of_each
from strategies.evaluation.spread import half_step_bps
from strategies.policy import Floats, Integers

_DECISIONS = """
    SELECT time_ms, trading_day, close, target, CAST(position AS REAL), CAST(equity AS REAL)
    FROM decisions JOIN bars USING (book, time_ms) WHERE book = ? ORDER BY time_ms
"""
_NEXT_MODEL = """
    SELECT time_ms, model FROM decisions
    WHERE book = ? AND time_ms > ? AND model IS NOT ? ORDER BY time_ms LIMIT 1
"""
_FILLS = """
    SELECT book, time_ms, abs(quantity), abs(quantity * price),
        CAST(fee_value AS REAL), CAST(slippage AS REAL),
        CAST(quantity AS REAL), CAST(price AS REAL), order_id = 'outside'
    FROM fills
"""
_FILL_FIELDS = (
    "book",
    "time_ms",
    "size",
    "value",
    "fee",
    "slippage",
    "quantity",
    "price",
    "outside",
)
_FILL = np.dtype([(name, "f8") for name in _FILL_FIELDS])
_FILLED_ORDERS = """
    SELECT book, count(*)
    FROM (SELECT book FROM fills WHERE order_id != 'outside' GROUP BY order_id) GROUP BY book
"""
_ROLLS = """
    SELECT time_ms, roll_ratio FROM bars WHERE book = ? AND roll_ratio != 1 ORDER BY time_ms
"""
_EVENTS = """
    SELECT time_ms, name, kind, subject, detail
    FROM events LEFT JOIN books ON book = books.id ORDER BY events.id
"""


class RecordedEvent(NamedTuple):
    time_ms: int
    book: str | None  # None for the whole account
    kind: str
    subject: str
    detail: str


@dataclass(frozen=True)
class Track:
    """What a book, or the whole account, did. Its curves have one entry per decision."""

    time_ms: Integers
    curve: Curve
    buy_and_hold: Curve  # the same capital over the same bars, free of costs and roll gaps
    held_value: Floats  # the position's value: signed for a book, gross for several
    fills: NDArray[np.void]  # by time: time_ms, size and value (unsigned), fee, slippage
    orders: int  # that filled, wholly or in part
    funding: float  # received
    half_step_bps: float  # the least that a fill costs, by the step that the prices move in

    def exposure(self) -> Floats:
        """Return the position's value as a fraction of equity; 0 once the equity is gone."""
        return divided(self.held_value, self.curve.sized_on)


@dataclass(frozen=True)
class BookRecord:
    terms: BookTerms
    track: Track
    close: Floats
    target: Floats  # NaN where the policy gave none
    position: Floats
    model: pl.Series = field(repr=False)


@dataclass(frozen=True)
class RunRecord:
    facts: dict[str, Any]  # mode, venue, account, name
    books: list[BookRecord]
    total: Track
    events: list[RecordedEvent]

    @cached_property
    def events_by_book(self) -> dict[str, list[RecordedEvent]]:
        """Each book's own events, and among them those of the whole account."""
        events: dict[str, list[RecordedEvent]] = {book.terms.name: [] for book in self.books}
        for event in self.events:
            for name in events if event.book is None else [event.book]:
                events[name].append(event)
        return events


def read_run(connection: sqlite3.Connection) -> RunRecord:
    """Read a journal as it stood at one instant, since a daemon may be writing to it."""
    connection.execute("SAVEPOINT reading")
    try:
        facts = read_facts(connection)
        books = _read_books(connection)
        events = [RecordedEvent(*row) for row in connection.execute(_EVENTS)]
    except sqlite3.DatabaseError as error:
        raise UserError(f"The journal is damaged: {error}. Restore it from a copy.") from error
    connection.execute("RELEASE reading")
    if not books:
        raise UserError("The journal holds no book yet. Try again once the daemon has started.")
    return RunRecord(facts, books, _total(books), events)


def _read_books(connection: sqlite3.Connection) -> list[BookRecord]:
    fills = _by_time(_numbers(connection.execute(_FILLS)).view(_FILL).ravel())
    orders = dict(connection.execute(_FILLED_ORDERS))
    funding = dict(connection.execute("SELECT book, total(amount) FROM payments GROUP BY book"))
    return [
        _read_book(
            connection,
            book,
            terms,
            fills.compress(fills["book"] == book),
            orders.get(book, 0),
            funding.get(book, 0.0),
        )
        for book, terms in read_terms(connection).items()
    ]


def _read_book(
    connection: sqlite3.Connection,
    book: int,
    terms: BookTerms,
    fills: NDArray[np.void],
    orders: int,
    funding: float,
) -> BookRecord:
    columns = _numbers(connection.execute(_DECISIONS, (book,))).T
    time_ms, day = columns[:2].astype(np.int64, order="C")
    close, target, position, equity = columns[2:].copy()
    capital, multiplier = float(terms.capital), float(terms.multiplier)
    price = close * _roll_factors(connection, book, time_ms)
    fills["value"] *= multiplier
    curves = Curve(capital, equity, day), Curve.holding(capital, price, day)
    held_value = position * close * multiplier
    track = Track(time_ms, *curves, held_value, fills, orders, funding, half_step_bps(close))
    return BookRecord(terms, track, close, target, position, _models(connection, book, time_ms))


def _numbers(cursor: sqlite3.Cursor) -> Floats:
    """Return the rows as floats, which hold any time in milliseconds exactly. NULL is NaN."""
    cells = np.fromiter(chain.from_iterable(cursor), np.float64)
    return cells.reshape(-1, len(cursor.description))


def _models(connection: sqlite3.Connection, book: int, time_ms: Integers) -> pl.Series:
    """Return each decision's model. They change seldom, so only the changes are fetched."""
    changes = [(np.iinfo(np.int64).min, None)]
    while change := connection.execute(_NEXT_MODEL, (book, *changes[-1])).fetchone():
        changes.append(change)
    since_ms, names = zip(*changes, strict=True)
    return pl.Series(names, dtype=pl.String)[np.searchsorted(since_ms, time_ms, side="right") - 1]


def _roll_factors(connection: sqlite3.Connection, book: int, time_ms: Integers) -> Floats:
    """Return what restates each close in the first contract's prices."""
    since_ms, ratios = _numbers(connection.execute(_ROLLS, (book,))).T
    return np.cumprod([1.0, *ratios])[np.searchsorted(since_ms, time_ms, side="right")]


def _by_time(fills: NDArray[np.void]) -> NDArray[np.void]:
    return fills.take(np.argsort(fills["time_ms"], kind="stable"))


def _total(books: Sequence[BookRecord]) -> Track:
    """Add the books up at every close of any of them. A book stands still between its own."""
    tracks = [book.track for book in books]
    if len(tracks) == 1:
        return tracks[0]
    close_ms = np.concatenate([book.track.time_ms + book.terms.interval_ms for book in books])
    order = np.argsort(close_ms, kind="stable")
    moments = last_of_each(close_ms[order])

    def change(columns: Sequence[Floats]) -> Floats:
        steps = np.concatenate([np.diff(column, prepend=0.0) for column in columns])
        return np.cumsum(steps[order])[moments]

    def summed(curves: Sequence[Curve]) -> Curve:
        capital = sum(curve.capital for curve in curves)
        days = np.maximum.accumulate(np.concatenate([c.trading_day for c in curves])[order])
        return Curve(
            capital, capital + change([c.equity - c.capital for c in curves]), days[moments]
        )

    return Track(
        close_ms[order][moments] - min(book.terms.interval_ms for book in books),
        summed([track.curve for track in tracks]),
        summed([track.buy_and_hold for track in tracks]),
        change([np.abs(track.held_value) for track in tracks]),
        _by_time(np.concatenate([track.fills for track in tracks])),
        sum(track.orders for track in tracks),
        sum(track.funding for track in tracks),
        min(track.half_step_bps for track in tracks),
    )
