"""A strategy in a file of the user's own, with nothing installed."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from service.config.loading import load_settings
from service.errors import UserError
from strategies.catalog import load_strategy
from strategies.errors import StrategyError
from tests.in_process import tillerd
from tests.service.support import random_walk, write_csv

RULE = """\
import numpy as np
from my_neighbour import SIZE

class Mine:
    learns, schedule = False, None

    def __init__(self, preset, options):
        self.lookback_bars = options.get("bars", 5)

    def policy(self, model):
        return self

    def signals(self, prices):
        late = prices.close[self.lookback_bars - 1 :]
        return np.sign(late - prices.close[: len(late)])[:, None]

    def target(self, signal, previous_target):
        return SIZE * signal[0]
"""


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my rules").mkdir()
    Path("my rules/mine.py").write_text(RULE)
    Path("my rules/my_neighbour.py").write_text("SIZE = 0.5")
    write_csv(tmp_path / "prices.csv", random_walk(200))


def test_its_backtest_is_audited_from_another_folder(tmp_path, monkeypatch):
    tillerd("replay", "prices.csv", "--strategy", "my rules/mine.py:Mine", "--out", "run")
    monkeypatch.chdir("my rules")
    assert "196 decisions recomputed: none" in tillerd("audit", tmp_path / "run")


def test_a_configuration_counts_the_path_from_its_own_folder(tmp_path):
    config = tmp_path / "my rules/tillerd.toml"
    config.write_text('mode = "replay"\n[[books]]\nstrategy = "mine.py:Mine"\nfile = "prices.csv"')
    (book,) = load_settings(config).books
    assert load_strategy(book.strategy).name == f"{tmp_path}/my rules/mine.py:Mine"


def test_another_process_runs_the_code_that_was_loaded():
    pickled = pickle.dumps(load_strategy("my rules/mine.py:Mine", options={"bars": 7}))
    Path("my rules/mine.py").write_text("half an edit")
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).policy(None).lookback_bars)"
    assert subprocess.check_output([sys.executable, "-c", script], input=pickled) == b"7\n"


@pytest.mark.parametrize("edited", ["mine.py", "my_neighbour.py"])
def test_a_sweep_does_not_go_on_with_changed_code(edited):
    words = ["sweep", "prices.csv", "--strategy", "my rules/mine.py:Mine", "--range", "bars=2..9"]
    words += ["--trials", 2, "--workers", 1, "--out", "sweep", "--json"]
    assert json.loads(tillerd(*words))["trials"] == 2
    with Path("my rules", edited).open("a") as file:
        file.write("\nSIZE = 1\n")
    with pytest.raises(UserError, match="other code"):
        tillerd(*words)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("import numpy as np", "import numpi", r"line 1, in <module>:\n +import numpi\nModuleNot"),
        ("class Mine:", "class Mine", r"line 4:\n +class Mine\nSyntaxError"),
        ('.get("bars", 5)', '["bars"]', r"line 8, in __init__:\n.*\nKeyError: 'bars'"),
        ("return self\n", "return slef\n", r"line 11, in policy:\n.*\nNameError"),
    ],
)
def test_an_error_starts_with_the_users_own_line(right, wrong, message, tmp_path):
    Path("my rules/mine.py").write_text(RULE.replace(right, wrong))
    with pytest.raises(StrategyError, match=f"^{tmp_path}/my rules/mine.py, {message}"):
        load_strategy("my rules/mine.py:Mine").policy(None)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("my rules/mine.py", "mine.py:MyStrategy"),
        ("my rules/mine.py:Yours", "no class or function called 'Yours'"),
        ("gone.py:Mine", "Cannot read the strategy .*gone.py"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(StrategyError, match=message):
        load_strategy(name)
