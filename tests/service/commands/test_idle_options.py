"""Nothing that a user states is passed over in silence."""

from pathlib import Path

import pytest

from service.config.idle_settings import idle_settings
from service.config.loading import load_settings
from service.errors import UserError
from tests.in_process import tillerd
from tests.service.support import random_walk, write_csv

EXAMPLES = Path(__file__).parents[3] / "deploy/examples"
BOOK = '[[books]]\nstrategy = "rrl"\ninstrument = "BTC/USDT"\ninterval = "5m"\n'


@pytest.fixture(autouse=True)
def prices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_csv(tmp_path / "prices.csv", random_walk(200))


@pytest.mark.parametrize(
    "words",
    [
        "replay --strategy rrl --out out",
        "train --strategy rrl --out out",
        "sweep --strategy rrl",
        "study rrl --out out",
        "study lstm-ddpg --out out",
        "data inspect",
    ],
)
def test_contracts_need_an_instrument(words, prices):
    with pytest.raises(UserError, match="Say which one with --instrument"):
        tillerd(*words.split(), prices, "--contracts", "terms.toml")


@pytest.mark.parametrize("limit", ["--max-drawdown", "--max-daily-loss"])
@pytest.mark.parametrize("command", ["replay", "sweep"])
def test_a_limit_needs_its_switch(command, limit, prices):
    with pytest.raises(UserError, match="not both"):
        tillerd(command, prices, *f"--strategy rrl --out o --no-kill-switches {limit} 0.1".split())


def test_a_bundle_that_is_never_retrained_takes_no_other_recipe(prices):
    recipe = "--strategy lstm-ddpg --seed 3 --set members=1 --set max_updates=2"
    tillerd("train", prices, *recipe.split(), "--out", "model")
    replay = "replay", prices, *recipe.split(), "--model", "model", "--out", "out"
    for change, told in [
        ("--seed 4", "seed = 3, so 4"),
        ("--preset paper", "preset = default, so paper"),
        ("--set members=2", "members = 1, so 2"),
    ]:
        with pytest.raises(UserError, match=f"{told} would have no effect"):
            tillerd(*replay, *change.split())


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (f"venue.port = 7497\n{BOOK}", "venue.port"),
        (f"risk.kill_switches = false\nrisk.max_drawdown = 0.1\n{BOOK}", "risk.max_drawdown"),
        (f"mqtt.port = 1883\n{BOOK}", "mqtt.port"),
        (f"contracts_file = 'terms.toml'\n{BOOK}", "contracts_file"),
        (f"{BOOK}periods = ['morning']", "books[1].periods"),
        (f"{BOOK}file = 'prices.csv'", "books[1].file"),
        (f"{BOOK}read.zone = 'UTC'", "books[1].read"),
    ],
)
def test_a_setting_that_nothing_reads_is_named(tmp_path, text, key):
    (config := tmp_path / "tillerd.toml").write_text(f"venue.name = 'okx'\n{text}")
    (sentence,) = idle_settings(load_settings(config))
    assert sentence.startswith(f"`{key}` has no effect")


def test_the_configurations_that_we_ship_have_none(tmp_path, prices):
    tillerd("init", "--config", "paper.toml")
    tillerd("init", "--config", "replay.toml", "--file", prices)
    for config in [*tmp_path.glob("*.toml"), *EXAMPLES.iterdir()]:
        assert idle_settings(load_settings(config)) == [], config


def test_demo_is_refused_where_it_would_not_keep_money_safe(tmp_path):
    (config := tmp_path / "tillerd.toml").write_text(f"venue = {{name='ibkr', demo=true}}\n{BOOK}")
    with pytest.raises(UserError, match="ibkr would ignore it"):
        load_settings(config)
