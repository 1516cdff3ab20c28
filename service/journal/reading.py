"""Small queries that the daemon, the commands and the reports share."""

import json
import sqlite3
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from service.errors import UserError
from service.events import State
from service.journal.rows import BookChanges, BookTerms, MarketTerms

state_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class StoredMarket(NamedTuple):
    id: int
    book: int
    terms: MarketTerms


def read_facts(connection: sqlite3.Connection) -> dict[str, Any]:
    """Return what the journal says of its run, such as its mode, venue and account."""
    return {key: json.loads(value) for key, value in connection.execute("SELECT * FROM run")}


def read_terms(connection: sqlite3.Connection) -> dict[int, BookTerms]:
    """Return each book's terms by its id, in the order in which the books were begun."""
    rows = connection.execute("SELECT id, terms FROM books ORDER BY id")
    return {book_id: BookTerms(**json.loads(terms)) for book_id, terms in rows}


def read_markets(connection: sqlite3.Connection) -> list[StoredMarket]:
    rows = connection.execute("SELECT id, book, terms FROM markets ORDER BY id")
    return [StoredMarket(row[0], row[1], MarketTerms(**json.loads(row[2]))) for row in rows]


def read_changes(connection: sqlite3.Connection) -> dict[int, BookChanges]:
    return {
        book_id: read_state(connection, f"book/{book_id}/changes", BookChanges)
        or BookChanges(Decimal(terms.capital))
        for book_id, terms in read_terms(connection).items()
    }


def read_state(connection: sqlite3.Connection, key: str, kind: type[State]) -> State | None:
    """A stored field that the class lacks is an error, so a rename cannot silently reset it."""
    row = connection.execute("SELECT value FROM state WHERE key = ?", (key,)).fetchone()
    try:
        state: State | None = row and state_adapter(kind).validate_json(row[0], extra="forbid")
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise UserError(
            f"The journal's state {key!r} cannot be read at {field!r}. Upgrade tillerd if a newer "
            "one wrote it, or restore a backup."
        ) from None
    return state
