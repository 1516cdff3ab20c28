"""An event loop that never waits: when nothing is ready, its clock jumps to the next timer."""

import asyncio

from structlog.testing import capture_logs


class _Timeline:
    """Stands where a loop has its selector."""

    now_s = 0.0

    def select(self, timeout_s):
        assert timeout_s is not None, "every task waits for something that cannot happen"
        self.now_s += timeout_s
        return ()


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self._selector = _Timeline()

    def time(self):
        return self._selector.now_s

    def _process_events(self, _events):
        """There is no I/O."""


def simulate(coroutine):
    with capture_logs(), asyncio.Runner(debug=False, loop_factory=VirtualLoop) as runner:
        return runner.get_loop().run_until_complete(coroutine)
