import asyncio
from decimal import Decimal

from adapters.market import Order


async def test_new_risk_is_confirmed_only_once_the_client_can_write_it_at_once(market):
    venue, requests, confirmed_after = market.venue(), market.gateway.requests, []
    broker = await venue.broker(await venue.instrument("HSI"))
    await broker.position("HSI2703")
    price = market.engine.marks["HSI2703"]
    order = Order("a1", "HSI2703", market.clock(), Decimal(1), price, price + 50, False)

    def confirm(_):
        confirmed_after.append(requests.count("details"))

    submitting = asyncio.create_task(broker.submit(order, confirm))
    await asyncio.gather(submitting, *(venue.instrument("HSI") for _ in range(60)))

    assert confirmed_after[0] > 45  # the client writes no more than that in a second
    assert market.engine.position(order.symbol) == 1
