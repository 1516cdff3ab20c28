"""One market's closed bars: pushed where the exchange can, and polled when they do not come."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress

import structlog

from adapters.bars import Bar, Bars
from adapters.crypto.candles import Candles
from adapters.crypto.client import Client
from adapters.crypto.dialects.public import Market
from adapters.crypto.funding import FundingRates
from adapters.crypto.history import History
from adapters.crypto.limiter import Priority
from adapters.crypto.sockets import Sockets
from adapters.errors import VenueError
from adapters.market import Quote
from adapters.support.waiting import Backoff

_LONGEST_PAUSE_S = 30
_PUSHES_KEPT = 16
_log = structlog.get_logger()


class CcxtFeed:
    def __init__(
        self,
        client: Client,
        sockets: Sockets,
        market: Market,
        interval_ms: int,
        quote: Callable[[Market], Awaitable[Quote]],
    ) -> None:
        self._client, self._sockets, self._market = client, sockets, market
        self._interval_ms, self._quote = interval_ms, quote
        self._candles = Candles(client, market, interval_ms)
        self._funding = FundingRates(client, market, interval_ms)
        self._history = History(client, market, self._candles, self._funding)
        self._pushed: dict[int, Bar] = {}
        self._push_came = asyncio.Event()

    def pages(self, since_ms: int, until_ms: int | None = None) -> AsyncIterator[Bars]:
        """Yield history a page at a time. With a cache, a broken download resumes."""
        return self._history.pages(since_ms, until_ms)

    async def history(self, since_ms: int) -> Bars:
        rows = [bar async for page in self.pages(since_ms) for bar in page]
        return Bars.from_rows(self._interval_ms, rows)

    async def stream(self, after_ms: int) -> AsyncIterator[Sequence[Bar]]:
        follow = self._sockets.follow(self._market["symbol"], self._candles, self._take_push)
        listener = self._client.tasks.start(follow)
        next_ms = self._candles.open_after(after_ms)
        self._funding.follow(next_ms)
        try:
            while True:
                bars = await self._next_bars(next_ms)
                next_ms = bars[-1].time_ms + self._interval_ms
                yield await self._funding.add_live(bars)
        finally:
            listener.cancel()

    async def quote(self, symbol: str) -> Quote:
        return await self._quote(self._market)

    def _take_push(self, bar: Bar) -> None:
        self._pushed[bar.time_ms] = bar
        if len(self._pushed) > _PUSHES_KEPT:
            del self._pushed[min(self._pushed)]
        self._push_came.set()

    async def _next_bars(self, next_ms: int) -> list[Bar]:
        clock, margin_ms = self._client.clock, self._candles.margin_ms
        poll_ms: float = next_ms + self._interval_ms + margin_ms
        pauses_ms = Backoff(margin_ms, _LONGEST_PAUSE_S * 1000)
        while True:
            await self._await_push(next_ms, poll_ms)
            bars = self._pushed_from(next_ms) or await self._poll(next_ms)
            if bars:
                return bars
            # Back off, but be on time for the bar after this one.
            now_ms = clock.now_ms()
            poll_ms = min(now_ms + pauses_ms.next(), self._candles.open_after(now_ms) + margin_ms)

    async def _await_push(self, next_ms: int, until_ms: float) -> None:
        while next_ms not in self._pushed:
            if (wait_s := (until_ms - self._client.clock.now_ms()) / 1000) <= 0:
                return
            self._push_came.clear()
            with suppress(TimeoutError):  # in short waits, since the clock may be set meanwhile
                async with asyncio.timeout(min(wait_s, _LONGEST_PAUSE_S)):
                    await self._push_came.wait()

    def _pushed_from(self, next_ms: int) -> list[Bar]:
        """Return the pushed bars, but only if they run without a hole up to the present."""
        bars = []
        while bar := self._pushed.pop(next_ms, None):
            bars.append(bar)
            next_ms += self._interval_ms
        overdue_ms = next_ms + self._interval_ms + self._candles.margin_ms
        return bars if self._client.clock.now_ms() < overdue_ms else []

    async def _poll(self, since_ms: int) -> list[Bar]:
        self._sockets.doubt(self._interval_ms)
        try:
            until_ms = self._client.clock.now_ms()
            return await self._candles.closed(since_ms, until_ms, Priority.ROUTINE)
        except VenueError as error:
            _log.warning("bars not read", symbol=self._market["symbol"], error=str(error))
            return []
