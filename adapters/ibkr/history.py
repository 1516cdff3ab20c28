"""One contract's bars as IB keeps them, fetched within its pacing limits."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from copy import copy
from datetime import UTC, datetime
from math import ceil

from ib_async import BarData, RequestError

from adapters.bars import Bar, Bars
from adapters.ibkr.gateway import Gateway, Moment
from adapters.times.hours import DAY_MS, MINUTE_MS

# The bar sizes that are asked for, longest first, with the days that one request may span.
BAR_SIZES = {
    15 * MINUTE_MS: ("15 mins", 35),
    5 * MINUTE_MS: ("5 mins", 35),
    MINUTE_MS: ("1 min", 7),
}
# At most so many requests in so many milliseconds. Long downloads leave room for live bars.
_LIVE_LIMITS = ((5, 2_100), (60, 601_000))
_DOWNLOAD_LIMITS = ((4, 2_100), (36, 601_000))
_REPEAT_MS = 15_500
_HISTORY_ERROR = 162


class History:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._answered: deque[tuple[Moment, object]] = deque(maxlen=60)
        self._under_way: list[object] = []

    async def bars(self, symbol: str, size_ms: int, first_ms: int, end_ms: int) -> Bars:
        """Return the bars that open from `first_ms` until `end_ms`. The last may be forming."""
        page_ms = BAR_SIZES[size_ms][1] * DAY_MS
        rows: dict[int, Bar] = {}
        for start_ms in range(first_ms, end_ms, page_ms):
            page = await self._page(symbol, size_ms, start_ms, min(start_ms + page_ms, end_ms))
            # A page reaches back further than it was asked to, as IB counts only trading time.
            rows |= {bar.time_ms: bar for bar in page if first_ms <= bar.time_ms < end_ms}
        return Bars.from_rows(size_ms, sorted(rows.values()))

    async def _page(self, symbol: str, size_ms: int, start_ms: int, end_ms: int) -> list[Bar]:
        contract = copy(await self._gateway.contract(symbol))
        contract.includeExpired = True
        end = datetime.fromtimestamp(ceil(end_ms / 1000), UTC)
        span_ms = end_ms - start_ms + size_ms
        is_long = span_ms > DAY_MS
        duration = f"{ceil(span_ms / DAY_MS) + 1} D" if is_long else f"{ceil(span_ms / 1000)} S"
        is_download = span_ms > 5 * DAY_MS
        timeout_s = self._gateway.config.timeout_s * (12 if is_download else 2)
        async with (
            self._turn((symbol, size_ms, end, duration), is_download=is_download),
            self._gateway.request(f"the bars of {symbol}", timeout_s) as client,
        ):
            try:
                # With a timeout of its own, the client would pass one off as an empty answer.
                found = await client.reqHistoricalDataAsync(
                    contract,
                    end,
                    duration,
                    BAR_SIZES[size_ms][0],
                    "TRADES",
                    useRTH=False,
                    formatDate=2,
                    timeout=0,
                )
            except RequestError as error:
                if error.code == _HISTORY_ERROR and "returned no data" in error.message:
                    return []
                raise
        return [_bar(each) for each in found if each.low > 0]

    @asynccontextmanager
    async def _turn(self, request: object, *, is_download: bool) -> AsyncIterator[None]:
        """Count a request from its answer: IB may have seen it at any time until then."""
        limits = _DOWNLOAD_LIMITS if is_download else _LIVE_LIMITS
        while not self._may_send(request, limits):  # noqa: ASYNC110 (it waits on a clock)
            await asyncio.sleep(self._gateway.config.poll_s)
        self._under_way.append(request)
        try:
            yield
        finally:
            self._under_way.remove(request)
            self._answered.append((self._gateway.moment(), request))

    def _may_send(self, request: object, limits: tuple[tuple[int, int], ...]) -> bool:
        ages = [(self._gateway.age_ms(answered), sent) for answered, sent in self._answered]
        ages += [(0, sent) for sent in self._under_way]
        if any(sent == request and age_ms < _REPEAT_MS for age_ms, sent in ages):
            return False
        return all(sum(age_ms < span_ms for age_ms, _ in ages) < most for most, span_ms in limits)


def _bar(data: BarData) -> Bar:
    assert isinstance(data.date, datetime)
    time_ms = int(data.date.timestamp()) * 1000
    return Bar(time_ms, data.open, data.high, data.low, data.close, data.volume)
