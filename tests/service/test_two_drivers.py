"""A backtest is the daemon: the same bars give the same orders, fills, halts and equity."""

from collections import Counter
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest

from adapters.bars import Bar, Bars
from adapters.files.tape import HeldContracts, Tape
from adapters.market import Costs, CostSchedule, Instrument
from adapters.times.hours import DAY_MS, HOUR_MS
from service.config.schema import RiskSettings
from service.config.specs import BookPlan
from tests.service.support import START_MS
from tests.service.two_drivers import Dictated, ShutBeforeMidnight, backtest, paper_run

BARS, FIRST_MS = 16, START_MS + 16 * HOUR_MS  # midnight comes halfway
NEXT_DAY = START_MS // DAY_MS + 1
# Costs and funding are small: the daemon marks between any two of them, and a backtest does not.
COSTS = Costs(Decimal("4e-6"), Decimal("1e-4"), Decimal("9e-6"), Decimal("0.005"))
USUAL = Instrument("", "USD", tick=Decimal(1), costs=CostSchedule(entries=(COSTS,)))
RISK = RiskSettings(max_drawdown="0.04", max_daily_loss="0.02")
KINDS = ("spot", "perpetual", "future")
SEEDS = range(3)


def instrument(kind, name):
    if kind == "future":
        contracts = HeldContracts((0, NEXT_DAY), (f"{name}1", f"{name}2"))
        terms = {"multiplier": Decimal(5), "lot_step": Decimal(1), "margin_rate": Decimal("0.1")}
        return replace(USUAL, name=name, hours=ShutBeforeMidnight(), expiries=contracts, **terms)
    terms = {"lot_step": Decimal("0.001"), "min_notional": Decimal(5), "max_quantity": Decimal(300)}
    return replace(USUAL, name=name, spot_asset=name if kind == "spot" else None, **terms)


def random_tape(kind, name, random, jumps, *, moves_within_bars):
    """A bar opens at the last close, or after a jump so large that the daemon confirms it."""
    market, rows, exits, close = instrument(kind, name), [], {}, 1000.0
    times = (FIRST_MS + bar * HOUR_MS for bar in range(BARS))
    for time_ms, jump in zip(times, jumps, strict=True):
        if not market.hours.is_open(time_ms):
            continue
        first, ratio = round(close * (1 + jump * random.choice([-0.04, -0.025, 0.025, 0.04]))), 1
        if kind == "future" and time_ms == NEXT_DAY * DAY_MS:
            exits[time_ms], first, ratio = first, first + 50, first / (first + 50)
        close = first + random.integers(-25, 26) * moves_within_bars
        funding = random.choice([0, 0, 1e-6, -2e-6]) * (kind == "perpetual")
        target = random.choice([0, 0.8, 0.8, -0.8, 0.78, random.uniform(-0.8, 0.8)])
        extremes = max(first, close), min(first, close)
        rows.append(Bar(time_ms, first, *extremes, close, 1 + target, ratio, funding))
    return Tape(market, Bars.from_rows(HOUR_MS, rows), exits)


def random_books(kind, shape, seed):
    """Several markets move only between bars, since no bar says in which order they did within."""
    random = np.random.default_rng([seed, KINDS.index(kind), *shape])
    jumps, alone = random.random(BARS) < (0.2 if shape == (1,) else 0.6), shape == (1,)
    books = []
    for book, markets in enumerate(shape):
        names = [f"M{book}{market}" for market in range(markets)]
        tapes = [random_tape(kind, x, random, jumps, moves_within_bars=alone) for x in names]
        leverage = Decimal(1 if kind == "spot" else 2)
        terms = {"name": f"book{book}", "capital": Decimal(500_000), "leverage": leverage}
        books.append(
            (BookPlan(tuple(x.instrument for x in tapes), HOUR_MS, Dictated(), **terms), tapes)
        )
    return books


def outcome(journal, until_ms):
    """The live run goes on to trade its last decision, for which a backtest has no bar."""
    hour = f"time_ms / {HOUR_MS}"
    trades = journal.execute(
        f"SELECT orders.market, orders.{hour}, orders.id, symbol, reason, reduce_only, "
        "CAST(fills.quantity AS REAL), CAST(price AS REAL), CAST(fee AS REAL) FROM orders "
        "JOIN fills ON order_id = orders.id WHERE orders.time_ms < ? ORDER BY 1, 3",
        (until_ms,),
    ).fetchall()
    halts = journal.execute(
        f"SELECT {hour}, coalesce(book, 0), kind, subject FROM events WHERE time_ms < ? "
        "AND (subject IN ('drawdown', 'daily-loss') OR kind IN ('roll', 'fault')) "
        "ORDER BY 1, 2, 3, 4",
        (until_ms,),
    ).fetchall()
    decisions = journal.execute(
        "SELECT market, time_ms, target, CAST(position AS REAL), CAST(equity AS REAL) "
        "FROM decisions"
    ).fetchall()
    return trades, halts, decisions


def nearly(cell):
    return pytest.approx(cell, rel=1e-9) if isinstance(cell, float) else cell


@pytest.mark.parametrize("shape", [(1,), (3,), (2, 1)], ids=["one", "several", "two books"])
@pytest.mark.parametrize("kind", KINDS)
def test_both_drivers_give_the_same_orders_fills_halts_and_equity(kind, shape):
    seen = Counter()
    for seed in SEEDS:
        books, until_ms = random_books(kind, shape, seed), FIRST_MS + BARS * HOUR_MS
        tested = outcome(backtest(books, RISK), until_ms)
        traded = outcome(paper_run(books, RISK, 120 if shape == (1,) else 3600), until_ms)
        for expected, found in zip(tested, traded, strict=True):
            assert found == [tuple(map(nearly, row)) for row in expected], f"seed {seed}"
        seen.update(row[4] for row in tested[0])
    assert seen["target"] > 10
    assert seen["flatten"]
    assert seen["roll"] or kind != "future"
