"""The real preflight, books, loops and journal in a simulated world, under a service manager."""

import asyncio
import sqlite3
from contextlib import suppress
from decimal import Decimal
from random import Random

from adapters.errors import VenueError
from service.config.schema import Settings
from service.control.commands import Command
from service.engine.commands import obey_and_commit
from service.engine.live.market import MarketLoops
from service.engine.live.preflight import prepare
from tests.faults.disk import Disk
from tests.faults.judge import Judge
from tests.faults.network import Line, Weather
from tests.faults.venue import SimulatedVenue
from tests.faults.world import BAR_MS, CAPITAL, CASH, VolumePolicy, World

ORPHAN_ID = "tl00001000000000ff"


class Rig:
    def __init__(
        self, *kinds, seed=0, seconds_to_midnight=30_000, terms=None, book=None, **settings
    ):
        """One book for each of `kinds`. `terms` change the markets, and `book` each book."""
        self.world = World(kinds, seconds_to_midnight, **terms or {})
        self.engine, self.listing = self.world.engine, self.world.listings[0]
        self.weather, self.disk = Weather(Random(seed)), Disk()
        self.settings = _settings(self.world, book or {}, settings)
        leverage = self.settings.books[0].leverage
        self.judge = Judge(self.world, self.settings.risk, leverage, self.disk)
        self.downtime_s = 5
        self.starts = self.resumes = 0
        self.events = []
        self.run = self.loops = self.venue = self._line = self._process = None
        self._skew_ms = 0

    def clock_ms(self):
        return self.world.now_ms() + self._skew_ms

    def start(self, after_s=0):
        self._line = Line(self.weather, self.kill)
        self._process = asyncio.create_task(self._live(after_s))

    def kill(self):
        """kill -9: nothing more is sent or written, and the service manager starts another."""
        self._end_process()
        self.start(self.downtime_s)

    async def stop(self):
        """SIGTERM, with no restart."""
        self.loops.stop()
        await self._process
        self._end_process()

    def raise_faults(self):
        if self._process.done() and not self._process.cancelled():
            self._process.result()
        assert not self.judge.faults, self.judge.faults[0]

    def command(self, action, book=None, issued_ms=None):
        if self.run is None:
            return None
        self.resumes += action == "resume"
        command = Command(action, issued_ms or self.clock_ms(), book)
        return obey_and_commit(self.run, command)

    def set_clock(self, skew_ms):
        self._skew_ms = skew_ms
        if self.venue:
            self.venue.clock_skew_ms = skew_ms

    def move(self, factor, listing=None):
        self.judge.shocked |= abs(factor - 1) > 0.01
        self.world.move(listing or self.listing, factor)
        self.judge.follow_prices()

    def deposit(self, amount):
        self.engine.deposit(CASH, Decimal(amount))
        self.judge.follow_prices()

    def leave_order(self, client_id, listing=None):
        """Rest a bid that is far from the market, as someone else might."""
        symbol = self.world.symbol(listing or self.listing)
        terms = {"limit_price": Decimal(1), "time_in_force": "GTC"}
        order = self.engine.place(symbol, Decimal(6), client_id, **terms)
        if client_id != ORPHAN_ID:
            self.judge.foreign_orders.append(order)
        return order

    def _end_process(self):
        self._line.alive = False
        if self.run:
            self.run.journal.listeners.clear()
        self._process.cancel()
        self.run = self.loops = None
        self.disk.reopen()
        self.judge.process_died()

    async def _live(self, after_s):
        await asyncio.sleep(after_s)
        self.venue = SimulatedVenue(self.world, self._line, self.judge)
        self.venue.clock_skew_ms = self._skew_ms
        try:
            run, feeds, _ = await prepare(
                self.settings, self.venue, self.disk.connection, None, self.clock_ms
            )
        except (VenueError, sqlite3.OperationalError):
            self.kill()
            return
        for book in run.books:
            book.keeper.policy = VolumePolicy()
        self.judge.process_started(run)
        run.journal.listeners += [self.judge.hear, self.events.append, self.weather.hear]
        self.run, self.loops = run, MarketLoops(run, feeds, self.venue)
        self.starts += 1
        await self.loops.trade(None, lambda _book, _latency_s: None)
        with suppress(sqlite3.OperationalError):
            run.journal.commit()


def _settings(world, book, changes):
    usual = {"strategy": "buy-and-hold", "interval": f"{BAR_MS // 1000}s", "capital": CAPITAL}
    books = [usual | {"name": x.name, "instrument": x.name} | book for x in world.listings]
    return Settings(**{"mode": "live", "venue": {"name": "simulated"}, "books": books} | changes)
