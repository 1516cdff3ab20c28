"""The folder of `tillerd replay`: whose run it holds, and whether that run got to its end."""

import hashlib
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from service.config.state_folder import JOURNAL_NAME, STATUS_NAME
from service.errors import UserError
from service.journal.database import is_locked, open_for_commands, open_readonly
from service.journal.reading import read_facts
from service.reports.results import RESULT_FILES, STATEMENT_FILES, is_users_own

if TYPE_CHECKING:
    from service.config.schema import Settings

FINGERPRINT, FINISHED = "fingerprint", "finished"  # facts in the journal

_WORKING_FILES = (*(JOURNAL_NAME + end for end in ("", "-wal", "-shm")), STATUS_NAME)


def fingerprint_of(settings: "Settings") -> str:
    """Two replays that have the same one make the same journal."""
    text = ascii(settings.model_dump(exclude={"state_dir": True, "replay": {"speed"}}))
    inputs = [path for book in settings.books for path in (book.file, book.model, book.funding)]
    for path in filter(None, [*inputs, settings.contracts_file, settings.replay.fx]):
        for file in filter(Path.is_file, [path, *sorted(path.glob("*"))]):
            text += f" {file.stat().st_size} {file.stat().st_mtime_ns}"
    return hashlib.sha256(text.encode()).hexdigest()


def holds_another_run(folder: Path, fingerprint: str, *, overwrite: bool) -> bool:
    """Refuse a folder that may not be used. This replay, if it was interrupted, is no other run."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --out a folder.")
    if is_locked(folder):
        raise UserError(f"Another tillerd is running on {folder}. Choose another --out.")
    facts = _facts(folder)
    results = [(folder / name).exists() for name in RESULT_FILES]
    if facts.get(FINGERPRINT) == fingerprint and not (FINISHED in facts and all(results)):
        return False
    if facts.get("mode", "replay") != "replay":
        raise UserError(f"{folder} holds the state of a daemon. Choose another --out.")
    if not overwrite and (facts.get("decided") or any(results)):
        raise UserError(f"{folder} already holds a run. Choose another --out, or --overwrite.")
    return bool(facts) or any(results)


def is_unfinished_replay(folder: Path) -> bool:
    with closing(open_readonly(folder)) as connection:
        facts = read_facts(connection)
    return FINGERPRINT in facts and FINISHED not in facts


def remove_results(folder: Path) -> None:
    for name in (*RESULT_FILES, *(x for x in STATEMENT_FILES if not is_users_own(folder / x))):
        (folder / name).unlink(missing_ok=True)


def remove_run(folder: Path) -> None:
    """Bundles stay: they are named by their content, and the next replay may be given one."""
    remove_results(folder)
    for name in _WORKING_FILES:
        (folder / name).unlink(missing_ok=True)


def _facts(folder: Path) -> dict[str, Any]:
    """Return what the folder's journal says of its run: nothing, if there is none."""
    if not (folder / JOURNAL_NAME).exists():
        return {}
    with closing(open_for_commands(folder)) as connection:
        facts = read_facts(connection)
        if connection.execute(
            "SELECT 1 FROM decisions UNION ALL SELECT 1 FROM parts WHERE name = 'decisions'"
        ).fetchone():
            facts["decided"] = True
    return facts
