"""A consistent copy of a state folder in one zip file, taken while the daemon runs."""

import os
import shutil
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from adapters.support.disk import sync
from adapters.times.wall_clock import wall_ms
from service.config.state_folder import JOURNAL_NAME, LOCK_NAME
from service.control import queue
from service.control.commands import Command
from service.errors import UserError
from service.journal.database import RESTORED, lock_state, open_for_commands, open_readonly
from service.models.store import MODELS_FOLDER


def back_up(state_dir: Path, archive: Path) -> None:
    """Write the archive whole or not at all."""
    open_readonly(state_dir).close()
    if os.path.lexists(archive):
        raise UserError(f"{archive} exists. Choose another name, or remove it.")
    with _explained(f"Cannot write {archive}"), _scratch(archive.parent) as scratch:
        draft = scratch / "draft.zip"
        draft.touch(mode=0o600)
        with ZipFile(draft, "w", ZIP_DEFLATED, strict_timestamps=False) as zipped:
            # The journal goes first: a model is on disk before any row refers to it.
            for database in sorted(state_dir.glob("*.sqlite")):
                zipped.write(_snapshot(database, scratch / database.name), database.name)
            for model in sorted((state_dir / MODELS_FOLDER).rglob("*")):
                _add_if_present(zipped, model, model.relative_to(state_dir))
        sync(draft)
        draft.rename(archive)
        sync(archive.parent)


def restore_to(state_dir: Path, archive: Path) -> None:
    """Unpack into a folder that holds no state. Nothing appears there until all is checked."""
    with lock_state(state_dir), _explained(f"Cannot restore {archive}"):
        if any(state_dir.glob("*.sqlite*")) or (state_dir / MODELS_FOLDER).exists():
            raise UserError(f"{state_dir} already holds state. Move it aside, and restore again.")
        with ZipFile(archive) as zipped, _scratch(state_dir) as scratch:
            _unpack(zipped, scratch)
            _hold(scratch)
            # The journal goes last, so that a daemon never finds it without its models.
            for entry in sorted(scratch.iterdir(), key=lambda path: path.name == JOURNAL_NAME):
                entry.rename(state_dir / entry.name)
        sync(state_dir)


def _unpack(zipped: ZipFile, folder: Path) -> None:
    if JOURNAL_NAME not in zipped.namelist() or LOCK_NAME in zipped.namelist():
        raise UserError(f"{zipped.filename} is not a backup. Give a file from `tillerd backup`.")
    if sum(member.file_size for member in zipped.infolist()) > shutil.disk_usage(folder).free:
        raise UserError(f"{zipped.filename} needs more room than {folder.parent} has.")
    zipped.extractall(folder)  # it checks each CRC, and writes nothing outside the folder
    for path in folder.rglob("*"):
        sync(path)


def _hold(folder: Path) -> None:
    """A backup knows nothing of later halts and trades, so a person must look before it trades."""
    with closing(open_for_commands(folder)) as connection:
        connection.execute("REPLACE INTO run VALUES (?, ?)", (RESTORED, str(wall_ms())))
        queue.post(connection, Command("hold", wall_ms(), reason="restored from a backup"))


def _snapshot(database: Path, copy: Path) -> Path:
    """Copy in one read transaction, which in WAL mode holds up no writer."""
    source = sqlite3.connect(f"{database.resolve().as_uri()}?mode=ro", uri=True)
    with closing(source), closing(sqlite3.connect(copy)) as target:
        source.backup(target)
        (verdict,) = target.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise UserError(f"{database} is damaged: {verdict}. Keep your earlier backups.")
    return copy


def _add_if_present(zipped: ZipFile, path: Path, name: Path) -> None:
    with suppress(FileNotFoundError):  # the temporary file of a model being saved
        if path.is_file():
            zipped.write(path, name)


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    with TemporaryDirectory(dir=parent, prefix=".tillerd-") as name:
        yield Path(name)


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{failure}: {error.strerror}.") from error
    except (BadZipFile, zlib.error, EOFError, RuntimeError, sqlite3.DatabaseError) as error:
        raise UserError(f"{failure}: {error}.") from error
