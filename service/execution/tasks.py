"""The tasks of one market or book. Each fails alone, so that nothing stands in an exit's way."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

import structlog

from adapters.errors import VenueError
from adapters.support.waiting import loop_s
from service.events import EventKind
from service.journal.writer import Recorder

_REPEAT_S = 60  # a failure of one kind is reported once in this time

_log = structlog.get_logger()


class Tasks:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._running: set[asyncio.Task[None]] = set()
        self._reported_s: dict[str, float] = {}
        self.errors = 0

    @contextmanager
    def contained(self, doing: str) -> Iterator[None]:
        """Report a failure, and go on."""
        try:
            yield
        except VenueError as error:
            self.report(doing, error)
        except Exception as error:
            self.errors += 1
            if self._is_news(f"{doing} {type(error)}"):
                _log.exception("fault", book=self._recorder.book_name, doing=doing)
                detail = f"A fault came up while {doing}: {error}"
                self._recorder.event(EventKind.FAULT, type(error).__name__, detail)

    def report(self, doing: str, error: Exception) -> None:
        self.errors += 1
        if self._is_news(doing):
            book = self._recorder.book_name
            _log.warning("venue-error", book=book, doing=doing, error=str(error))

    def start(self, doing: str, work: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
        async def contain() -> None:
            with self.contained(doing):
                await work()

        task = asyncio.create_task(contain(), name=doing)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    def start_unless_busy(
        self, doing: str, work: Callable[[], Awaitable[object]], most: int
    ) -> None:
        """Ask again without waiting for a slow answer, but do not let requests pile up."""
        if sum(task.get_name() == doing for task in self._running) < most:
            self.start(doing, work)

    async def cancel(self) -> None:
        while running := [task for task in self._running if not task.done()]:
            for task in running:
                task.cancel()
            await asyncio.wait(running)

    def _is_news(self, fault: str) -> bool:
        now_s = loop_s()
        if now_s - self._reported_s.get(fault, -math.inf) < _REPEAT_S:
            return False
        self._reported_s[fault] = now_s
        return True


class Alarm:
    """A sleep that can be cut short. A call to `ring` that nobody heard cuts the next one short."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def sleep_until(self, moment_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(moment_s):
                await self._rung.wait()
        self._rung.clear()


def next_beat_s(period_s: float) -> float:
    """Markets that keep to one beat ask the venue at one moment, and so can share a request."""
    return (math.floor(loop_s() / period_s + 0.01) + 1) * period_s
