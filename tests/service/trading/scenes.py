"""Scripted scenes on the fault simulation's rig. Its judge watches every one of them."""

import asyncio

import pytest

from tests.faults.rig import Rig
from tests.faults.virtual_time import simulate
from tests.faults.weather import ROLES, Spell
from tests.faults.world import CAPITAL

ONE_OF_EACH_KIND = ("binance", "bybit", "ibkr")
NO_DAILY_LIMIT = {"max_daily_loss": 1}


class Scene(Rig):
    """Its properties are of the first book. Prices start at 100, and equity at 10,000."""

    @property
    def book(self):
        return self.judge.books["a"]

    @property
    def market(self):
        return self.world.market(self.listing)

    @property
    def status(self):
        return self.daemon.status().books[0]

    @property
    def held(self):
        return self.world.position(self.listing)

    @property
    def is_flat(self):
        return self.book.is_flat()

    @property
    def exposure(self):
        return float(self.book.account.value() / self.book.account.equity())

    @property
    def loss(self):
        """What the book has really lost, as a fraction of its capital."""
        return float(1 - self.book.account.equity() / CAPITAL)

    @property
    def switches(self):
        return set(self.status.risk.switches)

    @property
    def drawdown(self):
        return self.status.risk.drawdown

    @property
    def stops(self):
        return self.book.stops()

    @property
    def sent(self):
        """Every order but the stops."""
        return [order for order in self.book.orders.values() if not order.is_stop]

    def statuses(self):
        query = "SELECT status FROM orders WHERE reason != 'stop' ORDER BY id"
        return [status for (status,) in self.disk.rows(query)]

    def limits(self):
        return self.disk.rows("SELECT limits FROM decisions ORDER BY time_ms")[-1][0]

    def told(self, kind):
        return [event.subject for event in self.events if event.kind == kind]

    def latched(self):
        return self.told("switch-on")

    def befall(self, role, *faults):
        self.weather.scripted[role].extend(faults)

    def spell(self, fault, *roles, rate=1):
        self.weather.spells.append(Spell((fault,), roles or ROLES, rate))

    def tick_badly(self, *factors):
        self.world.bad_ticks += factors
        self.befall("prices", *["bad-tick"] * len(factors))

    async def aim(self, target, then_s=4):
        """Have the next bar dictate `target` to every book, and wait until after its close."""
        for listing in self.world.listings:
            listing.target = target
        bar_ms = self.world.bar_ms
        await asyncio.sleep((bar_ms - self.world.now_ms() % bar_ms) / 1000 + then_s)

    async def until(self, condition, within_s=60):
        async with asyncio.timeout(within_s):
            while not condition():
                await asyncio.sleep(0.1)

    async def flattens(self, within_s):
        await self.until(lambda: self.is_flat, within_s)

    async def calms(self, at_least_s=0):
        """End every fault, and see the daemon recover."""
        self.calm()
        await self.recovers(at_least_s)


def scene(*venues, is_judged=True, **options):
    """Play the test once for each venue, or for each tuple of them that has several books.

    With a `target`, it begins with that position open and its stop resting. The judge knows
    of no change of capital, so a scene with one is its own judge.
    """

    def decorate(play):
        async def staged(venue):
            rig = Scene(*[venue] if isinstance(venue, str) else venue, **options)
            async with rig.running():
                await asyncio.sleep(4)
                await play(rig)
                if not is_judged:
                    rig.judge.faults.clear()
                    assert rig.told("fault") == []
                rig.raise_faults()

        @pytest.mark.parametrize("venue", venues or ONE_OF_EACH_KIND, ids=str)
        def test(venue):
            simulate(staged(venue))

        return test

    return decorate
