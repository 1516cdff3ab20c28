"""Runs each retrain as an APScheduler job, with none of the defaults that drop work silently."""

import asyncio
from datetime import UTC

from apscheduler.events import EVENT_JOB_ERROR, EVENT_JOB_MAX_INSTANCES, EVENT_JOB_MISSED
from apscheduler.schedulers.asyncio import AsyncIOScheduler

from service.book import Book
from service.loops.hooks import HistorySource
from service.models.process import TrainingProcess


class RetrainScheduler:
    """A retrain falls due by the book's bars, not by a timer, so a restart makes it up."""

    def __init__(self, niceness: int) -> None:
        self.missed_jobs = 0
        self._process = TrainingProcess(niceness)
        self._running: dict[str, asyncio.Future[None]] = {}
        defaults = {"misfire_grace_time": None, "coalesce": True, "max_instances": 1}
        self._scheduler = AsyncIOScheduler(timezone=UTC, job_defaults=defaults)
        trouble = EVENT_JOB_MISSED | EVENT_JOB_MAX_INSTANCES | EVENT_JOB_ERROR
        self._scheduler.add_listener(self._count_miss, trouble)

    def start(self) -> None:
        self._scheduler.start()

    async def stop(self) -> None:
        """Abandon any retrain. It stays due in the journal."""
        self._scheduler.shutdown(wait=False)
        await asyncio.sleep(0)  # the shutdown is only queued
        self._process.stop()

    def request(self, book: Book, history: HistorySource) -> asyncio.Future[None]:
        """Start the book's retrain unless it is under way. A simulated clock awaits the result."""
        name = book.plan.name
        if name not in self._running:
            self._running[name] = asyncio.get_running_loop().create_future()
            self._scheduler.add_job(self._retrain, args=(book, history), name=f"retrain {name}")
        return self._running[name]

    async def _retrain(self, book: Book, history: HistorySource) -> None:
        done, failure = self._running[book.plan.name], None
        try:
            await book.keeper.retrain(await history(), self._process)
        except asyncio.CancelledError:
            done.cancel()
        except Exception as error:
            failure = error
        del self._running[book.plan.name]
        if done.done():
            return
        if failure:
            done.set_exception(failure)
        else:
            done.set_result(None)

    def _count_miss(self, _event: object) -> None:
        self.missed_jobs += 1
