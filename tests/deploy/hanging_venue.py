"""A plug-in venue with a bug: once a file named `hang` exists, a quote never comes back."""

import asyncio
from decimal import Decimal

from adapters.bars import Bars
from adapters.market import Instrument, Quote


class HangingVenue:
    clock_skew_ms = reconnects = 0

    def __init__(self, settings):
        self._signal = settings.state_dir / "hang"

    async def connect(self):
        pass

    close = connect

    async def instrument(self, name):
        return Instrument(name)

    def feed(self, instrument, interval_ms):
        self._interval_ms = interval_ms
        return self

    async def history(self, since_ms):
        return Bars.from_rows(self._interval_ms, [])

    async def stream(self, after_ms):
        yield await asyncio.Future()

    async def quote(self, symbol):
        if self._signal.exists():
            await asyncio.Future()
        return Quote(*[Decimal(100)] * 3)
