"""An operator's commands, carried out on a run."""

import math
import sqlite3

from service.control.commands import Command, Reply
from service.engine.book import Book
from service.engine.run import Run
from service.errors import UserError
from service.status import Switch
from service.trading.switches import NEEDS_RESUME
from strategies.errors import StrategyError


def obey(run: Run, command: Command) -> Reply:
    """Carry out a command in memory. The caller commits."""
    try:
        books = _books_for(run, command)
        if command.action == "resume":
            reply = _resume(run, command, books)
        elif command.action in ("halt", "hold"):
            reply = _halt(run, command, books)
        else:
            reply = _change_model(run, command, books)
    except (UserError, StrategyError) as error:
        return Reply(False, str(error))
    run.on_command()
    return reply


def obey_and_commit(run: Run, command: Command) -> Reply:
    reply = obey(run, command)
    try:
        run.journal.commit()
    except sqlite3.Error as error:
        return Reply(reply.ok, f"{reply.message} It is not yet in the journal: {error}.")
    return reply


def _books_for(run: Run, command: Command) -> list[Book]:
    books = [book for book in run.books if command.book in (None, book.plan.name)]
    if not books:
        names = ", ".join(book.plan.name for book in run.books)
        raise UserError(f"There is no book {command.book!r}. The books are: {names}.")
    return books


def _halt(run: Run, command: Command, books: list[Book]) -> Reply:
    hold = command.action == "hold"
    switches = books[0].trader.switches if command.book else run.portfolio.switches
    reason = f"The operator halted it{f': {command.reason}' if command.reason else '.'}"
    switches.latch(Switch.OPERATOR_HOLD if hold else Switch.OPERATOR, reason)
    effect = "holding the position" if hold else "flattening"
    return Reply(True, f"Halted {command.book or 'every book'}, and {effect}.")


def _resume(run: Run, command: Command, books: list[Book]) -> Reply:
    # A simulated latch has no place on the wall clock, and no money behind it.
    issued_ms = math.inf if run.journal.simulated else command.issued_ms
    cleared = {switch for book in books for switch in book.trader.resume(issued_ms)}
    if command.book is None or len(run.books) == 1:
        cleared.update(run.portfolio.losses.resume(issued_ms))
    left = {switch for book in books for switch in book.trader.switches.in_force}
    message = f"Cleared: {', '.join(sorted(cleared))}." if cleared else "Nothing was cleared."
    if left & NEEDS_RESUME:
        message += (
            f" Still halted by: {', '.join(sorted(left & NEEDS_RESUME))}. That latched after "
            "this command, or holds for the whole account: resume again, without --book."
        )
    elif left:
        message += f" Still on, until it clears by itself: {', '.join(sorted(left))}."
    return Reply(not left & NEEDS_RESUME, message)


def _change_model(run: Run, command: Command, books: list[Book]) -> Reply:
    if len(books) > 1:
        raise UserError("There are several books. Name one with --book.")
    keeper = books[0].keeper
    if command.model and run.plan.store:
        keeper.promote(run.plan.store.load(command.model), "The operator promoted it.")
    else:
        keeper.roll_back()
    return Reply(True, f"Model {keeper.label} now serves {books[0].plan.name}.")
