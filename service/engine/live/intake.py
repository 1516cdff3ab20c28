"""One book's bars on the wall clock: fetched, journaled, and decided on."""

import asyncio
import math
import time
from collections.abc import Callable
from decimal import Decimal

from adapters.bars import Bar, Bars
from adapters.market import to_decimal
from adapters.ports import BarFeed
from adapters.times.hours import DAY_MS, AlwaysOpen
from service.engine.book import Book
from service.events import EventKind
from service.models.windows import History, adjusted_prices

_SHORTEST_TRADING_DAY_MS = 4 * 3_600_000
_SPARE_BARS = 100
_ROWS_PER_READ = 5000


class Intake:
    def __init__(self, book: Book, feed: BarFeed, wake: Callable[[], None]) -> None:
        self._book = book
        self._feed = feed
        self._wake = wake
        self._hours = book.plan.instrument.hours
        self._interval_ms = book.plan.interval_ms
        self._inbox: list[Bar] = []
        self._told_of_short_history = False
        book.recent.extend(book.page.last_bars(book.recent.maxlen or 0))
        self._newest_ms = book.recent[-1].time_ms if book.recent else None
        self.arrived_s = time.monotonic()

    @property
    def started(self) -> bool:
        return self._newest_ms is not None

    @property
    def has_news(self) -> bool:
        return bool(self._inbox)

    async def listen(self) -> None:
        """Gather closed bars until cancelled. After a failure, call it again."""
        if self._newest_ms is None:
            since_ms = self._history_start_ms()
            history = await self._feed.history(since_ms)
            self._newest_ms = since_ms - 1
            self._receive(list(history))
        async for batch in self._feed.stream(self._newest_ms):
            self._receive(list(batch))

    def take_bars(self) -> None:
        """Journal what has come, and decide on it.

        Bars that were missed in an outage are decided on too, so that the policy's memory is what
        a replay's would be. Only the last decision is traded.
        """
        book, bars, self._inbox = self._book, self._inbox, []
        under_way = book.trader.state.decisions > 0
        window = [*book.recent, *bars] if bars and under_way else []
        for bar in bars:
            book.observe(bar)
        if window:
            self._decide(window, len(bars))
        elif book.recent and not under_way and self._can_begin():
            self._decide(list(book.recent), 1)
        if book.recent:
            close_ms = self._hours.bar_close_ms(book.recent[-1].time_ms, self._interval_ms)
            book.bar_closed_wall_ms = close_ms
            # A day that has ended is counted at once, which gives its retrain a bar's head start.
            book.keeper.begin_day(self._hours.trading_day(self._hours.next_open_ms(close_ms)))

    async def history(self) -> History:
        """Read the training window back from the journal, a little at a time."""
        book = self._book
        book.page.secure()
        rows: list[Bar] = []
        after_ms = self._history_start_ms((book.keeper.state.due_day or 0) * DAY_MS)
        while more := book.page.bars_after(after_ms, _ROWS_PER_READ):
            rows += more
            after_ms = more[-1].time_ms
            await asyncio.sleep(0)
        bars = Bars.from_rows(self._interval_ms, rows)
        history = History(bars, self._hours.trading_days(bars.time_ms, self._interval_ms))
        days = history.days_before(book.keeper.state.due_day or 0)
        if days < book.keeper.fewest_days:
            self._tell_of_short_history(f"{book.keeper.fewest_days} trading days", days)
        return history

    def _receive(self, bars: list[Bar]) -> None:
        """A bar that is not all numbers counts as missing: it would block every later commit."""
        for bar in bars:
            is_new = self._newest_ms is None or bar.time_ms > self._newest_ms
            if is_new and all(map(math.isfinite, bar)):
                self._inbox.append(bar)
                self._newest_ms = bar.time_ms
        self.arrived_s = time.monotonic()
        self._wake()

    def _can_begin(self) -> bool:
        policy, bars = self._book.keeper.policy, len(self._book.recent)
        if policy and bars < policy.lookback_bars:
            self._tell_of_short_history(f"{policy.lookback_bars} bars", bars)
        return policy is not None and bars >= policy.lookback_bars

    def _decide(self, window: list[Bar], count: int) -> None:
        """Decide on the last `count` bars. If the policy raises, each is a missing output."""
        book, bars = self._book, window[-count:]
        stamps = Bars.from_rows(self._interval_ms, bars).time_ms
        days = self._hours.trading_days(stamps, self._interval_ms).tolist()
        decided = 0
        try:
            for bar, day, signal in zip(bars, days, self._signals(window, count), strict=True):
                book.keeper.begin_day(day)
                book.keeper.note_if_late(day)
                book.decide(bar, day, signal, self._price_of_holding(bar, day))
                decided += 1
        finally:
            for bar, day in zip(bars[decided:], days[decided:], strict=True):
                book.decide(bar, day, None, self._price_of_holding(bar, day))

    def _signals(self, window: list[Bar], count: int) -> list[list[float] | None]:
        policy = self._book.keeper.policy
        if policy is None or len(window) < policy.lookback_bars:
            return [None] * count
        bars = Bars.from_rows(self._interval_ms, window[-(count + policy.lookback_bars - 1) :])
        signals = policy.signals(adjusted_prices(bars)).tolist()
        return [*[None] * (count - len(signals)), *signals]

    def _price_of_holding(self, bar: Bar, trading_day: int) -> Decimal:
        """Around a roll, the bar may be of another contract than the one that is held."""
        trader = self._book.trader
        same_contract = trader.instrument.symbol_on(trading_day) == trader.ledger.symbol
        return (
            to_decimal(bar.close) if same_contract else trader.state.price or to_decimal(bar.close)
        )

    def _history_start_ms(self, until_ms: int | None = None) -> int:
        """Return a time early enough for the policy's window, and for training."""
        keeper, interval_ms = self._book.keeper, self._interval_ms
        bars = (keeper.policy.lookback_bars if keeper.policy else 0) + _SPARE_BARS
        trains = keeper.every_days or keeper.policy is None
        training_ms = (keeper.window_days + 1) * max(DAY_MS, interval_ms) if trains else 0
        if isinstance(self._hours, AlwaysOpen):
            span_ms = max(bars * interval_ms, training_ms)
        else:  # nights, weekends and holidays have no bars
            per_day = max(1, _SHORTEST_TRADING_DAY_MS // interval_ms)
            span_ms = max(bars * max(DAY_MS, interval_ms) // per_day, training_ms)
            span_ms = span_ms * 3 // 2 + 15 * DAY_MS
        return max(0, (until_ms or self._book.page.clock()) - span_ms)

    def _tell_of_short_history(self, needed: str, found: int) -> None:
        if not self._told_of_short_history:
            self._told_of_short_history = True
            detail = (
                f"The strategy needs {needed} of history and has {found}, so it waits for more."
            )
            self._book.page.event(EventKind.NOTICE, "short-history", detail)
