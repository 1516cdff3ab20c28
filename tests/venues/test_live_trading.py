"""The installed command, in live mode, against each fake exchange."""

import csv
import subprocess
import sys
from contextlib import ExitStack
from decimal import Decimal
from urllib.request import urlopen

import pytest

from strategies.bundle import load_model
from strategies.catalog import load_strategy
from tests.in_process import tillerd
from tests.servers import free_port
from tests.venues.faults import KINDS
from tests.venues.front import API_KEY, PASSWORD, SECRET
from tests.venues.kills import survive_kills
from tests.venues.rehearsal import TILLERD, Daemon, book, environment
from tests.venues.server import FRONTS, MARKETS, FakeVenue, crypto_market, rising_rows, sp500_rows

# Small and restless, so that they train in a moment and trade on most bars.
LEARNERS = {
    "rrl": ["lags=4", "stand_aside=false", "iterations=5"],
    "lstm-ddpg": ["members=1", "max_updates=5", "epochs=1", "lstm_units=4", "managed=false"],
}


def write_bars(path, bars):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("time", "open", "high", "low", "close", "volume"), *bars])
    return path


def train(folder, until_ms):
    bars = [(until_ms - 1000 * age, *row) for age, row in enumerate(sp500_rows()[:1200][::-1])]
    prices = write_bars(folder / "past.csv", bars[::-1])
    for name, changes in LEARNERS.items():
        options = [word for change in changes for word in ("--set", change)]
        tillerd("train", prices, "--strategy", name, "--out", folder / name, *options)


def learning_books(fake, folder):
    names = list(LEARNERS) * len(fake.markets)
    return [
        book(market, name, model=str(folder / name), band=0)
        for market, name in zip(fake.markets, names, strict=False)
    ]


def wait_until_each_has_traded(daemon, books):
    busy = "SELECT market FROM fills GROUP BY market HAVING count(*) >= 3"
    daemon.wait_for(lambda: len(daemon.rows(busy)) == len(books))


def assert_a_replay_decides_alike(daemon, number, settings, folder):
    """Replay the venue's own bars from the book's first decision."""
    query = (
        "SELECT time_ms, target FROM decisions WHERE market = (SELECT id FROM books WHERE name = ?)"
    )
    times, targets = zip(*daemon.rows(f"{query} ORDER BY time_ms", settings["name"]), strict=True)
    name, model = settings["strategy"], folder / settings["strategy"]
    first_ms = times[0] - 1000 * (load_strategy(name).policy(load_model(model)).lookback_bars - 1)
    bars = daemon.fake.engine.candles(settings["instrument"], 1000, first_ms, times[-1])
    prices, out = write_bars(daemon.folder / "bars.csv", bars), daemon.folder / f"replay{number}"
    tillerd("replay", prices, "--strategy", name, "--model", model, "--out", out)
    with (out / "decisions.csv").open() as file:
        replayed = [float(row["target"]) for row in csv.DictReader(file)]
    assert len(set(targets)) > 1
    assert replayed == pytest.approx(targets, abs=1e-5)


def test_both_learners_trade_every_market_as_they_do_on_paper_and_in_replay(tmp_path):
    train(tmp_path, FakeVenue("okx").start_ms)
    with ExitStack() as stack:
        runs = []
        for exchange, mode in [*((name, "live") for name in FRONTS), ("binanceusdm", "paper")]:
            kinds = [kind for name, kind in MARKETS if name == exchange]
            markets = [crypto_market(exchange, k, base) for k in kinds for base in ("BTC", "ETH")]
            fake = stack.enter_context(FakeVenue(exchange, markets=markets, rows=rising_rows()))
            books = learning_books(fake, tmp_path)
            daemon = Daemon(tmp_path / f"{exchange}-{mode}", fake, books, mode=mode)
            runs.append((stack.enter_context(daemon), books))
        for daemon, books in runs:
            wait_until_each_has_traded(daemon, books)
            daemon.stop()
    for daemon, _ in runs[:-1]:
        assert daemon.disagreements() == {}
        assert daemon.fake.front.over_limit == 0
    assert not any(call.route.signed for call in runs[-1][0].fake.front.calls)
    for daemon, _ in runs:
        assert "none differ" in tillerd("audit", daemon.state)
    for daemon, books in runs[-2:]:
        for number, settings in enumerate(books[:2]):
            assert_a_replay_decides_alike(daemon, number, settings, tmp_path)


@pytest.mark.parametrize(("exchange", "kind"), [("binance", "spot"), ("bybit", "perpetual")])
def test_kills_in_mid_trade_leave_journal_and_venue_in_agreement(tmp_path, exchange, kind):
    trades, disagreements = survive_kills(tmp_path, exchange, kind, count=2)
    assert trades
    assert disagreements == {}


def test_a_dead_hosts_stop_fires_and_the_restart_books_it_and_halts(tmp_path):
    with FakeVenue("okx") as fake:
        daemon = Daemon(tmp_path, fake, [book(fake.market, "buy-and-hold")])
        with daemon:
            daemon.wait_for(lambda: daemon.rows("SELECT 1 FROM orders WHERE stop_price NOT NULL"))
            daemon.stop()
        fake.engine.set_price(fake.symbol, fake.engine.marks[fake.symbol] * Decimal("0.4"))
        assert fake.engine.position(fake.symbol) == 0
        with daemon:
            decided = len(daemon.rows("SELECT 1 FROM decisions"))
            daemon.wait_for(lambda: daemon.rows("SELECT 1 FROM events WHERE subject = 'drawdown'"))
            daemon.wait_for(lambda: len(daemon.rows("SELECT 1 FROM decisions")) > decided + 2)
            daemon.stop()
    assert fake.engine.position(fake.symbol) == 0
    assert daemon.disagreements() == {}
    fake.engine.trade_manually(fake.symbol, 1)  # and the comparison can fail
    assert len(daemon.disagreements()) == 2


def test_no_fault_doubles_an_order_or_puts_a_secret_in_any_output(tmp_path):
    port = free_port()
    tables = {"metrics": {"port": port}, "log": {"level": "debug"}}
    tables["venue"] = {"timeout_s": 2, "receive_window_s": 1}
    with FakeVenue("binanceusdm") as fake:
        daemon = Daemon(tmp_path, fake, [book(fake.market, band=0)], **tables)
        fake.front.api_key = "revoked"
        refused = daemon.command("check")
        assert (refused.returncode, "Check the key" in refused.stderr) == (2, True)
        fake.front.api_key = API_KEY
        with daemon:
            daemon.wait_for(lambda: fake.engine.trades)
            faults = [fake.inject(kind, "lookup") for kind in KINDS]
            faults += [fake.inject(kind, "order", acted=True) for kind in ("cut", "524")]
            faults += [fake.inject("reset", "order"), fake.inject("html", "position")]
            daemon.wait_for(lambda: not any(fault.times for fault in faults))
            with urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
                shown = [reply.read(), refused.stderr.encode()]
            daemon.stop()
    assert daemon.disagreements() == {}
    assert "did not find the order" in daemon.log.read_text()
    tillerd("report", daemon.state)
    shown += [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    secrets = [API_KEY, SECRET, PASSWORD, *fake.front.signatures]
    assert not [x for x in secrets for content in shown if x.encode() in content]


def test_the_rehearsal_venue_prints_a_configuration_that_passes_the_check(tmp_path):
    command, variables = [sys.executable, "-m", "tests.venues"], environment(TMPDIR=str(tmp_path))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as venue:
        try:
            words = next(line for line in venue.stdout if "tillerd check" in line).split()
            checked = subprocess.run([TILLERD, *words[1:]], capture_output=True, env=variables)
        finally:
            venue.terminate()
    assert b"Ready to run in live mode" in checked.stdout, checked.stderr
    assert venue.returncode == 0
