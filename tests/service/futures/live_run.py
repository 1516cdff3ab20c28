"""The real daemon, in live mode, against the fake IB gateway."""

import asyncio
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

from service.config.schema import Settings
from service.engine.daemon import open_daemon
from tests.venues.ibkr_market import ALL_PERIODS, hong_kong_ms
from tests.waiting import eventually

CAPITAL = 5_000_000


def live_settings(market, folder, timeout_s=10, **book):
    usual = {"strategy": "momentum", "instrument": "MHI", "interval": "2h", "periods": ALL_PERIODS}
    return Settings.model_validate(
        {
            "mode": "live",
            "state_dir": folder,
            "venue": {"name": "ibkr", "port": market.gateway.port, "timeout_s": timeout_s},
            "books": [usual | {"capital": CAPITAL} | book],
            "execution": {
                "mark_interval_s": 0.1,
                "confirm_delay_s": 0.05,
                "reconcile_interval_s": 1,
            },
        }
    )


@dataclass
class LiveRun:
    market: object
    daemon: object
    serving: asyncio.Task
    events: list

    @property
    def book(self):
        return self.daemon.status().books[0]

    async def reach(self, moment, bar=None):
        """Move the clock, and wait until that bar is decided on and the book is at rest."""
        self.market.clock.set(f"2027-{moment}")
        # The jump passes for a step of the local clock until the gateway is asked the time.
        await eventually(lambda: abs(self.daemon.status().clock_skew_s) < 2)
        if bar:
            await eventually(lambda: self.book.last_bar_ms == hong_kong_ms(f"2027-{bar}"))
        await self.cycles(2)
        await eventually(self.is_at_rest)

    async def cycles(self, count):
        for _ in range(count):
            await eventually(partial(self._has_cycled_since, time.monotonic()))

    def _has_cycled_since(self, moment_s):
        return time.monotonic() - self.daemon.loop.idle_s > moment_s

    def is_at_rest(self):
        """Nothing is left to trade, the venue agrees, and one stop covers what is held."""
        trader, engine = self.daemon.loop.run.books[0].trader, self.market.engine
        symbol, held = trader.ledger.symbol, trader.ledger.position
        stops = [(order.symbol, -order.quantity) for order in engine.open_orders()]
        wants_more = trader.must_roll or (
            trader.state.due and "drawdown" not in trader.switches.in_force
        )
        return (
            not (self.book.market_open and wants_more)
            and not trader.execution.unsettled()
            and engine.position(symbol) == held
            and stops in ([(symbol, held)], [] if 0 <= held < 5 else None)
        )

    def equity_gap(self):
        """Return the book's equity less the venue's, both at the venue's present mark."""
        ledger, engine = self.daemon.loop.run.books[0].trader.ledger, self.market.engine
        equity = engine.equity("HKD")
        return (ledger.equity(engine.marks[ledger.symbol]) - equity).quantize(Decimal("0.01"))


@asynccontextmanager
async def running(market, settings):
    async with open_daemon(settings, clock=market.clock) as daemon:
        events = []
        daemon.loop.run.journal.listeners.append(events.append)
        run = LiveRun(market, daemon, asyncio.create_task(daemon.serve()), events)
        try:
            await eventually(lambda: run.book.decisions)
            yield run
        finally:
            daemon.stop()
            await run.serving
