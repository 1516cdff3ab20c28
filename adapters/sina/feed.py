"""Closed bars and prices of the IF contract that is held."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence

import structlog

from adapters.bars import Bar, Bars
from adapters.errors import InputError, VenueError
from adapters.futures.limits import locked_sides
from adapters.futures.rolls import splice
from adapters.hours import MINUTE_MS
from adapters.market import Instrument, Quote, to_decimal
from adapters.sina.client import Client
from adapters.sina.history import History

_STALE_MS = 2 * MINUTE_MS
_SHUT_REFRESH_MS = MINUTE_MS
_LONGEST_RETRY_MS = 5 * MINUTE_MS
_log = structlog.get_logger()


class SinaFeed:
    def __init__(
        self, client: Client, instrument: Instrument, interval_ms: int, clock_ms: Callable[[], int]
    ) -> None:
        self._instrument, self._hours = instrument, instrument.hours
        self._interval_ms, self._clock_ms = interval_ms, clock_ms
        self._delay_ms = max(1, round(client.config.delay_s * 1000))
        self._history = History(client, instrument, interval_ms, clock_ms)
        self._minutes = History(client, instrument, MINUTE_MS, clock_ms)
        self._kept: dict[str, tuple[int, Bars]] = {}  # by contract: until when, and what

    async def history(self, since_ms: int) -> Bars:
        contracts = await self._history.contracts(since_ms, self._clock_ms())
        if not any(map(len, contracts.values())):
            return Bars.from_rows(self._interval_ms, [])
        try:
            bars, _ = splice(contracts, self._instrument)
        except InputError as error:
            raise VenueError(f"akshare's bars do not join up: {error}") from None
        return bars[bars.time_ms >= since_ms]

    async def stream(self, after_ms: int) -> AsyncIterator[Sequence[Bar]]:
        wake_ms, retry_ms = self._next_close_ms(after_ms) + self._delay_ms, self._delay_ms
        while True:
            while self._clock_ms() < wake_ms:  # noqa: ASYNC110 (it waits on a clock)
                await asyncio.sleep(min(self._delay_ms / 1000, 0.5))
            asked_ms = self._clock_ms()
            if bars := await self._poll(after_ms):
                after_ms, retry_ms = bars[-1].time_ms, self._delay_ms
                yield bars
            wake_ms = max(self._next_close_ms(after_ms) + self._delay_ms, asked_ms + retry_ms)
            retry_ms = min(2 * retry_ms, _LONGEST_RETRY_MS, self._interval_ms // 2)

    async def quote(self, symbol: str) -> Quote:
        """Return the last price for both sides: the bars hold no bid or ask."""
        bars, now_ms = await self._recent(symbol), self._clock_ms()
        is_open = self._hours.is_open(now_ms)
        newest_ms = int(bars.time_ms[-1]) if len(bars) else 0
        if (
            not len(bars)
            or (is_open and now_ms - newest_ms > _STALE_MS)
            or (self._hours.bars_due(newest_ms, now_ms, _STALE_MS) > 2)
        ):
            raise VenueError(f"akshare has no recent price of {symbol}.")
        last, locked = to_decimal(float(bars.close[-1])), locked_sides(bars, self._instrument)[-1]
        return Quote(
            last,
            last if is_open and locked >= 0 else None,
            last if is_open and locked <= 0 else None,
        )

    async def _recent(self, symbol: str) -> Bars:
        now_ms = self._clock_ms()
        if now_ms >= self._kept.get(symbol, (0,))[0]:
            # Kept no longer than the delay, so that no fill has a price from before its bar closed.
            reopens_ms = min(self._hours.next_open_ms(now_ms), now_ms + _SHUT_REFRESH_MS)
            self._kept[symbol] = (
                max(now_ms + self._delay_ms, reopens_ms),
                await self._minutes.latest(symbol),
            )
        return self._kept[symbol][1]

    async def _poll(self, after_ms: int) -> list[Bar]:
        try:
            return list(await self.history(after_ms + 1))
        except VenueError as error:
            _log.warning("bars not fetched", instrument=self._instrument.name, error=str(error))
            return []

    def _next_close_ms(self, after_ms: int) -> int:
        """Return when the bar after the one that opened at `after_ms` closes."""
        open_ms = self._hours.next_open_ms(self._hours.bar_close_ms(after_ms, self._interval_ms))
        return self._hours.bar_close_ms(open_ms, self._interval_ms)
