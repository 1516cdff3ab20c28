"""One request for many books."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar

from adapters.errors import VenueError
from adapters.support.waiting import loop_s

Answer = TypeVar("Answer")


class Tasks:
    """Owns the adapter's background tasks, so that closing it leaves none."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, Answer]) -> asyncio.Task[Answer]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and not isinstance(task.exception(), VenueError):
            task.result()  # a fault of ours reaches the log; a venue's has reached its callers


class SharedRequest(Generic[Answer]):
    """Callers that arrive before a request starts share it. Later ones wait for the next."""

    def __init__(self, tasks: Tasks, fetch: Callable[[set[str]], Awaitable[Answer]]) -> None:
        self._tasks, self._fetch = tasks, fetch
        self._symbols: set[str] = set()
        self._latest: asyncio.Task[Answer] | None = None
        self._started_s = -float("inf")

    async def fresh(self, symbol: str, spacing_s: float = 0) -> Answer:
        """Answer from a request that starts after this call, and `spacing_s` after the last."""
        if self._latest is None or not self._symbols:
            self._latest = self._tasks.start(self._request(self._latest, spacing_s))
        self._symbols.add(symbol)
        return await asyncio.shield(self._latest)

    async def recent(self, symbol: str, max_age_s: float) -> Answer:
        """Accept an outcome up to `max_age_s` old. Only for a request that covers all symbols."""
        latest = self._latest
        if latest is None or loop_s() - self._started_s >= max_age_s:
            return await self.fresh(symbol)
        return await asyncio.shield(latest)

    async def _request(self, previous: asyncio.Task[Answer] | None, spacing_s: float) -> Answer:
        if previous is not None and not previous.done():
            await asyncio.wait([previous])
        del previous  # or each failure's traceback would keep every earlier one alive
        if (wait_s := self._started_s + spacing_s - loop_s()) > 0:
            await asyncio.sleep(wait_s)
        symbols, self._symbols, self._started_s = self._symbols, set(), loop_s()
        return await self._fetch(symbols)
