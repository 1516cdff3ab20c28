"""What a book does at the venue besides trading: it keeps its stop, and reconciles."""

import math
from collections.abc import Awaitable, Callable

from adapters.ports import Venue
from adapters.support.waiting import loop_s
from service.config.schema import ExecutionSettings
from service.engine.book import Book
from service.engine.live.containment import Containment
from service.engine.live.marking import Marker


class Upkeep:
    def __init__(
        self,
        book: Book,
        venue: Venue,
        marker: Marker,
        contained: Containment,
        settings: ExecutionSettings,
        wake: Callable[[], None],
    ) -> None:
        self._book = book
        self._trader = book.trader
        self._venue = venue
        self._marker = marker
        self._contained = contained
        self._settings = settings
        self._wake = wake
        self.orphans_cleared = False
        self._due_at_s = -math.inf
        self._reconnects = venue.reconnects
        self._chores: list[Callable[[], Awaitable[None]]] = []  # what reconciling has yet to do

    def reconcile_soon(self) -> None:
        self._due_at_s = -math.inf

    async def protect(self) -> None:
        trader = self._trader
        if trader.broker.holds_stops and trader.state.price:
            with self._contained("placing the stop"):
                await trader.protection.maintain(trader.state.decision_ms)

    def _is_due(self) -> bool:
        overdue = loop_s() >= self._due_at_s
        return overdue or self._venue.reconnects != self._reconnects or not self.orphans_cleared

    async def reconcile(self) -> None:
        """Compare all with the venue when that is due, and whatever is in doubt in every cycle."""
        trader, due = self._trader, self._is_due()
        if due:
            self._reconnects = self._venue.reconnects
            self._due_at_s = next_beat_s(self._settings.reconcile_interval_s)
        # The venue's valuation is set against our own, which must be fresh and of what is held.
        valued = self._book.market_open and self._marker.trusted and trader.knows_position
        if valued and (due or trader.backing.in_doubt):
            with self._contained("valuing the account"):
                await trader.backing.follow_flows()
        chores = [self.cancel_orphans, self._collect_funding] if due else []
        if due or trader.reconciler.in_doubt:
            chores.append(self._compare)
        self._chores += [chore for chore in chores if chore not in self._chores]
        await self._do_chores()

    async def _do_chores(self) -> None:
        """After a slow one, the rest wait for the next cycle: a mark or a flatten comes first."""
        until_s = loop_s() + self._settings.mark_interval_s
        while self._chores and loop_s() < until_s:
            await self._chores.pop(0)()
        if self._chores:
            self._wake()

    async def _collect_funding(self) -> None:
        with self._contained("reading funding"):
            await self._trader.reconciler.collect_funding()

    async def _compare(self) -> None:
        if price := self._trader.state.price:
            with self._contained("comparing positions"):
                await self._trader.reconciler.compare(price)
            await self.protect()

    async def cancel_orphans(self) -> None:
        with self._contained("listing open orders"):
            await self._trader.reconciler.cancel_orphans()
            self.orphans_cleared = True


def next_beat_s(period_s: float) -> float:
    """Books that keep to one beat ask the venue at one moment, and so can share a request."""
    return (round(loop_s() / period_s) + 1) * period_s
