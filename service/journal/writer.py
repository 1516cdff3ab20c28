"""Writing the journal. Rows gather in memory and reach the disk with the state they led to."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from decimal import Decimal
from functools import cache
from typing import Any, TypeVar

import structlog
from pydantic import TypeAdapter

from adapters.bars import Bar
from adapters.market import Fill, Payment
from adapters.support.wording import storable
from service.errors import UserError
from service.events import Event, EventKind, Listener
from service.journal.reading import read_bars, read_terms
from service.journal.rows import Decision, OrderRecord, Row, fill_row, payment_row, put
from service.journal.terms import BookTerms

State = TypeVar("State")
Clock = Callable[[], int]  # UTC milliseconds

# A book's past rows would be misread if one of these changed.
_BOUND_TERMS = ("instrument", "multiplier", "interval_ms", "strategy", "capital")

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
_log = structlog.get_logger()


class Journal:
    def __init__(self, connection: sqlite3.Connection, clock: Clock, *, simulated: bool) -> None:
        """A simulated run can be redone from its last commit, so it commits only in batches."""
        self.connection = connection
        self.clock = clock
        self.simulated = simulated
        if simulated:  # a power cut may then cost the last batches, but never corrupts the file
            connection.execute("PRAGMA synchronous = NORMAL")
        self.listeners: list[Listener] = []
        self.account = Page(self, None, None)
        self._pages = [self.account]
        self._unsaved: list[Page] = []  # the pages of a commit that failed
        self._events: list[Row] = []
        self._replies: list[tuple[str, int]] = []

    def bind(self, facts: Mapping[str, object]) -> None:
        """Record what this journal is for, and refuse to serve anything else."""
        for key, value in facts.items():
            stored = self.remember(key, value)
            if stored != value:
                raise UserError(
                    f"This journal was begun with {key} = {stored!r}, and cannot go on with "
                    f"{value!r}. Use a new state_dir."
                )

    def remember(self, key: str, first_value: object) -> Any:
        """Return a fact of the run, storing `first_value` if there is none yet."""
        self.connection.execute(
            "INSERT OR IGNORE INTO run VALUES (?, ?)", (key, json.dumps(first_value))
        )
        row = self.connection.execute("SELECT value FROM run WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0])

    def stored_terms(self) -> dict[str, BookTerms]:
        return {terms.name: terms for terms in read_terms(self.connection).values()}

    def open_book(self, terms: BookTerms) -> "Page":
        row = self.connection.execute("SELECT terms FROM books WHERE name = ?", (terms.name,))
        for (stored,) in row.fetchall():
            _check_same_book(json.loads(stored), asdict(terms))
        (book_id,) = self.connection.execute(
            "INSERT INTO books (name, terms) VALUES (?, ?) "
            "ON CONFLICT (name) DO UPDATE SET terms = excluded.terms RETURNING id",
            (terms.name, json.dumps(asdict(terms))),
        ).fetchone()
        self._pages.append(Page(self, book_id, terms.name))
        return self._pages[-1]

    def load_state(self, book: str | None, part: str, kind: type[State]) -> State | None:
        row = self.connection.execute(
            "SELECT value FROM state WHERE key = ?", (_state_key(book, part),)
        ).fetchone()
        state: State | None = _adapter(kind).validate_json(row[0]) if row else None
        return state

    def record(self, event: Event, book_id: int | None) -> None:
        row = None, event.time_ms, book_id, event.kind.value, event.subject, event.detail
        self._events.append(row)
        self.announce(event)

    def announce(self, event: Event) -> None:
        for listener in self.listeners:
            try:
                listener(event)
            except Exception:  # a switch must still flatten when its report fails
                _log.exception("an event listener failed")

    def answer(self, command_id: int, reply: str) -> None:
        self._replies.append((reply, command_id))

    def commit(self, pages: Iterable["Page"] | None = None) -> None:
        """Write all or nothing. After a failure, such as a full disk, the rows stay in memory.

        They then go with the next commit, whichever book makes it.
        """
        self._unsaved = pages = list(dict.fromkeys([*(pages or self._pages), *self._unsaved]))
        with self.connection:
            states = [page.write() for page in pages]
            put(self.connection, "events", self._events)
            for reply in self._replies:
                self.connection.execute("UPDATE commands SET reply = ? WHERE id = ?", reply)
        for page, written in zip(pages, states, strict=True):
            page.forget_rows(written)
        self._unsaved = []
        self._events.clear()
        self._replies.clear()


class Page:
    """One book's part of the journal, or the account's.

    Change a tracked state and add the rows that explain it with no `await` in between.
    """

    def __init__(self, journal: Journal, book_id: int | None, name: str | None) -> None:
        self.journal = journal
        self.book_id = book_id
        self.name = name
        self.clock = journal.clock
        self.bars: list[Bar] = []
        self._decisions: dict[int, Decision] = {}
        self._orders: dict[str, OrderRecord] = {}
        self._fills: list[Row] = []
        self._payments: list[Payment] = []
        self._states: dict[str, Any] = {}
        self._written: dict[str, str] = {}

    def track(self, part: str, first_state: State) -> State:
        """Return the stored state, or `first_state`. Whatever it then holds is committed."""
        stored = self.journal.load_state(self.name, part, type(first_state))
        state = first_state if stored is None else stored
        self._states[_state_key(self.name, part)] = state
        return state

    def last_bars(self, count: int) -> list[Bar]:
        return self._read_bars("ORDER BY time_ms DESC LIMIT ?", count)[::-1]

    def bars_after(self, time_ms: int, count: int) -> list[Bar]:
        return self._read_bars("AND time_ms > ? ORDER BY time_ms LIMIT ?", time_ms, count)

    def _read_bars(self, clause: str, *values: int) -> list[Bar]:
        return read_bars(self.journal.connection, self.book_id, clause, *values)

    def save_decision(self, decision: Decision) -> None:
        self._decisions[decision.time_ms] = decision

    def save_order(self, record: OrderRecord) -> None:
        self._orders[record.order.id] = record

    def add_fill(self, fill: Fill, slippage: Decimal, order_id: str) -> None:
        self._fills.append(fill_row(self.book_id, order_id, fill, slippage))

    def add_payment(self, payment: Payment) -> None:
        self._payments.append(payment)

    def event(self, kind: EventKind, subject: str = "", detail: str = "") -> None:
        event = Event(self.clock(), self.name, kind, subject, storable(detail))
        self.journal.record(event, self.book_id)

    def announce(self, kind: EventKind, **values: Decimal | float | str | None) -> None:
        plain = {key: f"{v:f}" if isinstance(v, Decimal) else v for key, v in values.items()}
        self.journal.announce(Event(self.clock(), self.name, kind, values=plain))

    def secure(self) -> None:
        """Return only once this page, and any latch of the account's, is on disk."""
        if not self.journal.simulated:
            self.journal.commit((self, self.journal.account))

    def write(self) -> dict[str, str]:
        """Add this page to the open transaction. Return the states that it held."""
        connection, book = self.journal.connection, self.book_id
        put(connection, "bars", [(book, *bar) for bar in self.bars])
        put(connection, "decisions", [each.row(book) for each in self._decisions.values()])
        put(connection, "orders", [each.row(book) for each in self._orders.values()])
        put(connection, "fills", self._fills)
        put(connection, "payments", [payment_row(book, each) for each in self._payments])
        states = {
            key: _adapter(type(state)).dump_json(state).decode()
            for key, state in self._states.items()
        }
        changed = [item for item in states.items() if self._written.get(item[0]) != item[1]]
        put(connection, "state", changed)
        return states

    def forget_rows(self, written_states: dict[str, str]) -> None:
        self._written = written_states
        for rows in (self.bars, self._decisions, self._orders, self._fills, self._payments):
            rows.clear()


def _state_key(book: str | None, part: str) -> str:
    return part if book is None else f"{book}/{part}"


def _check_same_book(stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    for term in _BOUND_TERMS:
        if stored[term] != given[term]:
            raise UserError(
                f"Book {given['name']!r} was begun with {term} = {stored[term]}, and cannot go on "
                f"with {given[term]}. Restore the setting, or use a new state_dir."
            )
