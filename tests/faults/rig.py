"""The real daemon on a simulated host, under a service manager, trading at a fake venue."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, suppress
from decimal import Decimal
from random import Random

from adapters.errors import VenueError
from adapters.times.wall_clock import wall_ms
from service.config.schema import Settings
from service.control.commands import Command
from service.engine.daemon import Daemon
from service.engine.live.preflight import prepare
from service.engine.live.venues import build_venue
from tests.faults.deadlines import RECONCILE_S
from tests.faults.exchange_line import ExchangeLine
from tests.faults.gateway_line import GatewayLine
from tests.faults.host import Disk, Process, connect_host
from tests.faults.judge import Judge
from tests.faults.portfolio_judge import PortfolioJudge
from tests.faults.verdict import shortcomings
from tests.faults.weather import Weather
from tests.faults.world import CAPITAL, World

ORPHAN_ID = "tl00001000000000ff"
_SETTLING_S = 60  # for the next bar, and for switches that clear by themselves
_LONGEST_CALM_S = 420


class Rig:
    def __init__(
        self, *venues, seed=0, seconds_to_turn=3600, target=0, terms=None, book=None,
        is_portfolio=False, **settings
    ):  # fmt: skip
        """One book for each of `venues`, or one for all. `terms` change markets, `book` books."""
        self._loop, random = asyncio.get_running_loop(), Random(seed)
        history_bars = 40 if is_portfolio else 5  # for a volatility
        self.world = World(venues, seconds_to_turn, target, random, history_bars, **terms or {})
        self.engine, self.listing = self.world.engine, self.world.listings[0]
        self.weather, self.disk = Weather(random), Disk()
        self.settings = _settings(self.world, book or {}, settings, is_portfolio)
        judge_type = PortfolioJudge if is_portfolio else Judge
        self.judge = judge_type(self.world, self.weather, self.settings, self.disk)
        line_type = GatewayLine if self.world.is_ib else ExchangeLine
        self.line = line_type(self.world, self.weather, self.judge.sent, self.kill)
        self.downtime_s = 5
        self.trend = 1  # the factor by which the first book's price moves each second
        self.starts = 0
        self.events, self.failed_starts = [], []
        self.daemon = self._process = None
        self._is_stopped = False
        self.set_clock(0)

    @asynccontextmanager
    async def running(self):
        with connect_host(self.line):
            self.start()
            self._tick()
            try:
                yield self
            finally:
                self._is_stopped = True
                self._end_process()
                await asyncio.sleep(0.1)

    def start(self, after_s=0):
        self._process = Process(self._live(after_s))

    def kill(self, downtime_s=None):
        """kill -9: nothing more is sent or written, and the service manager starts another."""
        if self._process.is_alive:
            self._end_process()
            self.note("killed")
            self.start(downtime_s or self.downtime_s)

    async def stop(self):
        """SIGTERM, with no restart."""
        self.daemon.stop()
        await self._process.main
        self._end_process()

    def raise_faults(self):
        if self._process.main.done() and not self._process.main.cancelled():
            self._process.main.result()
        assert not self.judge.faults, self.judge.faults[0]

    def calm(self):
        """End every fault."""
        self.weather.clear()
        self.disk.free()
        self.delay_showing(0)
        self.trend, self.engine.fill_delay_ms = 1, 0
        for listing in self.world.listings:
            self.world.set_feed(listing, "flowing")
            listing.target = listing.target if abs(listing.target) <= 1 else 0.5
            for market in listing.markets:
                market.depth, market.funding_rate = None, 0

    async def recovers(self, at_least_s=0):
        """Wait until all is in order, which it must be once every duty's time is up."""
        began_s, duties = self._loop.time(), self.judge.deadlines
        await asyncio.sleep(at_least_s)
        while True:
            await asyncio.sleep(5)
            self.raise_faults()
            if (lacking := next(shortcomings(self), None)) is None:
                return
            is_late = min(duties.money.horizon_s, duties.trade.horizon_s) > began_s + _SETTLING_S
            assert not is_late, lacking
            assert self._loop.time() < began_s + _LONGEST_CALM_S, lacking

    def trace(self, write):
        """Have `write` told of all that happens."""
        if write:
            self.note = self.weather.note = lambda *parts: write(
                f"{self._loop.time():7.2f}", *parts
            )
            self.engine.on_trade.append(lambda order, trade: self.note(order.origin, trade[:7]))

    def note(self, *_):
        """Nobody is listening."""

    def lose_stop(self):
        """Allow for a stop that someone else has taken away: only a reconciliation finds that."""
        self.weather.trouble("stop", RECONCILE_S)

    def command(self, action, book=None, issued_ms=None, **terms):
        if self.daemon is None:
            return None
        self.note("command", action, book)
        return self.daemon.obey(Command(action, issued_ms or wall_ms(), book, **terms))

    def set_clock(self, skew_ms):
        self._loop.epoch_ms = self.world.start_ms + skew_ms

    def move(self, factor, listing=None):
        if self.world.is_trading(listing or self.listing):
            self.world.move(listing or self.listing, factor)
            if abs(factor - 1) > 0.01:
                self.note("price", dict(self.engine.marks))

    def transfer(self, amount, *, is_known=True):
        """Move money. IB lists no transfers, so there the operator declares a known one."""
        amount = Decimal(amount)
        if is_known and self.world.is_ib:
            if self.daemon is None or self.disk.is_full:
                return
            self.command("transfer", amount=float(amount))
        self.note("transfer", amount, "known" * is_known)
        self.judge.money_moves(amount, is_known=is_known)
        self.engine.deposit(self.world.cash, amount, listed=is_known)
        self.world.changed()

    def delay_showing(self, delay_s):
        """Have the venue show orders, positions and trades only that long after the fact."""
        self.weather.trouble("hidden", delay_s)
        self.engine.report_delay_ms = delay_s * 1000
        if self.world.is_ib:
            self.world.gateway.desk.position_lag_ms = delay_s * 1000
        else:
            self.world.front.show_delay_ms = delay_s * 1000

    def change_terms(self, listing=None, **terms):
        listing = listing or self.listing
        self.judge.books[listing.name].terms_changed_s = self._loop.time()
        for market in listing.markets:
            vars(market).update(terms)

    def leave_order(self, client_id, listing=None):
        """Rest a bid that is far from the market, as someone else might."""
        market = self.world.market(listing or self.listing)
        terms = {"limit_price": Decimal(7), "time_in_force": "GTC"}
        order = self.engine.place(market.symbol, Decimal(7), client_id, **terms)
        if client_id != ORPHAN_ID:
            self.judge.foreign_orders.append(order)
        return order

    def _tick(self):
        if self._is_stopped:
            return
        self._loop.call_later(1, self._tick)
        self.engine.advance()
        for listing in self.world.listings:
            trend = self.trend if listing is self.listing else 1
            if trend != 1 or listing.markets[0].depth:  # a thin book fills up again as well
                self.move(trend, listing)
        if self.world.is_ib:
            self.line.tell_news()
        self.judge.tick(self.daemon and self.daemon.status)

    def _end_process(self):
        self.daemon = None
        self._process.kill()
        self.judge.process_died()
        self.disk.reopen()

    async def _live(self, after_s):
        await asyncio.sleep(after_s)
        process, settings = self._process, self.settings
        venue = build_venue(settings, wall_ms)
        try:
            driver, findings = await prepare(settings, venue, self.disk.connection, None, wall_ms)
        except (VenueError, sqlite3.OperationalError) as error:
            self.failed_starts.append(error)
            self.kill()
            return
        daemon, journal = Daemon(settings, driver, venue, findings), driver.account.journal
        self.judge.process_started(daemon.status())
        journal.listeners.append(lambda event: process.is_alive and self._hear(event))
        self.daemon = daemon
        self.starts += 1
        await driver.trade(None, lambda _book, _latency_s: None)
        with suppress(sqlite3.OperationalError):
            journal.commit()

    def _hear(self, event):
        self.events.append(event)
        self.note(*event[1:])
        self.judge.hear(event)


def _settings(world, book, changes, is_portfolio):
    usual = {"strategy": "dictated", "interval": f"{world.bar_ms // 1000}s", "capital": CAPITAL}
    if world.is_ib:
        usual["periods"] = ["morning", "afternoon", "night"]
    books = [usual | {"name": x.name, "instrument": x.instrument} | book for x in world.listings]
    if is_portfolio:
        instruments = [listing.instrument for listing in world.listings]
        whole = {"name": "a", "instruments": instruments, "capital": CAPITAL * len(instruments)}
        books = [usual | whole | book]
    usual = {"mode": "live", "books": books} | world.settings()
    return Settings(**usual | changes)
