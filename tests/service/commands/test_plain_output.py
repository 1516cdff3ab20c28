"""What the commands print can be read, and their advice can be followed."""

import json
import math
import re

import pytest
import typer.main

from adapters.times.hours import HOUR_MS
from service.cli.main import app
from service.errors import UserError
from strategies.bundle import load_model
from tests import in_process
from tests.service.support import Service, random_walk, tillerd, write_csv


def replaying(folder, book, top=""):
    write_csv(folder / "prices.csv", random_walk(30))
    top = f'mode = "replay"\nmetrics.enabled = false\n{top}\n'
    config = Service(folder, f'{top}[[books]]\nfile = "prices.csv"\n{book}').config
    return lambda *words: in_process.tillerd(*words, "--config", config)


def test_help_gives_whole_summaries_and_a_word_on_every_option():
    listing = " ".join(tillerd("--help", COLUMNS="60").stdout.partition("Commands:")[2].split())
    assert "..." not in listing
    assert "and test the winner on later bars." in listing
    commands = [typer.main.get_command(app)]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        assert all(parameter.help for parameter in command.params), command.name


def test_status_dates_a_daily_bar_by_its_trading_day_and_gives_units(tmp_path):
    book = 'strategy = "buy-and-hold"\ninstrument = "IF"\ncapital = 1e7'
    command = replaying(tmp_path, book, "risk.max_drawdown = 0.025\nreplay.to = 2020-01-08")
    command("run")
    shown = command("status")
    assert "last bar  2020-01-08\n" in shown
    assert re.search(r"position  \d+ contracts,", shown)
    assert "limit 2.5%" in shown
    path = tmp_path / "tillerd-state/status.json"
    status = json.loads(path.read_text())
    status["books"][0] |= {"position": 33.3, "contract_size": "0.01 BTC"}
    path.write_text(json.dumps(status))
    assert "33.3 contracts of 0.01 BTC (0.333 BTC)" in command("status")


@pytest.mark.parametrize(
    ("book", "advice"),
    [
        ('strategy = "momentum"\nname = "my book"', "Use up to 64 letters"),
        ('strategy = "rrl"', "--model is `model` under [[books]]"),
        ('strategy = "momentum"\nread.zone = "Mars"', "--zone is `read.zone` under [[books]]"),
    ],
)
def test_a_mistake_in_a_configuration_is_explained_in_its_own_terms(tmp_path, book, advice):
    with pytest.raises(UserError, match=re.escape(advice)):
        replaying(tmp_path, book)("check")


def test_a_backtest_says_how_many_bars_its_warm_up_took(tmp_path):
    prices = write_csv(tmp_path / "prices.csv", random_walk(60))
    options = "--strategy", "momentum", "--from", "2020-01-06", "--out", tmp_path / "run"
    assert "The warm-up took 15 bars" in in_process.tillerd("replay", prices, *options)


def test_train_annualises(tmp_path):
    prices, out = write_csv(tmp_path / "x.csv", random_walk(24 * 40, 0, HOUR_MS)), tmp_path / "m"
    options = "--train-until", "2020-01-25", "--validate-until", "2020-02-09", "--out", out
    options += "--set", "stand_aside=false", "--set", "iterations=3"
    told = in_process.tillerd("train", prices, "--strategy", "rrl", *options)
    per_bar = load_model(out).card.validation["sharpe_per_bar"]
    assert per_bar
    assert f"annualised Sharpe ratio {per_bar * math.sqrt(365 * 24):.2f}" in told
