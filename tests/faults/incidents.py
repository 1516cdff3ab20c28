"""The single events that strike during a storm."""

import asyncio
import math
from contextlib import suppress
from decimal import Decimal

from tests.faults.network import REQUESTS
from tests.faults.rig import ORPHAN_ID
from tests.faults.world import CAPITAL, CASH, NOT_A_NUMBER
from tests.venues.engine import RejectedError


class Incidents:
    def __init__(self, rig, random, seen):
        self._rig, self._random, self._seen = rig, random, seen
        self._loop = asyncio.get_running_loop()
        self.over = False

    def strike(self):
        incident = self._random.choice(_INCIDENTS)
        self._seen[incident.__name__.strip("_").replace("_", " ")] += 1
        incident(self, self._random.choice(self._rig.world.listings))

    def _for_a_while(self, end, *arguments):
        self._loop.call_later(self._random.uniform(3, 80), end, *arguments)

    def _later_in_the_storm(self, delay_s, action, *arguments):
        self._loop.call_later(delay_s, lambda: self.over or action(*arguments))

    # The incidents. Each is given a listing, which it may ignore.

    def _price_crash(self, listing):
        if listing.markets[0].is_open:
            self._rig.move(self._random.choice((0.7, 0.85, 0.96, 1.04, 1.15, 1.3)), listing)

    def _price_crash_between_requests(self, listing):
        request = self._random.choice(("account", "account", "position", "submit"))
        self._rig.weather.ambushes[request] = lambda: self._price_crash(listing)

    def _wick(self, listing):
        if listing.markets[0].is_open:
            factor = self._random.choice((0.75, 1.25))
            self._rig.move(factor, listing)
            self._later_in_the_storm(
                self._random.uniform(0.1, 3), self._rig.move, 1 / factor, listing
            )

    def _outage(self, _listing):
        down = set(self._random.sample(REQUESTS, self._random.choice((1, 1, 2, len(REQUESTS)))))
        self._rig.weather.down |= down
        self._for_a_while(self._reconnect, down)

    def _reconnect(self, requests):
        self._rig.weather.down -= requests
        self._rig.venue.reconnects += self._random.random() < 0.5

    def _stale_or_missing_bars(self, listing):
        self._rig.world.set_feed(listing, self._random.choice(("stalled", "dropping")))
        self._loop.call_later(
            self._random.uniform(20, 120), self._rig.world.set_feed, listing, "flowing"
        )

    def _unusable_target(self, listing):
        listing.target = self._random.choice((NOT_A_NUMBER, 3.0, math.nan))

    def _clock_step(self, _listing):
        self._rig.set_clock(self._random.randint(-60_000, 60_000))

    def _deposit(self, _listing):
        self._rig.deposit(CAPITAL)

    def _withdrawal(self, _listing):
        free = self._rig.engine.ledger.free(CASH)
        self._rig.deposit(-round(max(free, 0) * Decimal(self._random.choice(("0.3", "0.6")))))

    def _liquidation(self, listing):
        if listing.kind != "spot":
            foreign = self._rig.judge.foreign_orders
            foreign[:] = [order for order in foreign if order.symbol not in listing.symbols]
            for symbol in listing.symbols:
                self._rig.engine.liquidate(symbol)

    def _manual_trade(self, listing):
        engine = self._rig.engine
        if listing.kind == "spot" and engine.open_orders(listing.name):
            return  # the engine would let both sell the same coins
        for symbol in listing.symbols:
            adds = listing.kind == "perpetual" and self._random.random() < 0.5
            if (
                quantity := self._random.randint(3, 30)
                if adds
                else -int(engine.position(symbol) / 3)
            ):
                engine.trade_manually(symbol, quantity)

    def _foreign_order(self, listing):
        with suppress(RejectedError):
            self._rig.leave_order(self._random.choice(("web_1234", "tl-mine", None)), listing)

    def _orphan(self, listing):
        if listing.kind != "future":
            with suppress(RejectedError):
                self._rig.leave_order(ORPHAN_ID, listing)

    def _operator_halt(self, listing):
        book = self._random.choice((None, listing.name))
        self._rig.command(self._random.choice(("halt", "halt", "hold")), book)
        if self._random.random() < 0.5:
            self._later_in_the_storm(self._random.uniform(0, 40), self._rig.command, "resume", book)

    def _operator_resume(self, _listing):
        self._rig.command("resume")

    def _full_disk(self, _listing):
        self._rig.disk.fill(every_write_fails=self._random.random() < 0.5)
        self._for_a_while(self._rig.disk.free)

    def _kill(self, _listing):
        self._rig.kill()


_TWICE_AS_LIKELY = (
    Incidents._price_crash,
    Incidents._price_crash_between_requests,
    Incidents._wick,
    Incidents._outage,
    Incidents._full_disk,
    Incidents._kill,
    Incidents._operator_halt,
)
_INCIDENTS = (
    *_TWICE_AS_LIKELY * 2,
    Incidents._stale_or_missing_bars,
    Incidents._unusable_target,
    Incidents._clock_step,
    Incidents._deposit,
    Incidents._withdrawal,
    Incidents._liquidation,
    Incidents._manual_trade,
    Incidents._foreign_order,
    Incidents._orphan,
    Incidents._operator_resume,
)
