"""Stands in for a futures gateway: it publishes IF bars and quotes on a clock of its own."""

import json
import math
import random
from datetime import UTC, datetime

from adapters.futures.contracts import load_instrument
from adapters.times.intervals import parse_interval


class Gateway:
    def __init__(self, root, interval, year):
        self._root = root
        self._interval = interval
        self._interval_ms = parse_interval(interval)
        self._instrument = load_instrument("IF")
        self._random = random.Random(0)
        self._level = self._trend = 0.0
        self._contracts = []
        self.now_ms = round(1000 * datetime(year, 1, 1, tzinfo=UTC).timestamp())
        self.published = 0

    def clock(self):
        return self.now_ms

    async def publish(self, client, count, *, retain=False):
        """Move the clock past `count` bars and on into trading hours, and publish them."""
        hours, bars = self._instrument.hours, []
        for _ in range(count):
            open_ms, opening = hours.next_open_ms(self.now_ms), self._price()
            self._trend = 0.9 * self._trend + self._random.gauss(0, 1e-4)  # for a learner to find
            self._level = 0.9999 * self._level + self._trend + self._random.gauss(0, 2e-4)
            low, high = sorted((opening, self._price()))
            prices = {"open": opening, "high": high, "low": low, "close": self._price()}
            bars.append({"time_ms": open_ms, **prices})
            self.now_ms = hours.next_open_ms(hours.bar_close_ms(open_ms, self._interval_ms))
        await self._publish_quotes(client)
        topic = f"{self._root}/bars/IF/{self._interval}"
        await client.publish(topic, json.dumps(bars), qos=1, retain=retain)
        self.published += count
        return bars

    @property
    def contract(self):
        return self._instrument.symbol_on(self._instrument.hours.trading_day(self.now_ms))

    async def _publish_quotes(self, client):
        """Quote the contract before this one too, which a roll has to close."""
        if self.contract not in self._contracts:
            self._contracts = [*self._contracts[-1:], self.contract]
        price = self._price()
        quote = json.dumps({"time_ms": self.now_ms, "mark": price, "bid": price, "ask": price})
        for contract in self._contracts:
            await client.publish(f"{self._root}/quotes/IF/{contract}", quote, retain=True)

    def _price(self):
        return round(4000 * math.exp(self._level) / 0.2) / 5
