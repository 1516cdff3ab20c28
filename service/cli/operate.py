"""`tillerd halt` and `resume`. They import little: an operator is in a hurry."""

import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from adapters.times.wall_clock import wall_ms
from service.cli import options
from service.cli.option_groups import with_option_groups
from service.config.state_folder import used_state_folder
from service.control.commands import Command
from service.errors import UserError
from service.journal import commands
from service.journal.database import is_locked, open_for_commands

_REPLY_PATIENCE_S = 15
_LONGEST_NOTE = 500


@dataclass(frozen=True)
class HaltOptions:
    hold: Annotated[bool, typer.Option("--hold", help="Keep the position.")] = False
    book: options.BookName = None
    reason: Annotated[str, typer.Option(metavar="TEXT", help="A note for the journal.")] = ""

    @property
    def action(self) -> Literal["halt", "hold"]:
        return "hold" if self.hold else "halt"

    @property
    def note(self) -> str:
        printable = "".join(c if c.isprintable() else " " for c in self.reason)
        return " ".join(printable.split())[:_LONGEST_NOTE]


@with_option_groups
def halt(how: HaltOptions, config: options.Config = options.DEFAULT_CONFIG) -> None:
    """Flatten and stop trading, until `tillerd resume`.

    Example: tillerd halt --config tillerd.toml --reason "exchange outage"
    """
    send(used_state_folder(config), Command(how.action, wall_ms(), how.book, reason=how.note))


def resume(config: options.Config = options.DEFAULT_CONFIG, book: options.BookName = None) -> None:
    """Clear every halt. After a drawdown halt, the peak starts anew from present equity.

    Example: tillerd resume --config tillerd.toml
    """
    send(used_state_folder(config), Command("resume", wall_ms(), book))


def send(folder: Path, command: Command) -> None:
    """Queue the command, and print the daemon's reply if it is running."""
    with closing(open_for_commands(folder)) as connection:
        require_book(connection, command.book)
        try:
            command_id = commands.post(connection, command)
        except sqlite3.Error as error:
            raise UserError(f"Cannot write the command to {folder}: {error}.") from None
        give_up_at_s = time.monotonic() + _REPLY_PATIENCE_S
        while (reply := commands.reply_to(connection, command_id)) is None and is_locked(folder):
            if time.monotonic() > give_up_at_s:
                typer.echo("The daemon has not answered. The command stays queued.", err=True)
                raise typer.Exit(1)
            time.sleep(0.01)
    if reply is None:
        typer.echo(
            f"The daemon of {folder} is not running, so nothing is traded now. "
            f"The {command.action} is recorded, and comes first at its next start."
        )
    elif reply.ok:
        typer.echo(reply.message)
    else:
        raise UserError(reply.message)


def require_book(connection: sqlite3.Connection, book: str | None) -> None:
    names = [name for (name,) in connection.execute("SELECT name FROM books")]
    if book not in (None, *names):
        raise UserError(f"There is no book {book!r}. The books are: {', '.join(names)}.")
