"""One book's loop on the wall clock, for paper and live trading alike."""

import asyncio
import contextlib
import time
from decimal import Decimal

from adapters.ports import BarFeed, Venue
from adapters.times.hours import DAY_MS, day_date
from service.engine.book import Book
from service.engine.hooks import OnDecision, RequestRetrain
from service.engine.live.containment import Containment
from service.engine.live.intake import Intake
from service.engine.live.marking import Marker
from service.engine.live.upkeep import Upkeep, next_beat_s
from service.events import EventKind
from service.status import Switch
from service.trading.portfolio import Portfolio

_CALENDAR_WARNING_DAYS = 60
_WIND_DOWN_S = 30


class LiveLoop:
    """Each part of a cycle fails alone, so that nothing stands between a breach and flattening."""

    def __init__(self, book: Book, feed: BarFeed, venue: Venue, portfolio: Portfolio) -> None:
        self.book = book
        self._trader = book.trader
        self._hours = book.plan.instrument.hours
        self._venue = venue
        self._portfolio = portfolio
        self._settings = portfolio.execution
        self._woken = asyncio.Event()
        self._intake = Intake(book, feed, self.wake)
        self._contained = Containment(book)
        self._marker = Marker(book.trader, feed, portfolio, self._contained)
        self._upkeep = Upkeep(book, venue, self._marker, self._contained, self._settings, self.wake)
        self._stopping = False
        self._day: int | None = None
        self._timed_decisions = self._earlier_decisions = book.trader.state.decisions
        self._retrain: asyncio.Future[None] | None = None
        self.cycled_s = time.monotonic()

    @property
    def ready(self) -> bool:
        return self._intake.started and self._upkeep.orphans_cleared

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """End after this cycle, once the orders in flight are settled."""
        self._stopping = True
        self.wake()

    async def run(self, request_retrain: RequestRetrain, on_decision: OnDecision) -> None:
        listening = asyncio.create_task(self._listen())
        try:
            await self._recover()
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

    async def _recover(self) -> None:
        """Book what filled while we were away, before a price is put on the position."""
        with self._contained("reading the clock"):
            self._follow_clock()
        with self._contained("recovering orders"):
            await self._trader.execution.recover(self._venue_ms())
        await self._upkeep.cancel_orphans()

    async def _cycle(self, request_retrain: RequestRetrain, on_decision: OnDecision) -> None:
        with self._contained("reading the clock"):
            self._follow_clock()
        self._decide()
        if self.book.market_open:
            with self._contained("trading"):
                await self._mark_and_trade()
        self._time_decision(on_decision)
        await self._upkeep.protect()
        await self._upkeep.reconcile()
        with self._contained("writing the journal"):
            self.book.page.secure()
        with self._contained("retraining"):
            self._tend_retrain(request_retrain)

    def _venue_ms(self) -> int:
        return self.book.page.clock() - self._venue.clock_skew_ms

    def _follow_clock(self) -> None:
        now_ms = self._venue_ms()
        self.book.market_open = self._hours.is_open(now_ms)
        day = self._hours.trading_day(now_ms)
        if self._day is None or day > self._day:
            self._trader.start_day(day)
            self._day, self._earlier_decisions = day, self._trader.state.decisions
            last_day = self._hours.last_known_day()
            if last_day and last_day - now_ms // DAY_MS < _CALENDAR_WARNING_DAYS:
                detail = f"The calendar ends on {day_date(last_day)}. Upgrade exchange-calendars."
                self.book.page.event(EventKind.NOTICE, "calendar", detail)

    def _decide(self) -> None:
        with self._contained("deciding"):
            self._intake.take_bars()
        with self._contained("watching the feed"):
            self._watch_staleness()

    def _watch_staleness(self) -> None:
        book, switches = self.book, self._trader.switches
        if book.bar_closed_wall_ms is None:
            return
        overdue = self._hours.bars_due(
            book.bar_closed_wall_ms, self._venue_ms(), book.plan.interval_ms
        )
        book.bars_overdue = overdue
        state = self._trader.state
        if overdue >= 1 and state.decisions == self._earlier_decisions:
            # What was wanted before this start or day gives way to the bar that is due.
            state.due, state.rolled_position = False, None
        if overdue >= self._portfolio.risk.stale_bars:
            switches.latch(Switch.STALE_BARS, f"No bar has come for {overdue:.0f} intervals.")
        else:
            switches.clear(Switch.STALE_BARS)

    async def _mark_and_trade(self) -> None:
        trader, marker = self._trader, self._marker
        for _ in range(2):  # a roll trades two contracts, each at its own quote
            symbol = trader.ledger.symbol
            was_blind = marker.alarmed
            quote = await marker.mark()
            if was_blind and not marker.alarmed:
                self._upkeep.reconcile_soon()
            if self._intake.has_news:  # only the newest bar is traded
                self._decide()
            if quote and self._may_act() and self._has_work(quote.mark):
                await trader.act(quote)
            elif trader.must_roll:  # an expired contract has no quote, and leaving it needs none
                trader.change_contract_if_flat()
            if trader.ledger.symbol == symbol:
                return

    def _may_act(self) -> bool:
        """Flattening waits for nothing, and a roll not for the price of an expired contract."""
        trader, marker = self._trader, self._marker
        if trader.switches.flattening or (trader.must_roll and marker.alarmed):
            return True
        return marker.trusted and self._upkeep.orphans_cleared

    def _has_work(self, price: Decimal) -> bool:
        return self._trader.wants_to_trade(price) or bool(self._trader.execution.in_flight())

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
        flattening = trader.switches.flattening and trader.ledger.position
        pause_s = settings.mark_interval_s
        if flattening or trader.execution.unsettled() or trader.reconciler.in_doubt:
            pause_s = min(pause_s, settings.confirm_delay_s)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(next_beat_s(pause_s)):
                await self._woken.wait()
        self._woken.clear()

    async def _wind_down(self) -> None:
        """Leave the position as it is, with nothing in flight and a stop that fits it."""
        execution = self._trader.execution
        with self._contained("settling orders"), contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WIND_DOWN_S):
                while True:
                    await execution.refresh(execution.unsettled())
                    await self._upkeep.protect()
                    if not execution.unsettled():
                        return
                    await asyncio.sleep(self._settings.confirm_delay_s / 4)
