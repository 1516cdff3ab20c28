"""`tillerd replay`: the daemon on a file, into a folder of results."""

import asyncio
import hashlib
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from service.daemon import open_daemon
from service.errors import UserError
from service.journal.database import JOURNAL_NAME, create_or_open, is_locked
from service.journal.reading import read_facts
from service.loops.replay import ReplayLoop
from service.settings import Settings
from service.state_folder import STATUS_NAME
from strategies.policy import Progress

_RESULTS = ("summary.json", "decisions.csv", "report.html")
_WORKING_FILES = (*(JOURNAL_NAME + end for end in ("", "-wal", "-shm")), STATUS_NAME)


def replay_to_folder(
    settings: Settings, progress: Progress, tell: Callable[[str], None], *, overwrite: bool = False
) -> None:
    """Fill the journal in `state_dir`. The same replay, if it was interrupted there, goes on."""
    folder = settings.state_dir
    fingerprint = _fingerprint(settings)
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --out a folder.")
    if is_locked(folder):
        raise UserError(f"Another tillerd is running on {folder}. Choose another --out.")
    facts = _facts(folder)
    results = [(folder / name).exists() for name in _RESULTS]
    interrupted = facts.get("fingerprint") == fingerprint and not all(results)
    if (facts or any(results)) and not interrupted:
        if facts.get("mode", "replay") != "replay":
            raise UserError(f"{folder} holds the state of a daemon. Choose another --out.")
        if not overwrite and (facts.get("decided") or any(results)):
            raise UserError(f"{folder} already holds a run. Choose another --out, or --overwrite.")
        asyncio.run(_rehearse(settings))  # so that a mistake does not cost the earlier run
        _clear(folder)
    asyncio.run(_play(settings, fingerprint, progress, tell))


async def _rehearse(settings: Settings) -> None:
    elsewhere = settings.model_copy(update={"state_dir": settings.state_dir / "rehearsal"})
    async with open_daemon(elsewhere, rehearsal=True):
        pass


async def _play(
    settings: Settings, fingerprint: str, progress: Progress, tell: Callable[[str], None]
) -> None:
    async with open_daemon(settings) as daemon:
        loop = daemon.loop
        assert isinstance(loop, ReplayLoop)
        loop.run.journal.remember("fingerprint", fingerprint)
        loop.run.journal.commit()
        for finding in daemon.findings:
            tell(finding)
        total = loop.bars_left
        await daemon.serve(on_decision=lambda *_: progress(total - loop.bars_left, total))
        if daemon.stopped_early:
            tell("Stopped. The same command goes on from here.")
            raise KeyboardInterrupt
        for player in loop.players:
            player.require_a_window()


def _fingerprint(settings: Settings) -> str:
    text = settings.model_dump_json(exclude={"state_dir": True, "replay": {"speed"}})
    for path in (path for book in settings.books for path in (book.file, book.model) if path):
        text += f" {path.stat().st_size} {path.stat().st_mtime_ns}" if path.exists() else ""
    return hashlib.sha256(text.encode()).hexdigest()


def _facts(folder: Path) -> dict[str, Any]:
    """Return what the folder's journal says of its run: nothing, if there is none."""
    if not (folder / JOURNAL_NAME).exists():
        return {}
    with closing(create_or_open(folder)) as connection:
        facts = read_facts(connection)
        if connection.execute("SELECT 1 FROM decisions").fetchone():
            facts["decided"] = True
    return facts


def _clear(folder: Path) -> None:
    """Bundles stay: they are named by their content, and the next replay may be given one."""
    for name in (*_RESULTS, *_WORKING_FILES):
        (folder / name).unlink(missing_ok=True)
