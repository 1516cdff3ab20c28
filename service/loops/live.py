"""One book's loop on the wall clock, for paper and live trading alike."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator
from decimal import Decimal

import structlog

from adapters.errors import VenueError
from adapters.hours import DAY_MS, day_date
from adapters.market import Quote
from adapters.ports import BarFeed, Venue
from service.book import Book
from service.events import EventKind
from service.loops.hooks import OnDecision, RequestRetrain
from service.loops.intake import Intake
from service.status import Switch
from service.trading.portfolio import Portfolio
from service.trading.switches import Effect

_SUSPICIOUS_MOVE = Decimal("0.02")  # between two readings
_FAILED_QUOTES_BEFORE_ALARM = 3
_FAULT_REPEAT_S = 60
_CALENDAR_WARNING_DAYS = 60
_WIND_DOWN_S = 30

_log = structlog.get_logger()


class LiveLoop:
    """Each part of a cycle fails alone, so that nothing stands between a breach and flattening."""

    def __init__(self, book: Book, feed: BarFeed, venue: Venue, portfolio: Portfolio) -> None:
        self.book = book
        self._trader = book.trader
        self._hours = book.plan.instrument.hours
        self._feed = feed
        self._venue = venue
        self._portfolio = portfolio
        self._settings = portfolio.execution
        self._woken = asyncio.Event()
        self._intake = Intake(book, feed, self.wake)
        self._stopping = False
        self._reading: tuple[str, Decimal] | None = None  # the last symbol and mark
        self._failed_quotes = 0
        self._day: int | None = None
        self._timed_decisions = book.trader.state.decisions
        self._orphans_cleared = False
        self._reconcile_at_s = -math.inf
        self._reconnects = venue.reconnects
        self._faults_told_s: dict[str, float] = {}
        self._retrain: asyncio.Future[None] | None = None
        self.cycled_s = time.monotonic()

    @property
    def ready(self) -> bool:
        return self._intake.started and self._orphans_cleared

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """End after this cycle, once the orders in flight are settled."""
        self._stopping = True
        self.wake()

    async def run(self, request_retrain: RequestRetrain, on_decision: OnDecision) -> None:
        listening = asyncio.create_task(self._listen())
        try:
            while not self._stopping:
                await self._cycle(request_retrain, on_decision)
                self.cycled_s = time.monotonic()
                await self._pause()
            await self._wind_down()
        finally:
            listening.cancel()
            await asyncio.wait([listening])

    async def _listen(self) -> None:
        while True:
            with self._contained("reading bars"):
                await self._intake.listen()
            await asyncio.sleep(self._settings.mark_interval_s)

    async def _cycle(self, request_retrain: RequestRetrain, on_decision: OnDecision) -> None:
        trader = self._trader
        with self._contained("reading the clock"):
            self._follow_clock()
        with self._contained("deciding"):
            self._intake.take_bars()
        with self._contained("watching the feed"):
            self._watch_staleness()
        if not self._orphans_cleared:
            await self._reconcile()
        if self.book.market_open:
            with self._contained("trading"):
                await self._mark_and_trade()
        self._time_decision(on_decision)
        if self._reconcile_is_due():
            await self._reconcile()
        if trader.broker.holds_stops and trader.state.price:
            with self._contained("placing the stop"):
                await trader.protection.maintain(trader.decision_ms)
        with self._contained("writing the journal"):
            self.book.page.secure()
        with self._contained("retraining"):
            self._tend_retrain(request_retrain)

    def _follow_clock(self) -> None:
        now_ms = self.book.page.clock()
        self.book.market_open = self._hours.is_open(now_ms)
        day = self._hours.trading_day(now_ms)
        if self._day is None or day > self._day:
            self._trader.start_day(day)
            self._day = day
            last_day = self._hours.last_known_day()
            if last_day and last_day - now_ms // DAY_MS < _CALENDAR_WARNING_DAYS:
                detail = f"The calendar ends on {day_date(last_day)}. Upgrade exchange-calendars."
                self.book.page.event(EventKind.NOTICE, "calendar", detail)

    def _watch_staleness(self) -> None:
        book, switches = self.book, self._trader.switches
        if book.bar_closed_wall_ms is None:
            return
        venue_ms = book.page.clock() - self._venue.clock_skew_ms
        overdue = self._hours.bars_due(book.bar_closed_wall_ms, venue_ms, book.plan.interval_ms)
        book.bars_overdue = overdue
        if overdue >= self._portfolio.risk.stale_bars:
            switches.latch(Switch.STALE_BARS, f"No bar has come for {overdue:.0f} intervals.")
        else:
            switches.clear(Switch.STALE_BARS)

    async def _mark_and_trade(self) -> None:
        trader = self._trader
        for _ in range(2):  # a roll trades two contracts, each at its own quote
            symbol = trader.ledger.symbol
            quote, trusted = await self._read_price(symbol)
            if quote is None:
                return
            flatten = trader.switches.effect is Effect.FLATTEN
            cleared = (trusted and self._orphans_cleared) or flatten or trader.must_roll
            if cleared and (trader.wants_to_trade(quote.mark) or trader.execution.in_flight()):
                await trader.act(quote)
            if trader.ledger.symbol == symbol:
                return

    async def _read_price(self, symbol: str) -> tuple[Quote | None, bool]:
        """Mark the book, and say whether a second reading bears the price out."""
        trader = self._trader
        try:
            quote = await self._feed.quote(symbol)
            before = self._reading[1] if self._reading and self._reading[0] == symbol else None
            if before is None or self._needs_confirming(quote.mark, before):
                first = quote.mark
                await asyncio.sleep(self._settings.confirm_delay_s)
                quote = await self._feed.quote(symbol)
                before = first
        except VenueError as error:
            return self._without_price(error), False
        if self._failed_quotes >= _FAILED_QUOTES_BEFORE_ALARM:
            self._reconcile_at_s = -math.inf
        self._failed_quotes, self._reading = 0, (symbol, quote.mark)
        trader.mark(quote.mark, before)
        return quote, not _is_jump(quote.mark, before)

    def _needs_confirming(self, mark: Decimal, before: Decimal) -> bool:
        trader = self._trader
        if trader.switches.effect is Effect.FLATTEN:
            return False
        return trader.ledger.equity(mark) <= trader.losses.floor or _is_jump(mark, before)

    def _without_price(self, error: VenueError) -> Quote | None:
        """A real order can still flatten from the last price, since its collar bounds the fill."""
        trader, price = self._trader, self._trader.state.price
        self._note_venue_error("reading the price", error)
        self._failed_quotes += 1
        if self._failed_quotes >= _FAILED_QUOTES_BEFORE_ALARM:
            trader.switches.latch(Switch.UNVALUED, f"There is no price: {error}")
        return Quote(price, price, price) if price and self._portfolio.collar else None

    def _reconcile_is_due(self) -> bool:
        overdue = asyncio.get_running_loop().time() >= self._reconcile_at_s
        return overdue or self._venue.reconnects != self._reconnects

    async def _reconcile(self) -> None:
        trader, reconciler = self._trader, self._trader.reconciler
        self._reconnects = self._venue.reconnects
        with self._contained("listing open orders"):
            await reconciler.cancel_orphans()
            self._orphans_cleared = True
        if trader.state.price is None:
            return
        self._reconcile_at_s = _next_beat_s(self._settings.reconcile_interval_s)
        with self._contained("comparing positions"):
            await reconciler.compare(trader.state.price)
        with self._contained("reading funding"):
            await reconciler.collect_funding()
        if self.book.market_open and not self._failed_quotes:  # gateways restart while it is shut
            with self._contained("valuing the account"):
                await trader.value_account()

    def _tend_retrain(self, request_retrain: RequestRetrain) -> None:
        if self._retrain and self._retrain.done():
            finished, self._retrain = self._retrain, None
            if not finished.cancelled():
                finished.result()
        if self._retrain is None and self.book.keeper.state.due_day is not None:
            self._retrain = request_retrain(self.book, self._intake.history)
            self._retrain.add_done_callback(lambda _: self.wake())

    def _time_decision(self, on_decision: OnDecision) -> None:
        decisions = self._trader.state.decisions
        if decisions > self._timed_decisions > 0:
            on_decision(self.book.plan.name, time.monotonic() - self._intake.arrived_s)
        self._timed_decisions = decisions

    async def _pause(self) -> None:
        trader, settings = self._trader, self._settings
        flattening = trader.switches.effect is Effect.FLATTEN and trader.ledger.position
        pause_s = settings.mark_interval_s
        if trader.execution.unsettled() or flattening:
            pause_s = min(pause_s, settings.confirm_delay_s)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(_next_beat_s(pause_s)):
                await self._woken.wait()
        self._woken.clear()

    async def _wind_down(self) -> None:
        """Leave the position as it is, with nothing in flight and a stop that fits it."""
        trader, execution = self._trader, self._trader.execution
        with self._contained("settling orders"), contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WIND_DOWN_S):
                while execution.unsettled():
                    await execution.refresh(execution.unsettled())
                    await asyncio.sleep(self._settings.confirm_delay_s / 4)
                if trader.broker.holds_stops and trader.state.price:
                    await trader.protection.maintain(trader.decision_ms)

    @contextlib.contextmanager
    def _contained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except VenueError as error:
            self._note_venue_error(doing, error)
        except Exception as error:
            self.book.errors += 1
            if self._is_news(f"{doing} {type(error)}"):
                _log.exception("fault", book=self.book.plan.name, doing=doing)
                detail = f"A fault came up while {doing}: {error}"
                self.book.page.event(EventKind.FAULT, type(error).__name__, detail)

    def _note_venue_error(self, doing: str, error: VenueError) -> None:
        self.book.errors += 1
        if self._is_news(doing):
            _log.warning("venue-error", book=self.book.plan.name, doing=doing, error=str(error))

    def _is_news(self, fault: str) -> bool:
        now_s = asyncio.get_running_loop().time()
        if now_s - self._faults_told_s.get(fault, -math.inf) < _FAULT_REPEAT_S:
            return False
        self._faults_told_s[fault] = now_s
        return True


def _next_beat_s(period_s: float) -> float:
    """Books that keep to one beat ask the venue at one moment, and so can share a request."""
    return (round(asyncio.get_running_loop().time() / period_s) + 1) * period_s


def _is_jump(price: Decimal, before: Decimal) -> bool:
    return abs(price - before) > _SUSPICIOUS_MOVE * before
