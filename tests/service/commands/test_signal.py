"""`signal` gives the order that a backtest of a longer file goes on to send."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest

from adapters.errors import InputError
from service.errors import UserError
from tests import in_process
from tests.service.support import tillerd


def gapless_prices(days, seed, start=4000):
    """Each bar opens at the last close, which is the price that a signal is sized at."""
    steps = np.random.default_rng(seed).normal(0.001, 0.012, len(days))
    close = (start * np.exp(steps.cumsum())).round()
    opens = np.append(close[0], close[:-1])
    high, low = np.maximum(opens, close) + 1, np.minimum(opens, close) - 1
    return pl.DataFrame({"date": days, "open": opens, "high": high, "low": low, "close": close})


def weekdays(first, last):
    days = np.arange(first, last, dtype="datetime64[D]")
    return days[np.is_busday(days)]


def backtest(folder, prices, *options):
    """Return each decision with the orders that followed it, by contract."""
    in_process.tillerd("replay", prices, "--out", folder, "--no-kill-switches", *options)
    query = """
        SELECT markets.name, decisions.time_ms, target, position + 0.0, equity + 0.0, (
            SELECT json_group_array(json_array(symbol, quantity + 0.0)) FROM orders
            WHERE orders.market = decisions.market AND decision_ms = decisions.time_ms
        ) FROM decisions JOIN markets ON markets.id = market ORDER BY 2
    """
    with closing(sqlite3.connect(folder / "journal.sqlite")) as journal:
        return [(*row[:-1], by_contract(json.loads(row[-1]))) for row in journal.execute(query)]


def by_contract(orders):
    sums = {}
    for contract, quantity in orders:
        sums[contract] = sums.get(contract, 0) + quantity
    return {contract: quantity for contract, quantity in sums.items() if quantity}


def signal(prices, time_ms, *options):
    day = np.datetime64(time_ms + 12 * 3_600_000, "ms").astype("datetime64[D]")
    found = json.loads(in_process.tillerd("signal", prices, "--to", day, "--json", *options))
    assert found["as_of"] == str(day)
    return found["orders"]


@pytest.fixture
def futures(tmp_path):
    gapless_prices(weekdays("2020-06-29", "2020-09-29"), 1).write_csv(tmp_path / "if.csv")
    return tmp_path / "if.csv"


def test_it_follows_a_policys_memory_its_band_and_a_roll(tmp_path, futures):
    options = "--instrument", "IF", "--strategy", "rrl", "--band", 0.2, "--set", "lags=3"
    options += "--set", "stand_aside=false", "--set", "iterations=5"
    decisions = backtest(tmp_path / "run", futures, "--capital", 5e7, *options)
    decisions = {len(row[-1]): row for row in decisions[:-8] if row[3]}  # by contracts traded
    assert decisions.keys() == {0, 1, 2}
    for _, time_ms, target, position, equity, sent in decisions.values():
        orders = signal(futures, time_ms, "--capital", equity, "--position", position, *options)
        assert by_contract((x["contract"], x["quantity"]) for x in orders) == sent
        assert orders[-1]["target"] == pytest.approx(target)


def test_it_tells_of_the_order_its_cap_and_the_age_of_the_last_bar(futures):
    options = "--instrument", "IF", "--strategy", "buy-and-hold", "--capital", 1.06e7
    options += "--position", 2
    lines = tillerd("signal", futures, "--to", "2020-06-30", *options).stdout.splitlines()
    assert lines[0].startswith("The last bar is 2020-06-30, which closed ")
    assert lines[1] == "Buy 6 IF2007 at the open, from 2 to 8 (target +1.00, exposure-cap)."
    assert any(line.startswith("OUT OF DATE") for line in lines)


def test_a_portfolio_is_allocated_as_its_backtest_is(tmp_path):
    prices, contracts, held = (tmp_path / f"{x}.csv" for x in ("prices", "contracts", "held"))
    days = weekdays("2020-01-01", "2020-08-01")
    markets = [gapless_prices(days, x).with_columns(market=pl.lit("ABC"[x])) for x in range(3)]
    pl.concat(markets).write_csv(prices)
    contracts.write_text("market,currency,multiplier,cost_bps\nA,USD,5,1\nB,USD,2,1\nC,USD,10,3\n")
    options = "--markets", "all", "--contracts", contracts, "--strategy", "momentum"
    options += "--target-volatility", 0.1, "--leverage", 2
    decisions = backtest(tmp_path / "run", prices, "--capital", 1e7, *options)[-18:-3]
    assert sum(bool(row[-1]) for row in decisions) > 5
    for day in (decisions[first : first + 3] for first in range(0, 15, 3)):
        rows = "".join(f"{market.lower()};{position:g}\n" for market, _, _, position, *_ in day)
        held.write_text(f"Symbol;Quantity\n{rows}", encoding="utf-8-sig")
        orders = signal(prices, day[0][1], "--capital", day[0][4], "--positions", held, *options)
        sent = by_contract(order for row in day for order in row[-1].items())
        assert by_contract((x["contract"], x["quantity"]) for x in orders) == sent


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("market,position\nIH,1", "A position is in 'IH'"),
        ("market,position\nIF,1.5", "whole contracts"),
        ("market,position\nIF,1\nif,2", "listed twice"),
        ("market,position\nIF,", "line 2: give a market, and its position"),
        ("market,size\nIF,1", "has no column 'position'"),
        ("market,contract,position\nIF,IF2003,1", "roll it into IF2010"),
    ],
)
def test_a_position_that_cannot_be_meant_is_refused(tmp_path, futures, table, message):
    (tmp_path / "held.csv").write_text(table + "\n")
    options = "--instrument", "IF", "--strategy", "momentum", "--capital", 1e7
    with pytest.raises((UserError, InputError), match=message):
        in_process.tillerd("signal", futures, *options, "--positions", tmp_path / "held.csv")
