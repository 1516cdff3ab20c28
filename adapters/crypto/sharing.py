"""One request for many books."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, Generic, TypeVar

from adapters.errors import VenueError
from adapters.support.waiting import loop_s

Answer = TypeVar("Answer")

_GATHER_S = 0.1  # between overlapping requests, so that a crowd of books still shares them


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
    """Callers that arrive before a request starts share it.

    Requests overlap, and an answer also serves all who still wait for an earlier one. So a request
    that hangs holds nobody up.
    """

    def __init__(self, tasks: Tasks, fetch: Callable[[set[str]], Awaitable[Answer]]) -> None:
        self._tasks, self._fetch = tasks, fetch
        self._latest: asyncio.Future[Answer] | None = None
        self._unanswered: dict[asyncio.Future[Answer], set[str]] = {}  # oldest first
        self._is_gathering = False
        self._started_s = -float("inf")
        self.last: Answer | None = None  # the newest answer so far

    async def fresh(self, symbol: str, spacing_s: float = 0) -> Answer:
        """Answer from a request that starts after this call, and `spacing_s` after the last."""
        if self._latest not in self._unanswered or not self._is_gathering:
            spacing_s = max(spacing_s, _GATHER_S * bool(self._unanswered))
            self._latest, self._is_gathering = asyncio.Future(), True
            self._unanswered[self._latest] = set()
            request = self._tasks.start(self._request(spacing_s))
            request.add_done_callback(partial(self._settle, self._latest))
        self._unanswered[self._latest].add(symbol)
        return await asyncio.shield(self._latest)

    async def recent(self, symbol: str, max_age_s: float) -> Answer:
        """Accept an outcome up to `max_age_s` old. Only for a request that covers all symbols."""
        latest = self._latest
        if latest is None or loop_s() - self._started_s >= max_age_s:
            return await self.fresh(symbol)
        return await asyncio.shield(latest)

    async def _request(self, spacing_s: float) -> Answer:
        if (wait_s := self._started_s + spacing_s - loop_s()) > 0:
            await asyncio.sleep(wait_s)
        self._is_gathering, self._started_s = False, loop_s()
        return await self._fetch(set[str]().union(*self._unanswered.values()))

    def _settle(self, outcome: asyncio.Future[Answer], request: asyncio.Task[Answer]) -> None:
        if outcome not in self._unanswered:
            return
        if request.cancelled():
            outcome.cancel()
        elif error := request.exception():
            outcome.set_exception(error)
            outcome.exception()  # its callers may all have left
        else:
            self.last = request.result()
            for earlier in self._unanswered:
                earlier.set_result(self.last)
                if earlier is outcome:
                    break
        self._unanswered = {x: names for x, names in self._unanswered.items() if not x.done()}
