"""Queries that the daemon, the audit and the reports share."""

import json
import sqlite3
from typing import Any

from adapters.bars import Bar
from service.journal.terms import BookTerms


def read_facts(connection: sqlite3.Connection) -> dict[str, Any]:
    """Return what the journal says of its run, such as its mode, venue and account."""
    return {key: json.loads(value) for key, value in connection.execute("SELECT * FROM run")}


def read_terms(connection: sqlite3.Connection) -> dict[int, BookTerms]:
    """Return each book's terms by its id, in the order in which the books were begun."""
    rows = connection.execute("SELECT id, terms FROM books ORDER BY id")
    return {book_id: BookTerms(**json.loads(terms)) for book_id, terms in rows}


def read_bars(
    connection: sqlite3.Connection, book_id: int | None, clause: str, *values: int
) -> list[Bar]:
    """Return the book's bars that `clause`, the end of an SQL query, picks and orders."""
    query = f"SELECT {', '.join(Bar._fields)} FROM bars WHERE book = ? {clause}"  # noqa: S608
    return list(map(Bar._make, connection.execute(query, (book_id, *values))))
