"""An event loop that never waits: when nothing is ready, its clock jumps to the next timer."""

import asyncio
import gc
import time
from contextlib import ExitStack
from unittest.mock import patch

from structlog.testing import capture_logs

_TURN_S = 1e-6  # for a library that spins until the clock has passed a moment
_MOST_BUSY_TURNS = 10_000


class _Timeline:
    """Stands where a loop has its selector."""

    now_s = 0.0
    _busy_turns = 0

    def select(self, timeout_s):
        assert timeout_s is not None, "every task waits for something that cannot happen"
        self._busy_turns = 0 if timeout_s > 1e-4 else self._busy_turns + 1
        if self._busy_turns > _MOST_BUSY_TURNS:
            self._busy_turns = 0
            raise AssertionError("a task spins without ever waiting")
        self.now_s += timeout_s + _TURN_S * (self._busy_turns > 100)
        return ()


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self._selector = _Timeline()
        self.epoch_ms = 1_800_000_000_000  # what the wall clock read when this one read 0

    def time(self):
        return self._selector.now_s

    def wall_ns(self):
        return (self.epoch_ms + round(self._selector.now_s * 1000)) * 1_000_000

    def run_in_executor(self, _executor, work, *arguments):
        """Work at once, since a thread would finish at no fixed virtual time."""

        async def at_once():
            return work(*arguments)

        return self.create_task(at_once())

    def _process_events(self, _events):
        """There is no I/O."""


def simulate(coroutine):
    """Run it in virtual time, which the `time` module's clocks then follow too."""
    with ExitStack() as stack:
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(50_000)  # a full collection walks all that was ever imported
        stack.enter_context(capture_logs())
        loop = stack.enter_context(asyncio.Runner(debug=False, loop_factory=VirtualLoop)).get_loop()
        with (
            patch.multiple(time, monotonic=loop.time, time_ns=loop.wall_ns),
            patch("ccxt.async_support.base.throttler.time", loop.time),
        ):
            return loop.run_until_complete(coroutine)
