"""The backtest's engine beside vectorbt's `Portfolio.from_orders`, on the same orders.

The engine's time is that of a whole backtest in memory, less the time in which the policy computes
its targets and the time in which the records are encoded and stored in the journal.
"""

import json
import tempfile
from collections import Counter
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import numpy as np

from adapters.files.tape import Tape
from adapters.market import CostSchedule, Instrument
from adapters.times.hours import MINUTE_MS
from benchmarks.prices import BAND, CAPITAL, COST_BPS, START_MS, random_bars
from benchmarks.processes import PEER_SCRIPTS, cost_of, parser_with_clock, peer_python
from service.config.specs import BookPlan, ReplayBook, RunPlan
from service.engine.backtest.driver import BacktestDriver, replay
from service.engine.backtest.source import Source
from service.journal.tables import read_table
from strategies.catalog import load_strategy

SHAPES = (1, 1_000_000), (100, 10_000)
ROUNDS, FEE_RATE = 3, COST_BPS / 10_000


def momentum_book(number, bars):
    instrument = Instrument(f"M{number}", costs=CostSchedule.flat(Decimal(str(COST_BPS))))
    terms = {"name": instrument.name, "capital": Decimal(CAPITAL), "band": Decimal(str(BAND))}
    plan = BookPlan((instrument,), MINUTE_MS, load_strategy("momentum"), **terms)
    return ReplayBook.of(plan, Tape.of(random_bars(bars, 9 + number), instrument))


@contextmanager
def timing(owner, method, spent, clock):
    original = getattr(owner, method)

    def timed(*arguments):
        started_s = clock()
        original(*arguments)
        spent[method] += clock() - started_s

    with patch.object(owner, method, timed):
        yield


def run_tillerd(books, clock):
    """Return the seconds of the engine and of the whole backtest, and the journal."""
    spent = Counter()
    with (
        timing(Source, "_add_targets", spent, clock),
        timing(BacktestDriver, "_commit", spent, clock),
    ):
        started_s = clock()
        journal = replay(RunPlan(), books)
        whole_s = clock() - started_s
    return whole_s - spent.total(), whole_s, journal


def by_bar(journal, table, column, shape):
    """vectorbt takes one order a bar, so the two orders of a reversal are added up."""
    rows, sums = read_table(journal, table, ("market", "time_ms", column)), np.zeros(shape)
    market, time_ms, values = (each.to_numpy() for each in rows)
    np.add.at(sums, ((time_ms - START_MS) // MINUTE_MS, market - 1), values)
    return np.where(sums == 0, np.nan, sums)


def run_vectorbt(books, sizes, equity, clock):
    bars = [book.tapes[0].bars for book in books]
    opens, closes = (
        np.column_stack([getattr(x, name) for x in bars]) for name in ("open", "close")
    )
    terms = json.dumps([CAPITAL, FEE_RATE, ROUNDS, clock.__name__])
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "orders.npz"
        np.savez(file, opens=opens, closes=closes, sizes=sizes)
        cost = cost_of([peer_python("vectorbt"), PEER_SCRIPTS / "orders_vectorbt.py", file, terms])
        with np.load(file) as theirs:
            np.testing.assert_allclose(theirs["sizes"], sizes, rtol=0, atol=1e-8)
            decided = ~np.isnan(equity)
            np.testing.assert_allclose(theirs["equity"][decided], equity[decided], rtol=1e-6)
    return float(cost.output)


def compare(clock):
    replay(RunPlan(), [momentum_book(0, 50_000)]).close()  # loads the compiled loop
    for count, bars in SHAPES:
        books = [momentum_book(number, bars) for number in range(count)]
        runs = (run_tillerd(books, clock) for _ in range(ROUNDS))
        engine_s, whole_s, journal = min(runs, key=lambda run: run[0])
        with closing(journal):
            halts = journal.execute("SELECT 1 FROM events WHERE kind = 'switch-on'").fetchall()
            sizes = by_bar(journal, "fills", "quantity", (bars, count))
            equity = by_bar(journal, "decisions", "equity", (bars, count))
        assert not halts, "a kill switch cut the work short"
        theirs_s = run_vectorbt(books, sizes, equity, clock)
        print(
            f"The engine on {count} x {bars:,} bars: {engine_s:.3f} s, vectorbt {theirs_s:.3f} s, "
            f"{theirs_s / engine_s:.2f}x (goal 2); with its policy and journal {whole_s:.2f} s",
            flush=True,
        )


if __name__ == "__main__":
    compare(parser_with_clock(__doc__).parse_args().clock)
