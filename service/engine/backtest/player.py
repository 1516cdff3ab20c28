"""Plays one book's bars to its trader as the prices would have come: open, worst, close."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain

from adapters.bars import Bar
from adapters.files.tape import Tape
from adapters.market import ZERO, Quote, to_decimal
from service.engine.book import RECENT_BARS, Book
from service.engine.hooks import RequestRetrain
from service.errors import UserError
from service.models.windows import History, adjusted_prices
from service.trading.sizing import round_price
from strategies.policy import Policy

# Batches start at multiples of this, so that a restart repeats them to the last digit.
_BATCH_BARS = 2048
_JOURNALED_HISTORY_BARS = 10_000


@dataclass(slots=True)
class Cursor:
    last_bar: Bar | None = None  # the last that has closed
    opened: bool = False  # whether the one after it has opened


class SimulatedClock:
    """It stands at a bar's stamp for the whole of that bar."""

    def __init__(self) -> None:
        self.time_ms = 0

    def now_ms(self) -> int:
        return self.time_ms


class Player:
    """`moment` orders the steps of several players. At one instant, closes come before opens."""

    def __init__(
        self, book: Book, tape: Tape, start: int, clock: SimulatedClock, *, fill_at_close: bool
    ) -> None:
        self.book = book
        self._trader = book.trader
        self._tape = tape
        self._clock = clock
        self._fill_at_close = fill_at_close
        self._prices = adjusted_prices(tape.bars)
        self._history = History(tape.bars, tape.trading_days)
        self._cursor = book.page.track("cursor", Cursor())
        self.index = self._find_place(start) - 1
        self.moment: float = math.inf
        self._rows = self._read_from(self.index + 1)
        self._started_day: int | None = None
        self._signals: list[list[float]] = []
        self._signals_start = 0
        self._signals_policy: Policy | None = None
        self._advance()

    @property
    def bars_left(self) -> int:
        return len(self._tape.bars) - self.index

    @property
    def time_ms(self) -> int:
        return int(self._tape.bars.time_ms[min(self.index, len(self._tape.bars) - 1)])

    async def step(self, retrain: RequestRetrain) -> None:
        self._clock.time_ms = self._bar.time_ms
        if self._day != self._started_day:
            await self._start_day(retrain)
        if self._cursor.opened:
            await self._close()
        else:
            await self._open()

    async def act_if_urgent(self) -> None:
        price = self._trader.state.price
        if price and self._trader.is_urgent(price) and not self._trader.must_roll:
            priced = self.index if self._cursor.opened else self.index - 1
            await self._trader.act(_quote(price, self._tape.locked_sides[priced]))

    def require_a_window(self) -> None:
        """A learner's window is known only once it has trained, so this is asked at the end."""
        policy, bars = self.book.keeper.policy, len(self._tape.bars)
        if policy and bars < policy.lookback_bars:
            raise UserError(
                f"{self.book.plan.strategy.name} reads {policy.lookback_bars} bars for one "
                f"decision, and the file has {bars}. Give it a longer file."
            )

    async def _start_day(self, retrain: RequestRetrain) -> None:
        keeper = self.book.keeper
        keeper.begin_day(self._day)
        if keeper.state.due_day is not None:
            await retrain(self.book, self._whole_history)
        self._trader.start_day(self._day)
        self._started_day = self._day

    async def _whole_history(self) -> History:
        """A window ends before the day that asks for it, so later bars are never read."""
        return self._history

    async def _open(self) -> None:
        trader, bar = self._trader, self._bar
        if trader.must_roll:
            exit_price = to_decimal(self._tape.roll_exits[bar.time_ms])
            trader.mark(exit_price)
            await trader.act(Quote(exit_price, exit_price, exit_price))
        price = to_decimal(bar.open)
        trader.mark(price)
        if trader.is_urgent(price) if self._fill_at_close else trader.wants_to_trade(price):
            await trader.act(_quote(price, self._locked_side))
        self._cursor.opened = True
        self.moment = 2 * (bar.time_ms + self._tape.bars.interval_ms)

    async def _close(self) -> None:
        book, trader, bar = self.book, self._trader, self._bar
        price = to_decimal(bar.close)
        if held := trader.ledger.position:
            # The favourable extreme raises no peak: a bar does not say whether it came first, and
            # one false print in a file would let the switch sell at a price that never was.
            worst = to_decimal(bar.low if held > ZERO else bar.high)
            if trader.ledger.equity(worst) <= trader.losses.floor:
                await self._halt_on_way_to(worst)
                trader.mark(worst)
        trader.mark(price)
        book.observe(bar)
        if bar.funding_rate:
            await trader.reconciler.collect_funding()
        if (signal := self._signal()) is not None:
            book.decide(bar, self._day, signal, price)
            if self._fill_at_close and trader.wants_to_trade(price):
                await trader.act(_quote(price, self._locked_side))
                trader.mark(price)
                trader.log.restate(price)
        self._cursor.last_bar, self._cursor.opened = bar, False
        self._advance()

    async def _halt_on_way_to(self, price: Decimal) -> None:
        """Stop the price where the switch fires, as marks between bars would have."""
        trader = self._trader
        held, last_price = trader.ledger.position, trader.state.price
        if held and last_price and not trader.switches.flattening:
            trigger = trader.ledger.price_at(trader.losses.floor)
            trigger = round_price(trigger, trader.instrument.tick, up=held < 0)
            trigger = sorted((last_price, trigger, price))[1]
            trader.mark(trigger)
            await trader.act(_quote(trigger, self._locked_side))

    def _signal(self) -> list[float] | None:
        """Return the policy's first step for this bar, or None while it cannot yet decide."""
        policy, index = self.book.keeper.policy, self.index
        if policy is not self._signals_policy or index - self._signals_start >= len(self._signals):
            if policy is None or index < policy.lookback_bars - 1:
                return None
            batch_start = index - index % _BATCH_BARS
            first = max(batch_start, policy.lookback_bars - 1)
            prices = self._prices[first - policy.lookback_bars + 1 : batch_start + _BATCH_BARS]
            self._signals = policy.signals(prices).tolist()
            self._signals_start, self._signals_policy = first, policy
        return self._signals[index - self._signals_start]

    def _advance(self) -> None:
        self.index += 1
        row = next(self._rows, None)
        if row is None:
            self.moment = math.inf
            return
        self._bar, self._day, self._locked_side = row
        self.moment = 2 * self._bar.time_ms + 1
        if self._cursor.opened:
            self.moment = 2 * (self._bar.time_ms + self._tape.bars.interval_ms)

    def _read_from(self, index: int) -> Iterator[tuple[Bar, int, int]]:
        starts = range(index, len(self._tape.bars), _BATCH_BARS)
        return chain.from_iterable(map(self._read_batch, starts))

    def _read_batch(self, start: int) -> Iterator[tuple[Bar, int, int]]:
        tape, rows = self._tape, slice(start, start + _BATCH_BARS)
        days, locked = tape.trading_days[rows].tolist(), tape.locked_sides[rows].tolist()
        return zip(tape.bars[rows], days, locked, strict=True)

    def _find_place(self, start: int) -> int:
        """Return the index of the next bar to play. A new run first journals its history."""
        bars, cursor = self._tape.bars, self._cursor
        if cursor.last_bar is None:
            for bar in bars[max(0, start - _JOURNALED_HISTORY_BARS) : start]:
                self.book.observe(bar)
                cursor.last_bar = bar
            return start
        index = int(bars.time_ms.searchsorted(cursor.last_bar.time_ms, side="right"))
        self.book.recent.extend(bars[max(0, index - RECENT_BARS) : index])
        if not self.book.recent or self.book.recent[-1] != cursor.last_bar:
            raise UserError(
                f"The file of book {self.book.plan.name!r} no longer has the bar at which this "
                "run stopped. Restore the file, or use a new folder."
            )
        return index


def _quote(price: Decimal, locked_side: int) -> Quote:
    return Quote(price, None if locked_side < 0 else price, None if locked_side > 0 else price)
