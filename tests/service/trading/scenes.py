"""Scripted scenes on the fault simulation's rig. Its judge watches every one of them."""

import asyncio

import pytest

from tests.faults.rig import Rig
from tests.faults.verdict import judge_recovery
from tests.faults.virtual_time import simulate
from tests.faults.world import BAR_MS, KINDS

DERIVATIVES = ("perpetual", "future")
NO_DAILY_LIMIT = {"max_daily_loss": 1}


class Scene(Rig):
    """Its properties are of the first book. Prices start at 100, and equity at 10,000."""

    @property
    def trader(self):
        return self.run.books[0].trader

    @property
    def held(self):
        return self.world.position(self.listing)

    @property
    def exposure(self):
        account = self.judge.books["a"].account
        return float(account.value() / account.equity())

    @property
    def switches(self):
        return set(self.trader.switches.in_force)

    @property
    def drawdown(self):
        return self.trader.losses.status().drawdown

    @property
    def stops(self):
        orders = self.engine.open_orders(self.world.symbol(self.listing))
        return [order for order in orders if order.stop_price]

    @property
    def sent(self):
        """Every order but the stops."""
        orders = (order for order, *_ in self.judge.books["a"].orders.values())
        return [order for order in orders if order.stop_price is None]

    def statuses(self):
        query = "SELECT status FROM orders WHERE reason != 'stop' ORDER BY id"
        return [status for (status,) in self.disk.connection.execute(query)]

    def latched(self):
        return [event.subject for event in self.events if event.kind == "switch-on"]

    def befall(self, request, *faults):
        self.weather.next[request].extend(faults)

    async def aim(self, target, then_s=3):
        """Have the next bar dictate `target` to every book, and wait until after its close."""
        for listing in self.world.listings:
            listing.target = target
        await asyncio.sleep((BAR_MS - self.world.now_ms() % BAR_MS) / 1000 + then_s)

    async def until(self, condition, within_s=60):
        async with asyncio.timeout(within_s):
            while not condition():
                await asyncio.sleep(0.01)

    async def recovers(self):
        for market in self.engine.markets.values():
            market.funding_rate = 0  # so that no payment is on its way at the verdict
        await asyncio.sleep(70)
        judge_recovery(self)


def scene(*markets, **options):
    """Play the test once for each market: a kind, or a tuple of them for several books."""

    def decorate(play):
        async def staged(market):
            rig = Scene(*[market] if isinstance(market, str) else market, **options)
            rig.start()
            await asyncio.sleep(3)
            await play(rig)
            rig.raise_faults()

        @pytest.mark.parametrize("market", markets or KINDS, ids=str)
        def test(market):
            simulate(staged(market))

        return test

    return decorate
