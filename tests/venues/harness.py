"""What the broker contract needs from each broker, and the harnesses of the ccxt ones.

A harness is an async context manager that yields a `Harness`, with 100,000 in cash, a mark of 100
and no position. `engine` is the venue's matching engine.
"""

import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count

from adapters.crypto.venue import CcxtVenue
from adapters.market import Instrument, Order
from tests.venues.server import FakeVenue
from tests.waiting import eventually


@dataclass
class Harness:
    broker: object
    instrument: Instrument
    symbol: str  # as orders name it
    engine: object = None
    engine_symbol: str = ""
    price: Decimal = Decimal(100)
    lot: Decimal = Decimal(1)  # a size that can be traded, alone or in multiples
    fake: object = None
    venue: object = None
    _ids: count = field(default_factory=count)

    def order(self, lots, *, limit="0.01", stop=None, reduce_only=False):
        """Return an order whose limit, or stop, lies that fraction from the price."""
        side, tick = (1 if lots > 0 else -1), self.instrument.tick
        price = (self.price * (1 + side * Decimal(stop or limit)) / tick).to_integral() * tick
        terms = (price, None, True, price) if stop else (self.price, price, reduce_only)
        order_id, now_ms = f"tl{next(self._ids):016x}", time.time_ns() // 1_000_000
        return Order(order_id, self.symbol, now_ms, lots * self.lot, *terms)

    async def trade(self, lots, **terms):
        order = self.order(lots, **terms)
        await self.broker.submit(order)
        return await self.settled(order)

    async def settled(self, order):
        """Look the order up until it has ended and its fills add up."""

        async def whole():
            report = await self.broker.lookup(order)
            adds_up = report and sum(fill.quantity for fill in report.fills) == report.filled
            return report if adds_up and report.done else None

        return await eventually(whole)


@asynccontextmanager
async def connected(fake, **config):
    venue = CcxtVenue(fake.config(**config))
    try:
        await venue.connect()
        yield venue
    finally:
        await venue.close()


@asynccontextmanager
async def ccxt_harness(exchange, kind=None, config=None, **terms):
    with FakeVenue(exchange, kind, still=True, **terms) as fake:
        async with connected(fake, **config or {}) as venue:
            instrument = await venue.instrument(fake.symbol)
            broker, symbol = await venue.broker(instrument), fake.symbol
            harness = Harness(
                broker, instrument, symbol, fake.engine, symbol, fake=fake, venue=venue
            )
            yield harness
