import sqlite3
import zipfile
from contextlib import closing

import pytest

from service.errors import UserError
from service.journal.backup import back_up, restore_to
from service.journal.database import create_or_open, lock_state
from tests.servers import metric, metric_reaches


def rows(folder, query):
    with closing(sqlite3.connect(folder / "journal.sqlite")) as journal:
        return journal.execute(query).fetchall()


async def test_a_running_daemons_backup_restores_to_a_daemon_that_holds(tillerd, tmp_path):
    tillerd.replay_quiet_prices("momentum")
    with tillerd.daemon():
        await metric_reaches(tillerd.port, "tillerd_fills_total", 3)
        tillerd("backup", tmp_path / "backup.zip")
    assert (tmp_path / "backup.zip").stat().st_mode & 0o077 == 0

    tillerd.variables["TILLERD_STATE_DIR"] = str(tmp_path / "restored")
    assert "start halted" in tillerd("restore", tmp_path / "backup.zip")
    decisions = rows(tmp_path / "restored", "SELECT time_ms, target FROM decisions")
    original = rows(tmp_path / "state", "SELECT time_ms, target FROM decisions")
    assert decisions == original[: len(decisions)]
    quantities = [
        float(each) for (each,) in rows(tmp_path / "restored", "SELECT quantity FROM fills")
    ]
    assert len(quantities) >= 3

    with tillerd.daemon():
        await metric_reaches(tillerd.port, "tillerd_decisions_total", len(decisions) + 10)
        assert await metric(tillerd.port, "tillerd_switch_on", switch="operator-hold") == 1
        assert await metric(tillerd.port, "tillerd_position") == pytest.approx(sum(quantities))
        tillerd("resume")
        await metric_reaches(tillerd.port, "tillerd_fills_total", len(quantities) + 1)


@pytest.fixture
def state(tmp_path):
    (tmp_path / "state/models").mkdir(parents=True)
    (tmp_path / "state/models/a.safetensors").write_bytes(b"weights")
    create_or_open(tmp_path / "state").close()
    return tmp_path / "state"


@pytest.fixture
def archive(state, tmp_path):
    back_up(state, tmp_path / "backup.zip")
    return tmp_path / "backup.zip"


def test_it_holds_models_and_what_is_committed_but_no_open_transaction(state, tmp_path):
    with closing(create_or_open(state)) as journal:
        journal.execute("INSERT INTO run VALUES ('committed', '1')")
        journal.commit()
        journal.execute("INSERT INTO run VALUES ('half done', '1')")
        back_up(state, tmp_path / "backup.zip")
    restore_to(tmp_path / "new", tmp_path / "backup.zip")
    assert rows(tmp_path / "new", "SELECT key FROM run") == [("committed",), ("restored_ms",)]
    assert (tmp_path / "new/models/a.safetensors").read_bytes() == b"weights"


def test_nothing_is_ever_overwritten(state, archive, tmp_path):
    with pytest.raises(UserError, match="exists"):
        back_up(state, archive)
    with pytest.raises(UserError, match="already holds state"):
        restore_to(state, archive)
    with lock_state(tmp_path / "new"), pytest.raises(UserError, match="already running"):
        restore_to(tmp_path / "new", archive)


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-40], lambda data: data[:200] + bytes(20) + data[220:], lambda _: b""],
    ids=["cut short", "garbled", "empty"],
)
def test_a_damaged_backup_restores_nothing(archive, tmp_path, damage):
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(UserError, match="Cannot restore"):
        restore_to(tmp_path / "new", archive)
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["lock"]


def test_a_damaged_journal_is_not_passed_off_as_a_backup(state, tmp_path):
    with (state / "journal.sqlite").open("r+b") as journal:
        journal.seek(-4096, 2)
        journal.write(b"\xff" * 4096)
    with pytest.raises(UserError, match=r"damaged|malformed"):
        back_up(state, tmp_path / "backup.zip")
    assert [path.name for path in tmp_path.iterdir()] == ["state"]


def test_another_zip_file_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as other:
        other.writestr("cat.jpg", "")
    with pytest.raises(UserError, match="not a backup"):
        restore_to(tmp_path / "new", tmp_path / "photos.zip")


def test_a_missing_folder_or_journal_is_a_plain_mistake(state, tmp_path):
    with pytest.raises(UserError, match="Cannot write"):
        back_up(state, tmp_path / "nowhere/backup.zip")
    with pytest.raises(UserError, match="no journal"):
        back_up(tmp_path, tmp_path / "backup.zip")
