"""Who may read the state folder, and what a damaged status.json does."""

import json
import os

import pytest

from service.cli.status import read_status
from service.errors import UserError
from tests.waiting import wait_for


def modes(folder):
    return {(path.is_dir(), path.stat().st_mode & 0o777) for path in [folder, *folder.rglob("*")]}


@pytest.fixture
def state(tillerd, tmp_path):
    """The folder of a daemon that was killed, in a shell that lets everyone read new files."""
    usual = os.umask(0o022)
    folder = tmp_path / "state"
    (folder / "models").mkdir(parents=True)
    for left_by_an_earlier_release in ("lock", "summary.json", "models/old.safetensors"):
        (folder / left_by_an_earlier_release).touch()
    tillerd.replay_quiet_prices("buy-and-hold")
    with tillerd.daemon():
        wait_for((folder / "status.json").exists)
    yield folder
    os.umask(usual)


def test_the_state_stays_private_through_a_report_a_backup_and_a_restore(tillerd, state, tmp_path):
    private = {(True, 0o700), (False, 0o600)}
    tillerd("report", state)
    tillerd("backup", state / "copy.zip")
    assert modes(state) == private

    state.rename(tmp_path / "aside")
    tillerd("restore", tmp_path / "aside/copy.zip")
    assert modes(state) == private


def test_a_damaged_status_is_called_that(tillerd, state):
    path = state / "status.json"
    whole = json.loads(path.read_text())
    book = whole["books"][0]
    shapes = [[], None, 1, {}, {"books": None}, {"books": {}}, whole | {"books": [1]}]
    shapes += [whole | {"time_ms": 1e300}, whole | {"name": "\ud800"}]
    for risk in ({"capital": 0}, {"equity": "1"}, {"equity": float("nan")}, {"switches": []}):
        shapes.append(whole | {"books": [book | {"risk": book["risk"] | risk}]})
    texts = ["", "\0" * 99, "[" * 100_000, "9" * 5000, json.dumps(whole)[:-9]]

    assert read_status(state)["books"] == whole["books"]
    for text in [*texts, *map(json.dumps, shapes)]:
        path.write_text(text)
        with pytest.raises(UserError, match="is damaged"):
            read_status(state)
    assert "safe to delete" in tillerd("status", "--json", code=2)
