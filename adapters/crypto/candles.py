"""Closed bars from an exchange's candle requests."""

import math
from collections.abc import Sequence
from itertools import pairwise

from adapters.bars import Bar
from adapters.crypto.client import Client
from adapters.crypto.dialects.public import Json, Market
from adapters.crypto.limiter import Priority
from adapters.errors import InputError
from adapters.times.hours import DAY_MS, FIRST_MONDAY, WEEK_MS
from adapters.times.intervals import format_interval

_LONGEST_MARGIN_MS = 1500


class Candles:
    def __init__(self, client: Client, market: Market, interval_ms: int) -> None:
        self._client, self._market, self.interval_ms = client, market, interval_ms
        self.timeframe = _timeframe(client, interval_ms)
        self._page_size = client.dialect.page_size(market)
        # How long after its close a candle may still change, unless a later one has begun.
        self.margin_ms = min(interval_ms // 4, _LONGEST_MARGIN_MS)

    def open_after(self, time_ms: int) -> int:
        """Return when the first bar after that moment opens."""
        origin_ms = FIRST_MONDAY * DAY_MS if self.interval_ms == WEEK_MS else 0
        return time_ms + self.interval_ms - (time_ms - origin_ms) % self.interval_ms

    async def closed(self, since_ms: int, until_ms: int, priority: Priority) -> list[Bar]:
        """Return the closed bars that opened in that span. A hole is asked for a second time."""
        bars: list[Bar] = []
        interval_ms = self.interval_ms
        while since_ms < min(until_ms, self._client.clock.now_ms() - interval_ms + 1):
            count = min(self._page_size, (until_ms - since_ms) // interval_ms + 2)
            page = await self.page(since_ms, count, priority)
            is_past = since_ms + count * interval_ms < self._client.clock.now_ms()
            if has_hole(page, since_ms, interval_ms) or (is_past and not page):
                again = await self.page(since_ms, count, priority)
                page = sorted(({x.time_ms: x for x in (*page, *again)}).values())
            bars += [bar for bar in page if bar.time_ms < until_ms]
            # An empty page is a stretch without bars, and not always the end of them.
            since_ms = page[-1].time_ms + interval_ms if page else since_ms + count * interval_ms
        return bars

    async def page(self, since_ms: int, count: int, priority: Priority) -> list[Bar]:
        purpose = f"send bars of {self._market['symbol']}"
        return await self._client.call(purpose, lambda: self._page(since_ms, count), priority)

    async def _page(self, since_ms: int, count: int) -> list[Bar]:
        clock, symbol = self._client.clock, self._market["symbol"]
        # ccxt rounds `since` up to a Thursday on Bybit, which would skip the Monday before it.
        ask_ms = max(0, since_ms - WEEK_MS) if self.interval_ms == WEEK_MS else since_ms
        asked_ms = clock.now_ms()
        rows = await self._client.exchange.fetch_ohlcv(symbol, self.timeframe, ask_ms, count)
        newest_ms = max((row[0] for row in rows), default=0)
        final_ms = max(asked_ms - self.margin_ms, min(newest_ms, clock.now_ms() + self.margin_ms))
        bars = {bar.time_ms: bar for row in rows if (bar := read_bar(row))}
        closed = sorted(
            x for x in bars.values() if since_ms <= x.time_ms <= final_ms - self.interval_ms
        )
        # A stale reply ends on a candle that was still forming. Leave it for the next request,
        # which starts at that candle and so was never made before it closed.
        if len(closed) > 1 and closed[-1].time_ms == newest_ms and len(rows) < count:
            closed.pop()
        return closed


def has_hole(bars: Sequence[Bar], since_ms: int, interval_ms: int) -> bool:
    times = [since_ms - 1, *(bar.time_ms for bar in bars)]
    return any(later - earlier > interval_ms for earlier, later in pairwise(times))


def read_bar(row: Sequence[Json]) -> Bar | None:
    """Return None for a candle that cannot be true. It then counts as missing."""
    time_ms, open_, high, low, close, volume = row[:6]
    if not all(price and 0 < price < math.inf for price in (open_, high, low, close)):
        return None
    if low > high or not 0 <= (volume or 0) < math.inf:
        return None
    extremes = max(high, open_, close), min(low, open_, close)
    return Bar(int(time_ms), float(open_), *extremes, float(close), float(volume or 0))


def _timeframe(client: Client, interval_ms: int) -> str:
    exchange, wanted = client.exchange, format_interval(interval_ms)
    if not exchange.has.get("fetchOHLCV"):
        raise InputError(f"ccxt can read no bars from {exchange.id}. Choose another exchange.")
    fixed = [name for name in exchange.timeframes or {} if name[-1] in "smhdw"]
    for name in fixed:
        if exchange.parse_timeframe(name) * 1000 == interval_ms:
            return str(name)
    if client.config.base_url and wanted.endswith("s"):  # a rehearsal venue's quick bars
        exchange.timeframes[wanted] = wanted
        return wanted
    raise InputError(f"{exchange.id} has no {wanted} bars. Choose from {', '.join(fixed)}.")
