"""The IB broker's harness for the broker contract."""

from contextlib import asynccontextmanager

from tests.venues.harness import Harness
from tests.venues.ibkr_market import hong_kong


@asynccontextmanager
async def ib_harness():
    async with hong_kong() as market:
        venue, symbol = market.venue(position_lag_s=0.2), "MHI2703"
        await venue.connect()
        instrument = await venue.instrument("MHI")
        broker, price = await venue.broker(instrument), market.engine.marks[symbol]
        yield Harness(broker, instrument, symbol, market.engine, symbol, price, venue=venue)
