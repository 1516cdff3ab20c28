"""One instrument's bars and quotes, checked as they come from the broker."""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from itertools import pairwise

import aiomqtt
import numpy as np
from pydantic import ValidationError

from adapters.bars import Bar, Bars
from adapters.errors import InputError, VenueError
from adapters.market import Instrument, Quote, to_decimal
from adapters.mqtt.broker import MqttBroker, subscribe, topic, until_lost
from adapters.mqtt.messages import QuoteMessage, parse_bars
from adapters.mqtt.store import BarStore
from adapters.support.waiting import loop_s
from adapters.times.hours import MINUTE_MS, WEEK_MS
from adapters.times.intervals import format_interval

_SESSION_S = WEEK_MS // 1000
_CLOCK_TOLERANCE_MS = 2_000
_QUOTE_LIFETIME_MS = MINUTE_MS
_BARS_UNTIL_STALE = 3
_MAX_CONTRACTS = 16
_FIRST_BARS_WAIT_S = 5
_WARNING_SPACING_S = 10

_log = logging.getLogger(__name__)


class MqttFeed:
    def __init__(
        self,
        broker: MqttBroker,
        root: str,
        store: BarStore,
        instrument: Instrument,
        interval_ms: int,
        clock: Callable[[], int],
    ) -> None:
        self._clock = clock
        self._broker = broker
        self._store = store
        self._instrument = instrument
        self._hours = instrument.hours
        self._interval_ms = interval_ms
        self._series = f"{instrument.name} {format_interval(interval_ms)}"
        self._bar_topic = topic(root, "bars", instrument.name, format_interval(interval_ms))
        self._quote_root = topic(root, "quotes", instrument.name)
        self._last = store.last(self._series)
        self._quotes: dict[str, QuoteMessage] = {}  # by topic
        self._arrival = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._quiet_until_s = 0.0
        self.connections = 0

    def seed(self, bars: Bars) -> None:
        """Add history from elsewhere, less any bar that was still forming."""
        if bars.interval_ms != self._interval_ms:
            raise InputError(
                f"The history for {self._series} holds {format_interval(bars.interval_ms)} bars. "
                "Give a file of the same interval."
            )
        while len(bars) and self._close_ms(int(bars.time_ms[-1])) > self._clock():
            bars = bars[:-1]
        self._store.add(self._series, bars)
        self._announce()

    async def history(self, since_ms: int) -> Bars:
        if self._listen() and self._last is None:  # a retained array may be on its way
            with suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_BARS_WAIT_S):
                    await self._arrival.wait()
        return Bars.from_rows(self._interval_ms, self._store.since(self._series, since_ms))

    async def stream(self, after_ms: int) -> AsyncIterator[Sequence[Bar]]:
        self._listen()
        while True:
            if bars := self._store.since(self._series, after_ms + 1):
                after_ms = bars[-1].time_ms
                yield bars
            else:
                await self._arrival.wait()

    async def quote(self, symbol: str) -> Quote:
        """Return the published quote if it is fresh, else a price to value at but not to trade."""
        now_ms, last = self._clock(), self._last
        closed_ms = self._close_ms(last.time_ms) if last else 0
        sent = self._quotes.get(topic(self._quote_root, symbol))
        if (
            sent
            and sent.time_ms >= closed_ms
            and self._hours.bars_due(sent.time_ms, now_ms, _QUOTE_LIFETIME_MS) <= 1
        ):
            mark = to_decimal(sent.mark)
            if now_ms - sent.time_ms > _QUOTE_LIFETIME_MS:  # it is from before a break
                return Quote(mark, None, None, sent.time_ms, awaits_next_open=True)
            bid, ask = (to_decimal(side) if side else None for side in (sent.bid, sent.ask))
            return Quote(mark, bid, ask, sent.time_ms)
        if (
            not last
            or self._hours.bars_due(closed_ms, now_ms, self._interval_ms) > _BARS_UNTIL_STALE
        ):
            raise VenueError(f"No recent bar has come on {self._bar_topic}.")
        day = int(self._hours.trading_days(np.array([last.time_ms]), self._interval_ms)[0])
        if symbol != self._instrument.symbol_on(day):
            raise VenueError(f"A roll needs a quote on {topic(self._quote_root, symbol)}.")
        return Quote(to_decimal(last.close), None, None, closed_ms, awaits_next_open=True)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def _listen(self) -> bool:
        """Start listening, and say whether this call did it."""
        if self._task and not self._task.done():
            return False
        session = (self._bar_topic, _SESSION_S)
        self._task = asyncio.create_task(
            self._broker.stay_connected(self._subscribe, self._take, session=session)
        )
        return True

    async def _subscribe(self, client: aiomqtt.Client) -> None:
        await subscribe(client, self._bar_topic)
        await subscribe(client, f"{self._quote_root}/+", qos=0)  # old quotes are not worth keeping
        if self.connections:  # `tillerd check` may have held our session, and stored its bars
            self._announce()
        self.connections += 1
        await until_lost(client)

    def _take(self, message: aiomqtt.Message) -> None:
        try:
            if message.topic.value == self._bar_topic:
                self._take_bars(parse_bars(message.payload))
            else:
                self._take_quote(message)
        except ValidationError as error:
            fault = error.errors()[0]
            self._refuse(message.topic.value, f"{fault['msg']}, at {fault['loc']!r:.100}")
        except (InputError, sqlite3.Error) as error:
            self._refuse(message.topic.value, str(error))

    def _take_bars(self, bars: list[Bar]) -> None:
        if any(later.time_ms <= earlier.time_ms for earlier, later in pairwise(bars)):
            raise InputError("the bars are not in rising time")
        fresh = [bar for bar in bars if not self._last or bar.time_ms > self._last.time_ms]
        if not fresh:
            return
        tolerance_ms = min(_CLOCK_TOLERANCE_MS, self._interval_ms // 10)
        newest_ms, now_ms = fresh[-1].time_ms, self._clock()
        if newest_ms > now_ms or self._close_ms(newest_ms) > now_ms + tolerance_ms:
            raise InputError("the bar has not closed yet; `time_ms` is when it opened, in UTC")
        fresh = [bar for bar in fresh if self._in_hours(bar)]
        for earlier, later in pairwise([self._last, *fresh] if self._last else fresh):
            if later.time_ms < self._close_ms(earlier.time_ms):
                raise InputError(f"the bar of {later.time_ms} opens before the last one closed")
        self._store.add(self._series, fresh)
        self._announce()

    def _in_hours(self, bar: Bar) -> bool:
        """A gateway may send all it has, such as the night's bars to a book that trades by day."""
        if self._hours.bars_due(bar.time_ms, bar.time_ms + self._interval_ms, self._interval_ms):
            return True
        self._refuse(self._bar_topic, f"the bar of {bar.time_ms} lies outside the trading hours")
        return False

    def _announce(self) -> None:
        self._last = self._store.last(self._series)
        self._arrival.set()
        self._arrival.clear()

    def _take_quote(self, message: aiomqtt.Message) -> None:
        quote, name = QuoteMessage.model_validate_json(message.payload), message.topic.value
        if quote.time_ms > self._clock() + _CLOCK_TOLERANCE_MS:
            raise InputError("the quote is dated in the future")
        held = self._quotes.pop(name, quote)
        self._quotes[name] = max(quote, held, key=lambda message: message.time_ms)
        if len(self._quotes) > _MAX_CONTRACTS:
            del self._quotes[next(iter(self._quotes))]

    def _refuse(self, name: str, cause: str) -> None:
        if loop_s() >= self._quiet_until_s:
            self._quiet_until_s = loop_s() + _WARNING_SPACING_S
            _log.warning("Dropped what came on %.200r: %s.", name, cause)

    def _close_ms(self, open_ms: int) -> int:
        return self._hours.bar_close_ms(open_ms, self._interval_ms)
