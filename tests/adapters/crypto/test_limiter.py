import asyncio

import pytest

from adapters.crypto.limiter import Limit, Limiter, Priority
from adapters.errors import VenueError
from tests.venues.harness import ccxt_harness


async def test_an_order_passes_any_amount_of_waiting_history():
    limiter, charges = Limiter(), [(Limit("weight", 100, 60), 10)]
    pages = [asyncio.create_task(limiter.acquire(charges, Priority.HISTORY)) for _ in range(50)]
    await asyncio.sleep(0)
    for _ in range(5):
        await limiter.acquire(charges, Priority.ORDER)
    assert sum(page.done() for page in pages) == 4
    with pytest.raises(VenueError, match="rate limit"):
        await limiter.acquire(charges, Priority.ORDER)
    for page in pages:
        page.cancel()


async def test_a_burst_of_orders_stays_within_the_venues_limit():
    async with ccxt_harness("bybit") as h:
        await asyncio.gather(*(h.broker.submit(h.order(1)) for _ in range(12)))
        assert (len(h.engine.trades), h.fake.front.over_limit) == (12, 0)
