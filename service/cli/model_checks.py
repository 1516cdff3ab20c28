"""Checks of `promote` and `rollback` on the journal alone, since the daemon may be stopped."""

import sqlite3

from adapters.market import Instrument
from service.config.specs import BookPlan
from service.control import queue
from service.errors import UserError
from service.journal.reading import read_state, read_terms
from service.journal.rows import BookTerms
from service.models.registry import RegistryState
from strategies.bundle import Model
from strategies.catalog import load_strategy

_CHANGE_OF_DEPTH = {"promote": 1, "rollback": -1}


def check_promotion(connection: sqlite3.Connection, book: str | None, model: Model) -> None:
    _, terms = _terms(connection, book)
    strategy = load_strategy(terms.strategy, terms.preset, terms.options)
    BookPlan((Instrument(terms.instrument),), terms.interval_ms, strategy).policy_of(model)


def check_rollback(connection: sqlite3.Connection, book: str | None) -> None:
    """Commands that still wait for the daemon count, as they will come first."""
    book_id, terms = _terms(connection, book)
    name = terms.name
    connection.execute("BEGIN")  # one snapshot, while a daemon may be answering them
    state = read_state(connection, f"book/{book_id}/models", RegistryState)
    waiting = [each for _, each in queue.unanswered(connection) if each.book in (None, name)]
    depth = len(state.lineage) if state else 0
    if depth + sum(_CHANGE_OF_DEPTH.get(each.action, 0) for each in waiting) < 2:
        raise UserError(f"Book {name!r} has no earlier model to go back to.")


def _terms(connection: sqlite3.Connection, book: str | None) -> tuple[int, BookTerms]:
    chosen = [each for each in read_terms(connection).items() if book in (None, each[1].name)]
    if len(chosen) != 1:
        raise UserError(f"The journal has {len(chosen)} books. Name one with --book.")
    return chosen[0]
