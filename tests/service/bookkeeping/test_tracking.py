"""Daemons on the fake venue. Its price moves only once the last move has been traded, and the
target depends on the price alone, so a slow machine changes when an order goes, but not which."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from adapters.times.hours import DAY_MS
from service.engine.backtest.tracking import track
from service.errors import UserError
from service.events import EventKind
from tests import in_process
from tests.service import scripted
from tests.service.bookkeeping.conftest import rows, summary_of
from tests.service.bookkeeping.test_trades import by_a_queue
from tests.service.support import START_MS, tillerd
from tests.venues.rehearsal import QUICK, Daemon, book, configuration
from tests.venues.server import FakeVenue
from tests.waiting import wait_for

LADDER = """
class Ladder:
    name, learns, schedule, lookback_bars = "ladder", False, None, 1

    def __init__(self, preset, options):
        pass

    def policy(self, model):
        return self

    def signals(self, prices):
        return prices.close[:, None]

    def target(self, signal, previous_target):
        return (signal[0] - 100) / 10
"""


def ladder_book(folder, fake, **terms):
    (folder / "ladder.py").write_text(LADDER)
    return book(fake.market, "ladder.py:Ladder", **terms)


def flat_rows(price):
    return [(price, price, price, price, 1)] * 2000


def move(fake, *prices):
    """Have each of the next bars close at one of the prices. Return when the last one closes."""
    with fake.front.lock:
        tape = fake.front.engine.tapes[fake.symbol].rows
        first = (fake.now_ms() - fake.start_ms) // 1000 + 1
        for row, price in enumerate(prices, first):
            before = tape[row - 1][3]
            tape[row:] = [(before, max(before, price), min(before, price), price, 1)]
            tape += flat_rows(price)
    return fake.start_ms + 1000 * (first + len(prices))


def trade_at(daemon, price):
    move(daemon.fake, price)
    await_trade(daemon, price)


def await_trade(daemon, price):
    """Wait for the fill, and for the decision after it."""
    query = "SELECT 1 FROM fills, decisions WHERE abs(price - ?) < 0.5 AND order_id != 'outside'"
    daemon.wait_for(lambda: daemon.rows(f"{query} AND decisions.time_ms > fills.time_ms", price))


def side(result, prefix=""):
    orders = (each for each in result["orders"] if each[f"{prefix}quantity"])
    return [(each[f"{prefix}quantity"], each[f"{prefix}price"]) for each in orders]


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    """Three trades, a stop during which the price moves twice, and a start with a new setting."""
    folder = tmp_path_factory.mktemp("paper")
    with FakeVenue("binanceusdm", rows=flat_rows(100), spread_ticks=0) as fake:
        books = [ladder_book(folder, fake)]
        with Daemon(folder, fake, books, mode="paper") as daemon:
            daemon.wait_for(lambda: daemon.rows("SELECT 1 FROM decisions"))
            for price in (102, 105, 103):
                trade_at(daemon, price)
            daemon.stop()
            ((last_ms,),) = daemon.rows("SELECT max(time_ms) FROM decisions")
            closed_ms = move(fake, 106, 108, 108)
            wait_for(lambda: fake.now_ms() > closed_ms)
            text = configuration(fake, books, **QUICK, mode="paper", log={"level": "warning"})
            (folder / "tillerd.toml").write_text(text)
            await_trade(daemon.start(), 108)
            daemon.stop()
    return daemon, datetime.fromtimestamp(last_ms / 1000).astimezone()


def test_a_backtest_of_a_paper_run_gives_its_orders(paper):
    daemon, stopped = paper

    result = json.loads(tillerd("tracking", daemon.state, "--to", stopped, "--json").stdout)

    sent = daemon.rows("SELECT quantity, price FROM fills ORDER BY time_ms LIMIT 3")
    assert [price for _, price in sent] == ["102.005", "105.005", "102.995"]  # half a tick
    assert side(result, "backtest_") == side(result) == [tuple(map(float, x)) for x in sent]
    assert result["profit"] == pytest.approx(result["backtest_profit"])


def test_what_the_backtest_made_while_no_daemon_ran_is_downtime(paper):
    result = track(paper[0].state)

    parts, backtest = result["parts"], side(result, "backtest_")
    assert [round(price) for _, price in backtest] == [102, 105, 103, 106, 108]
    assert parts["downtime"] == pytest.approx(-backtest[3][0] * (108 - 106))
    assert parts["missed_orders"] == pytest.approx(0, abs=1e-6)
    assert sum(parts.values()) == pytest.approx(result["difference"], abs=1e-6)
    assert "Downtime" in in_process.tillerd("tracking", paper[0].state)


def test_the_report_tells_of_downtime_missed_bars_and_the_changed_setting(paper):
    daemon, _ = paper

    shown = in_process.tillerd("report", daemon.state)

    summary = summary_of(daemon.state)
    missed = [x for x in rows(daemon.state / "decisions.csv") if x["missed"] == "true"]
    assert "106.0" in [x["close"] for x in missed]
    assert summary["downtime"]["missed_bars"] == len(missed)
    assert summary["downtime"]["seconds"] > 1
    assert "The daemon was down once" in shown
    assert "log.level changed from info to warning." in shown
    assert "missed:" in in_process.tillerd("explain", daemon.state, "--at", missed[0]["time"])
    assert track(daemon.state)["profit"] == pytest.approx(summary["profit"])


def test_a_live_run_with_an_adopted_position_and_fees_in_the_coin_adds_up(tmp_path):
    terms = {"spread_ticks": 5, "fee_rate": Decimal("0.002")}  # twice the published fee
    with FakeVenue("binance", rows=flat_rows(102), **terms) as fake:
        fake.engine.deposit("BTC", 40, listed=False)
        with Daemon(tmp_path, fake, [ladder_book(tmp_path, fake, adopt_position=True)]) as daemon:
            daemon.wait_for(lambda: daemon.rows("SELECT 1 FROM decisions"))
            for price in (106, 103):
                trade_at(daemon, price)
            daemon.stop()
        held = float(fake.engine.position(fake.symbol))
    in_process.tillerd("report", daemon.state)
    trades, summary = rows(daemon.state / "trades.csv"), summary_of(daemon.state)
    realised, lots = by_a_queue(trades, 1)

    result = track(daemon.state)

    assert [x["reason"] for x in trades] == ["adopted", "target", "target"]
    assert float(trades[1]["fee_in_coins"]) > 0
    assert sum(quantity for quantity, _ in lots) == pytest.approx(held)
    assert [float(x["realised_profit"]) for x in trades] == pytest.approx(realised)
    assert summary["profit_parts"]["after_last_close"] == pytest.approx(0, abs=1e-6)
    assert result["profit"] == pytest.approx(summary["profit"])
    traded = sum(abs(float(x["quantity"])) for x in trades[1:])
    assert result["parts"]["slippage"] == pytest.approx((0.005 - 0.05) * traded, rel=0.01)
    assert sum(result["parts"].values()) == pytest.approx(result["difference"], abs=1e-6)


def as_if_on_paper(folder):
    with closing(sqlite3.connect(folder / "journal.sqlite", isolation_level=None)) as journal:
        journal.execute("""UPDATE run SET value = '"paper"' WHERE key = 'mode'""")


def test_a_real_future_tracks_itself_through_its_rolls(market_data, tmp_path):
    words = "--instrument IF --strategy momentum --no-kill-switches --out"
    file = market_data / "if_futures_daily_by_contract.csv"
    in_process.tillerd("replay", file, *words.split(), tmp_path)
    as_if_on_paper(tmp_path)

    result = track(tmp_path)

    assert "roll" in {x["reason"] for x in rows(tmp_path / "trades.csv")}
    assert result["backtest_profit"] == pytest.approx(summary_of(tmp_path)["profit"])
    assert result["parts"] == pytest.approx(dict.fromkeys(result["parts"], 0), abs=1e-4)


def test_a_backtest_that_is_taken_for_a_paper_run_tracks_itself_through_new_models(
    prices, tmp_path
):
    acts = "acts={ 49 = [-0.5, 0.2], 79 = [0.1, -0.6] }"
    words = [
        "--strategy",
        f"{Path(scripted.__file__)}:Learner",
        "--set",
        acts,
        "--to",
        "2020-04-15",
    ]
    in_process.tillerd("replay", prices, *words, "--out", tmp_path)
    with pytest.raises(UserError, match="is itself a backtest"):
        track(tmp_path)
    as_if_on_paper(tmp_path)

    with closing(sqlite3.connect(tmp_path / "journal.sqlite", isolation_level=None)) as journal:
        change = START_MS + 70 * DAY_MS + 1, EventKind.BOOK_CHANGED.value
        journal.execute("INSERT INTO events VALUES (NULL, ?, 1, ?, 'name', '')", change)

    whole, late = track(tmp_path), track(tmp_path, datetime.fromisoformat("2020-02-24T12:00"))

    assert len({x["target"] for x in rows(tmp_path / "decisions.csv")}) == 5
    assert whole["backtest_profit"] == pytest.approx(summary_of(tmp_path)["profit"])
    assert (late["first_time"], whole["fresh_starts"]) == ("2020-02-25", 1)
    for result in (whole, late):
        assert np.array(side(result)) == pytest.approx(np.array(side(result, "backtest_")))
        assert result["parts"] == pytest.approx(dict.fromkeys(result["parts"], 0), abs=1e-4)
