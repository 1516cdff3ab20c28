"""Ctrl-C, at moments that a plug-in picks from inside the process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers import running
from tests.service.support import Service, install_plugin, random_walk, tillerd, write_csv
from tests.waiting import PATIENCE_S, wait_for

TILLERD = Path(sys.executable).with_name("tillerd")
PLUG_IN = """
import signal, time

def press():
    signal.raise_signal(signal.SIGINT)

class Finaliser:
    def __del__(self):
        press()

def press_in_a_library():
    try:
        press()
    except KeyboardInterrupt:
        pass
    raise RuntimeError("as a compiled library would tell it")

def press_in_an_import():
    import fragile

def build(preset, options):
    globals()[options["moment"]]()
    time.sleep(3600)
"""
FRAGILE = """
import os, plug_in
try:
    plug_in.press()
except KeyboardInterrupt:
    os.abort()
"""


def hear_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture
def prices(tmp_path):
    return write_csv(tmp_path / "prices.csv", random_walk(500))


@pytest.mark.parametrize("moment", ["Finaliser", "press_in_a_library", "press_in_an_import"])
def test_ctrl_c_is_never_lost_and_ends_quietly(tmp_path, prices, moment):
    variables = install_plugin(tmp_path, {"tillerd.strategies": {"plug-in": "plug_in:build"}})
    (tmp_path / "plug_in.py").write_text(PLUG_IN)
    (tmp_path / "fragile.py").write_text(FRAGILE)
    words = "train", prices, "--strategy", "plug-in", "--set", f"moment={moment}", "--out", "model"
    ended = subprocess.run(
        [TILLERD, *words],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        preexec_fn=hear_ctrl_c,
        timeout=PATIENCE_S,
    )
    assert (ended.returncode, ended.stderr) == (130, b"")


def test_an_interrupted_replay_goes_on_even_after_a_report_of_its_part(tmp_path, prices):
    watcher = Service(tmp_path, "")
    folder, replay = watcher.state, ("replay", prices, "--strategy", "momentum", "--out")
    command = TILLERD, *replay, folder, "--speed", "5"
    with running(*command, stderr=subprocess.DEVNULL, preexec_fn=hear_ctrl_c) as process:
        wait_for(lambda: watcher.count("decisions"))
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE_S) == 130
    assert not (folder / "summary.json").exists()
    assert "has not finished" in tillerd("report", folder).stderr
    tillerd(*replay, folder)
    tillerd(*replay, tmp_path / "whole")
    assert (folder / "decisions.csv").read_text() == (tmp_path / "whole/decisions.csv").read_text()
    assert "has not finished" not in tillerd("report", folder).stderr


def test_an_interrupted_demo_leaves_nothing(tmp_path):
    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "preexec_fn": hear_ctrl_c}
    with running(TILLERD, "demo", **options) as process:
        wait_for((tmp_path / "tillerd-demo/sp500.csv").exists)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate(timeout=PATIENCE_S)[1]
    assert (process.returncode, list(tmp_path.iterdir())) == (130, [])
