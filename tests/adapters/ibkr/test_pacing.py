from decimal import Decimal

from adapters.ibkr.config import IbConfig
from adapters.ibkr.gateway import Gateway
from adapters.ibkr.placing import place
from adapters.market import Order
from tests.venues.ibkr_desk import ACCOUNT


async def test_new_risk_is_confirmed_only_once_the_client_can_write_it_at_once(market):
    gateway = Gateway(IbConfig(port=market.gateway.port), market.clock)
    price = market.engine.marks["HSI2703"]
    order = Order("a1", "HSI2703", market.clock(), Decimal(1), price, price + 50, False)
    await gateway.contract(order.symbol)
    async with gateway.request("a burst") as client:
        wire, happened = client.client, []
        wire.throttleStart.connect(lambda: happened.append("queueing"), keep_ref=True)
        wire.throttleEnd.connect(lambda: happened.append("drained"), keep_ref=True)
        while not happened:
            wire.reqCurrentTime()
    await place(gateway, order, ACCOUNT, lambda _: happened.append("confirmed"))
    gateway.close()
    assert happened == ["queueing", "drained", "confirmed"]
    assert market.engine.position(order.symbol) == 1
