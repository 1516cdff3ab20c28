"""Waiting on the event loop: its clock, and the pauses between failed attempts."""

import asyncio


def loop_s() -> float:
    """Return the loop's own time, which never steps and which its sleeps and timeouts follow."""
    return asyncio.get_running_loop().time()


class Backoff:
    """Each pause is twice the last, up to `longest`. The unit is the caller's."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest, self._next = first, longest, first

    @property
    def is_fresh(self) -> bool:
        return self._next == self._first

    def next(self) -> float:
        pause, self._next = self._next, min(2 * self._next, self._longest)
        return pause

    def reset(self) -> None:
        self._next = self._first
