"""The process in which retrains run, one at a time, away from the event loop."""

import asyncio
import contextlib
import multiprocessing
import os
import pickle
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from service.models.candidate import Candidate, Job, make_candidate
from strategies.interrupts import children_deaf_to_ctrl_c

_IDLE_S = 5  # then it ends, and gives back the memory that torch and numba took


class TrainingProcess:
    def __init__(self, niceness: int) -> None:
        self._niceness = niceness
        self._turn = asyncio.Lock()
        self._pool: ProcessPoolExecutor | None = None
        self._worker_pid: int | None = None
        self._idle: asyncio.TimerHandle | None = None

    async def __call__(self, job: Job) -> Candidate:
        # The pool would pickle it in a thread, while the event loop fills the instrument's caches.
        pickled = pickle.dumps(job)
        async with self._turn:
            if self._idle:
                self._idle.cancel()
            loop = asyncio.get_running_loop()
            try:
                async with asyncio.timeout(job.settings.deadline_s):
                    return await loop.run_in_executor(await self._start(), _make_from, pickled)
            except TimeoutError:
                self.stop()
                raise TimeoutError(f"it ran past {job.settings.deadline_s:g} s.") from None
            except BrokenProcessPool:
                self.stop()
                raise ChildProcessError("the training process was killed.") from None
            finally:
                self._idle = loop.call_later(_IDLE_S, self.stop)

    def stop(self) -> None:
        if self._worker_pid:
            _end_group(self._worker_pid)
        if self._pool:
            self._pool.shutdown(wait=self._worker_pid is not None, cancel_futures=True)
        self._pool = self._worker_pid = None

    async def _start(self) -> ProcessPoolExecutor:
        pool = self._pool
        if pool is None:
            context = multiprocessing.get_context("spawn")
            pool = self._pool = ProcessPoolExecutor(1, context, _prepare_worker, (self._niceness,))
            with children_deaf_to_ctrl_c():
                started = pool.submit(os.getpid)
            self._worker_pid = await asyncio.wrap_future(started)
        return pool


def _make_from(pickled_job: bytes) -> Candidate:
    return make_candidate(pickle.loads(pickled_job))  # noqa: S301


def _prepare_worker(niceness: int) -> None:
    os.setpgid(0, 0)  # out of Ctrl-C's reach, and one group to kill with all its own workers
    os.nice(niceness)
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"  # joblib's, as it tidies up after us
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    _end_group(os.getpid())


def _end_group(worker_pid: int) -> None:
    """SIGTERM ends the worker's own workers, but spares the one that then frees /dev/shm."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(worker_pid, signal.SIGTERM)
        os.kill(worker_pid, signal.SIGKILL)
