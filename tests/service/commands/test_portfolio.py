"""A portfolio from its three files to its results, through the commands."""

import json
from contextlib import closing
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from adapters.errors import InputError
from service.errors import UserError
from service.journal.database import open_readonly
from tests.in_process import tillerd
from tests.service.portfolios import decisions, walks

DAYS, ROLL_EVERY_DAYS, CAPITAL, COST = 240, 50, 2_000_000, 3e-4
DATES = [date(2020, 1, 1) + timedelta(day) for day in range(DAYS)]
TERMS = {"BUND": ("EUR", 1000), "DAX": ("EUR", 25), "GOLD": ("USD", 100)}
EUR_USD = 1.1 * walks(1, DAYS, seed=7, volatility=0.4)[0] / 100
JOINED = dict(zip(TERMS, walks(3, DAYS, seed=3), strict=True))
CONTRACT = np.arange(DAYS) // ROLL_EVERY_DAYS
PREMIUM = 1.04**CONTRACT  # of each contract's price over the joined series


def write_files(folder, joined):
    frames = []
    for name, close in joined.items():
        days = np.arange(len(close))
        columns = {"date": [DATES[0] + timedelta(int(day)) for day in days], "market": name}
        contract = days // ROLL_EVERY_DAYS
        months = 202001 + contract // 12 * 100 + contract % 12
        prices = {"close": close, "unadjusted_close": close * 1.04**contract, "contract": months}
        frames.append(pl.DataFrame(columns | prices))
    pl.concat(frames).write_parquet(folder / "prices.parquet")
    pl.DataFrame({"date": DATES, "EURUSD": EUR_USD}).write_csv(folder / "fx.csv")
    rows = [f"{name},{money},{size},{COST * 1e4:g}" for name, (money, size) in TERMS.items()]
    (folder / "contracts.csv").write_text("\n".join(["market,currency,multiplier,cost_bps", *rows]))
    return folder / "prices.parquet", "--markets", "all", "--contracts", folder / "contracts.csv"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("portfolio")
    return *write_files(folder, JOINED), "--fx", folder / "fx.csv"


@pytest.fixture(scope="module")
def run(files):
    out = files[0].with_name("run")
    sizing = "--target-volatility", 0.1, "--leverage", 5, "--capital", CAPITAL
    tillerd("replay", *files, "--strategy", "momentum", *sizing, "--out", out)
    return out


def test_the_profit_in_two_currencies_through_rolls_equals_a_separate_calculation(run):
    with closing(open_readonly(run)) as journal:
        table = decisions(journal).sort("day")
    profit = 0.0
    for name, (currency, multiplier) in TERMS.items():
        lots = table.filter(name=name)["position"].to_numpy()
        lots = np.pad(lots, (DAYS - len(lots), 0))
        assert np.count_nonzero(lots) > 150
        for day in range(1, DAYS):
            old_before, old = JOINED[name][day - 1 : day + 1] * PREMIUM[day - 1]
            new, held, wanted = JOINED[name][day] * PREMIUM[day], lots[day - 1], lots[day]
            traded = abs(wanted - held) * new
            if CONTRACT[day] != CONTRACT[day - 1]:
                traded = abs(held) * old + abs(wanted) * new
            rate = EUR_USD[day - 1] if currency == "EUR" else 1
            profit += (held * (old - old_before) - COST * traded) * multiplier * rate
    assert table["equity"][-1] - CAPITAL == pytest.approx(profit, rel=1e-9)


def test_a_market_that_is_too_short_for_any_decision_spoils_no_result(tmp_path):
    files = write_files(tmp_path, {"BUND": JOINED["BUND"][:10], "DAX": JOINED["DAX"][:60]})
    tillerd("replay", *files, "--strategy", "momentum", "--out", tmp_path / "run")
    assert pl.read_csv(tmp_path / "run" / "decisions.csv")["market"].to_list() == ["DAX"] * 40


def test_a_portfolio_passes_its_audit(run):
    assert f"{3 * (DAYS - 20)}" in tillerd("audit", run)


@pytest.mark.parametrize(
    ("kept", "more", "told"),
    [
        (5, (), "markets in 'EUR'. Give their exchange rates with --fx"),
        (7, ("--currency", "JPY"), "no rate for"),
        (7, ("--instrument", "IF"), "Give only one"),
        (7, ("--target-volatility", 10), "Write 20% as 0.2"),
        (3, ("--fx", "fx.csv"), "needs each market's currency"),
        (1, ("--markets", "DAX,OIL"), "has no prices for"),
    ],
)
def test_a_mistake_is_named(files, kept, more, told, tmp_path, monkeypatch):
    monkeypatch.chdir(files[0].parent)
    words = *files[:kept], *more, "--strategy", "momentum", "--out", tmp_path / "run"
    with pytest.raises((UserError, InputError), match=told):
        tillerd("replay", *words)


def test_a_sweep_of_a_portfolio_gives_the_command_that_repeats_its_test(files, tmp_path):
    words = "--strategy", "momentum", "--target-volatility", 0.1, "--trials", 2, "--folds", 1
    words += "--workers", 1, "--out", tmp_path / "sweep", "--json"
    sweep = json.loads(tillerd("sweep", *files, *words))
    again = *sweep["command"].split()[1:-1], tmp_path / "run", "--json"
    summary = json.loads(tillerd(*again))
    swept = sweep["test"]["chosen"]["total_return"]["median"]
    assert summary["total_return"] == pytest.approx(swept)
    assert swept
