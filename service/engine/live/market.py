"""All the books on the wall clock, each in its own loop, and the account's switches over them."""

import asyncio
import time
from collections.abc import Sequence

from adapters.ports import BarFeed, Venue
from service.engine.hooks import OnDecision, RequestRetrain
from service.engine.live.live import LiveLoop
from service.engine.run import Run
from service.events import Event, EventKind

_ACCOUNT_MARK_INTERVAL_S = 0.5


class MarketLoops:
    def __init__(self, run: Run, feeds: Sequence[BarFeed], venue: Venue) -> None:
        self.run = run
        self._loops = [
            LiveLoop(book, feed, venue, run.portfolio)
            for book, feed in zip(run.books, feeds, strict=True)
        ]
        run.on_command = self._wake
        run.journal.listeners.append(self._wake_on_account_switch)

    @property
    def ready(self) -> bool:
        return all(loop.ready for loop in self._loops)

    @property
    def idle_s(self) -> float:
        """For how long the slowest book has not finished a cycle."""
        return time.monotonic() - min(loop.cycled_s for loop in self._loops)

    async def trade(self, request_retrain: RequestRetrain, on_decision: OnDecision) -> None:
        """Run until `stop` is called and every book has settled its orders."""
        async with asyncio.TaskGroup() as group:
            books = [
                group.create_task(loop.run(request_retrain, on_decision)) for loop in self._loops
            ]
            while (await asyncio.wait(books, timeout=_ACCOUNT_MARK_INTERVAL_S))[1]:
                self.run.portfolio.mark()

    def stop(self) -> None:
        for loop in self._loops:
            loop.stop()

    def _wake(self) -> None:
        for loop in self._loops:
            loop.wake()

    def _wake_on_account_switch(self, event: Event) -> None:
        if event.kind is EventKind.SWITCH_ON and event.book is None:
            self._wake()
