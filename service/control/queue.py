"""The queue that carries an operator's commands to the daemon, or to its next start."""

import json
import sqlite3
from dataclasses import asdict

from service.control.commands import Command, Reply


def post(connection: sqlite3.Connection, command: Command) -> int:
    """Defaults are left out, so that a daemon of an earlier release can read it too."""
    request = {key: value for key, value in asdict(command).items() if value or key == "issued_ms"}
    with connection:
        (command_id,) = connection.execute(
            "INSERT INTO commands (request) VALUES (?) RETURNING id", (json.dumps(request),)
        ).fetchone()
    return int(command_id)


def unanswered(connection: sqlite3.Connection, after_id: int = 0) -> list[tuple[int, Command]]:
    rows = connection.execute(
        "SELECT id, request FROM commands WHERE id > ? AND reply IS NULL ORDER BY id", (after_id,)
    )
    return [(command_id, Command(**json.loads(request))) for command_id, request in rows]


def reply_to(connection: sqlite3.Connection, command_id: int) -> Reply | None:
    (reply,) = connection.execute(
        "SELECT reply FROM commands WHERE id = ?", (command_id,)
    ).fetchone()
    return Reply(**json.loads(reply)) if reply else None
