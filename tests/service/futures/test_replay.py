import csv
import json
import subprocess
import sys
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from adapters.files.tape import Tape
from adapters.futures.contracts import load_instrument
from adapters.futures.rolls import splice
from adapters.times.hours import MINUTE_MS
from service.config.schema import RiskSettings
from service.config.specs import BookPlan, ReplayBook, RunPlan
from service.engine.backtest.driver import replay
from tests.adapters.futures.moments import at, bars_of, day

# The first day on which each contract is held: the Thursday before the last one's third Friday.
HELD_FROM = {
    "IF2001": "20200103",
    "IF2002": "20200116",
    "IF2003": "20200220",
    "IF2004": "20200319",
    "IF2005": "20200416",
    "IF2006": "20200514",
    "IF2007": "20200618",
}


@dataclass
class Script:
    """A strategy whose targets are its bars' volumes."""

    name, learns, schedule, lookback_bars = "script", False, None, 1

    def policy(self, _model):
        return self

    def signals(self, prices):
        return prices.volume[:, None]

    def target(self, signal, _previous):
        return signal[0]


def play(tape, targets, kill_switches=False, **terms):
    tape.bars.volume[:] = targets
    terms = {"capital": Decimal(12_600_000)} | terms
    plan = BookPlan((tape.instrument,), tape.bars.interval_ms, Script(), **terms)
    return replay(
        RunPlan(risk=RiskSettings(kill_switches=kill_switches)), [ReplayBook.of(plan, tape)]
    )


def column(journal, query):
    return [Decimal(value) for (value,) in journal.execute(query)]


def tape_of(prices, *interval_ms):
    return Tape.of(bars_of(prices, *interval_ms), load_instrument("IF"))


def test_profit_through_every_expiry_equals_a_sum_over_the_contracts(market_data, tmp_path):
    file, capital = market_data / "if_futures_daily_by_contract.csv", 25_000_000
    command = [Path(sys.executable).with_name("tillerd"), "replay", file, "--instrument", "IF"]
    command += ["--strategy", "buy-and-hold", "--capital", str(capital), "--no-kill-switches"]
    done = subprocess.run([*command, "--out", tmp_path, "--json"], capture_output=True, check=True)
    with (tmp_path / "decisions.csv").open() as lines:
        lots = {r["time"].replace("-", ""): int(r["position"]) for r in csv.DictReader(lines)}
    with file.open(encoding="gbk") as lines:
        rows = {(r["合约代码"].strip(), r["datetime"]): r for r in csv.DictReader(lines)}

    profit, dates = Decimal(0), sorted({date for _, date in rows})
    for (symbol, first), last in zip(
        HELD_FROM.items(), [*list(HELD_FROM.values())[1:], None], strict=True
    ):
        held = 0
        for date in dates[dates.index(first) : dates.index(last) + 1 if last else None]:
            change = (0 if date == last else lots[date]) - held
            price = Decimal(rows[symbol, date]["今开盘"]) + Decimal("0.1").copy_sign(change)
            profit -= 300 * price * (change + abs(change) * Decimal("0.00003"))
            held += change
    profit += 300 * held * Decimal(rows[symbol, dates[-1]]["今收盘"])

    assert min(lots[date] for date in dates[1:]) > 0
    assert json.loads(done.stdout)["profit"] == pytest.approx(float(profit), abs=0.01)


def test_a_roll_gap_is_no_profit_or_drawdown_and_each_leg_is_paid_for_once():
    dates = ["2020-03-17", "2020-03-18", "2020-03-19", "2020-03-20"]
    prices = {"IF2003": 4000, "IF2004": 2000}
    contracts = {symbol: bars_of(dict.fromkeys(dates, price)) for symbol, price in prices.items()}
    instrument = load_instrument("IF")

    journal = play(Tape(instrument, *splice(contracts, instrument)), [0.5, -0.2, -0.2, -0.2], True)

    orders = journal.execute("SELECT symbol, quantity FROM orders ORDER BY id").fetchall()
    assert orders == [("IF2003", "5"), ("IF2003", "-5"), ("IF2004", "-4")]
    costs = sum(column(journal, "SELECT fee FROM fills")) + 14 * 300 * Decimal("0.1")
    assert column(journal, "SELECT equity FROM decisions")[-1] == 12_600_000 - costs
    assert journal.execute("SELECT kind FROM events").fetchall() == [("roll",)]


@pytest.mark.parametrize(
    ("exit_at", "closing_bps"), [("2023-06-01 14:55", "2.37"), ("2023-06-02 09:30", "0.3")]
)
def test_closing_costs_ten_times_as_much_on_the_day_of_opening(exit_at, closing_bps):
    stamps = ["2023-06-01 09:30", "2023-06-01 09:35", exit_at]

    journal = play(tape_of(dict.fromkeys(stamps, 4000), 5 * MINUTE_MS), [0.5, 0, 0])

    assert column(journal, "SELECT fee FROM fills ORDER BY time_ms") == [
        5 * 300 * Decimal("4000.1") * Decimal("0.3") / 10_000,
        5 * 300 * Decimal("3999.9") * Decimal(closing_bps) / 10_000,
    ]


def test_training_on_intraday_bars_pays_the_same_day_fee_on_every_other_side():
    instrument = load_instrument("IF")
    days, prices = np.array([day("2016-06-01"), day("2023-06-01")]), np.full(2, 4000.0)

    rates = instrument.costs.rates(days, prices, instrument.multiplier, intraday=True)

    assert rates * 10_000 == pytest.approx([(0.3 + 23.07) / 2 + 0.25, (0.3 + 2.37) / 2 + 0.25])


@pytest.mark.parametrize(("leverage", "lots"), [(1, 10), (3, 31), (20, 87)])
def test_size_passes_equity_only_with_leverage_and_never_passes_the_margin(leverage, lots):
    tape = tape_of({"2023-06-01": 4000, "2023-06-02": 4000})

    journal = play(tape, [1, 1], leverage=Decimal(leverage))

    assert column(journal, "SELECT quantity FROM fills") == [lots]


@pytest.mark.parametrize(
    ("target", "limit", "fills_on"), [(1, 4400, 6), (-1, 3600, 6), (-1, 4400, 5)]
)
def test_nothing_fills_through_a_locked_limit(target, limit, fills_on):
    tape = tape_of({"2023-06-02": 4000, "2023-06-05": limit, "2023-06-06": limit})

    journal = play(tape, [target] * 3)

    assert column(journal, "SELECT min(time_ms) FROM fills") == [at(f"2023-06-0{fills_on}")]


def test_a_kill_switch_cannot_sell_through_a_locked_limit():
    prices = {"2023-06-01": 4000, "2023-06-02": 4000, "2023-06-05": 3600, "2023-06-06": 3400}
    risky = {"kill_switches": True, "leverage": Decimal(3)}

    journal = play(tape_of(prices), [1] * 4, **risky)

    prices = column(journal, "SELECT price FROM fills ORDER BY time_ms")
    assert prices == [Decimal("4000.1"), Decimal("3399.9")]


def test_the_accounts_switch_cannot_sell_at_a_close_that_is_locked():
    def book(name, *prices):
        days = "2023-06-01", "2023-06-02", "2023-06-05", "2023-06-06"
        bars = bars_of(dict(zip(days, prices, strict=True)))  # whose volumes dictate a target of 1
        tape = Tape.of(bars, replace(load_instrument("IF"), name=name))
        terms = {"name": name, "capital": Decimal(12_600_000), "leverage": Decimal(3)}
        return ReplayBook.of(
            BookPlan((tape.instrument,), bars.interval_ms, Script(), **terms), tape
        )

    journal = replay(RunPlan(), [book("locked", 4000, 4000, 3600, 3400), book("calm", *[4000] * 4)])

    prices = column(journal, "SELECT price FROM fills WHERE market = 1 ORDER BY time_ms")
    assert prices == [Decimal("4000.1"), Decimal("3399.9")]
