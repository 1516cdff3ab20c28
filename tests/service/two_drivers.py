"""The same bars through the backtest driver, and through the live driver on a virtual clock."""

import asyncio
from decimal import Decimal

import numpy as np

from adapters.bars import Bars
from adapters.market import Quote, to_decimal
from adapters.times.hours import DAY_MS, HOUR_MS, MINUTE_MS, AlwaysOpen
from service.config.schema import ExecutionSettings
from service.config.specs import ReplayBook, RunPlan
from service.engine.account import Account
from service.engine.backtest.driver import replay
from service.engine.live.driver import LiveDriver
from service.engine.live.market import Link
from service.journal.database import create_or_open
from service.journal.writer import Journal
from tests.faults.virtual_time import simulate

BAR_DELAY_MS = 500  # a bar arrives this long after its close, and the next one opens with it
TICK_EVERY_MS = 2 * MINUTE_MS


class Dictated:
    """Its target is the bar's volume, less 1."""

    name, learns, schedule, lookback_bars = "dictated", False, None, 1

    def policy(self, model):
        return self

    def signals(self, prices):
        return prices.volume[:, None] - 1

    def target(self, signal, previous_target):
        return signal[0]


class ShutBeforeMidnight(AlwaysOpen):
    def is_open(self, time_ms):
        return time_ms % DAY_MS < DAY_MS - HOUR_MS

    def next_open_ms(self, time_ms):
        return time_ms if self.is_open(time_ms) else time_ms - time_ms % DAY_MS + DAY_MS

    def bars_due(self, after_ms, until_ms, interval_ms):
        return super().bars_due(self.next_open_ms(after_ms), until_ms, interval_ms)


class TapeFeed:
    """Its price goes from a bar's open to its close one tick at a time."""

    def __init__(self, tape, clock):
        self._tape, self._clock = tape, clock
        bars = tape.bars
        self._arrives_ms = bars.time_ms + bars.interval_ms + BAR_DELAY_MS
        follows_on = np.append(False, np.diff(bars.time_ms) == bars.interval_ms)
        self._opens_ms = bars.time_ms + BAR_DELAY_MS * follows_on

    async def history(self, since_ms):
        return Bars.from_rows(self._tape.bars.interval_ms, self._arrived(since_ms - 1))

    async def stream(self, after_ms):
        for time_ms, arrives_ms in zip(self._tape.bars.time_ms, self._arrives_ms, strict=True):
            if time_ms > after_ms:
                await asyncio.sleep((arrives_ms - self._clock()) / 1000 + 0.001)
                yield self._arrived(time_ms - 1)[:1]
        await asyncio.Event().wait()

    async def quote(self, symbol):
        tape, now_ms = self._tape, self._clock()
        row = max(0, int(self._opens_ms.searchsorted(now_ms, side="right")) - 1)
        (bar,) = tape.bars[row : row + 1]
        reach = float(tape.instrument.tick) * ((now_ms - bar.time_ms) // TICK_EVERY_MS)
        price = bar.open + min(max(bar.close - bar.open, -reach), reach)
        if symbol != tape.instrument.symbol_on(int(tape.trading_days[row])):
            price = tape.roll_exits.get(bar.time_ms, price)
        return Quote(*[to_decimal(price)] * 3)

    def _arrived(self, after_ms):
        bars = self._tape.bars
        return list(bars[(bars.time_ms > after_ms) & (self._arrives_ms <= self._clock())])


class PaperVenue:
    clock_skew_ms = reconnects = 0


def backtest(books, risk):
    """`books` are pairs of a plan and its tapes. Return the journal."""
    sources = [ReplayBook(plan, tuple(tapes), (0,) * len(tapes)) for plan, tapes in books]
    return replay(RunPlan(risk=risk), sources)


def paper_run(books, risk, mark_interval_s=TICK_EVERY_MS / 1000):
    """Trade from the close of the first bar until just after the last has arrived."""
    tapes = [tape for _, each in books for tape in each]
    start_ms = min(int(tape.bars.time_ms[0]) + tape.bars.interval_ms for tape in tapes)
    end_ms = max(int(tape.bars.time_ms[-1]) + tape.bars.interval_ms for tape in tapes)
    connection = create_or_open(None)
    # Longer than a user may set them, or the test would spend its time on marks that show nothing.
    slow = {"mark_interval_s": mark_interval_s, "reconcile_interval_s": 4 * mark_interval_s}
    execution = ExecutionSettings().model_copy(update=slow)

    async def trade():
        loop = asyncio.get_running_loop()

        def clock():
            return start_ms + round(1000 * loop.time())

        await asyncio.sleep(BAR_DELAY_MS / 1000 + 0.001)
        plan = RunPlan(mode="paper", fill="live", risk=risk, execution=execution)
        account = Account(plan, Journal(connection, clock, simulated=False))
        for book_plan, _ in books:
            account.add_book(book_plan, Decimal(book_plan.capital))
        links = {
            market: link(tape, clock) for market, tape in zip(account.markets, tapes, strict=True)
        }
        driver = LiveDriver(account, PaperVenue(), links, dict.fromkeys(links))
        account.begin()
        loop.call_at((end_ms - start_ms + 2 * BAR_DELAY_MS) / 1000, driver.stop)
        await driver.trade(None, lambda *_: None)
        account.journal.commit()

    simulate(trade())
    return connection


def link(tape, clock):
    async def specify():
        return tape.instrument

    return Link(tape.instrument, TapeFeed(tape, clock), None, specify)
