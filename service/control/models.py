"""Checks of `promote` and `rollback` on the journal alone, since the daemon may be stopped."""

import sqlite3

from adapters.market import Instrument
from adapters.times.wall_clock import wall_ms
from service.config.specs import BookPlan
from service.errors import UserError
from service.journal import commands
from service.journal.reading import read_terms
from service.journal.terms import BookTerms
from service.journal.writer import Journal
from service.models.registry import KeeperState
from strategies.bundle import Model
from strategies.catalog import load_strategy

_CHANGE_OF_DEPTH = {"promote": 1, "rollback": -1}


def check_promotion(connection: sqlite3.Connection, book: str | None, model: Model) -> None:
    terms = _terms(connection, book)
    strategy = load_strategy(terms.strategy, terms.preset, terms.options)
    BookPlan(Instrument(terms.instrument), terms.interval_ms, strategy).policy_of(model)


def check_rollback(connection: sqlite3.Connection, book: str | None) -> None:
    """Commands that still wait for the daemon count, as they will come first."""
    name = _terms(connection, book).name
    connection.execute("BEGIN")  # one snapshot, while a daemon may be answering them
    state = Journal(connection, wall_ms, simulated=False).load_state(name, "models", KeeperState)
    waiting = [each for _, each in commands.unanswered(connection) if each.book in (None, name)]
    depth = len(state.lineage) if state else 0
    if depth + sum(_CHANGE_OF_DEPTH.get(each.action, 0) for each in waiting) < 2:
        raise UserError(f"Book {name!r} has no earlier model to go back to.")


def _terms(connection: sqlite3.Connection, book: str | None) -> BookTerms:
    chosen = [terms for terms in read_terms(connection).values() if book in (None, terms.name)]
    if len(chosen) != 1:
        raise UserError(f"The journal has {len(chosen)} books. Name one with --book.")
    return chosen[0]
