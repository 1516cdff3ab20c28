"""Keeps requests within an exchange's published limits, with room always left for orders.

ccxt's own limiter is one queue, in which an order would wait behind every page of history.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from adapters.errors import VenueError

_HISTORY_ALONE = 0.4
_TRANSIT_S = 0.1  # the exchange counts a request a little later than we do


class Priority(Enum):
    """The share of a limit up to which a request may go, and how long it may wait for that."""

    ORDER = (0.95, 30)
    ROUTINE = (0.85, 30)
    HISTORY = (0.7, 330)


class Limit(NamedTuple):
    name: str
    weight: float
    window_s: float


Charges = Sequence[tuple[Limit, float]]


class _Window:
    def __init__(self) -> None:
        self._spent: deque[tuple[float, float]] = deque()  # when it lapses, and its weight
        self._total = 0.0

    def wait_s(self, weight: float, ceiling: float, now_s: float) -> float:
        while self._spent and self._spent[0][0] <= now_s:
            self._total -= self._spent.popleft()[1]
        excess, free_s = self._total + weight - ceiling, now_s
        for lapses_s, spent in self._spent:
            if excess <= 0:
                break
            excess, free_s = excess - spent, lapses_s
        return free_s - now_s

    def spend(self, weight: float, lapses_s: float) -> None:
        self._spent.append((lapses_s, weight))
        self._total += weight


class Limiter:
    def __init__(self) -> None:
        self._windows: defaultdict[Limit, _Window] = defaultdict(_Window)
        self._paused_until_s = 0.0

    def pause(self, seconds: float) -> None:
        """Send nothing for a while: exchanges ban a client that carries on after a 429."""
        self._paused_until_s = max(self._paused_until_s, time.monotonic() + seconds)

    async def acquire(self, charges: Charges, priority: Priority) -> None:
        share, patience_s = priority.value
        needs = [(limit, weight, share) for limit, weight in charges]
        if priority is Priority.HISTORY:
            needs += [(x._replace(name=f"{x.name} history"), w, _HISTORY_ALONE) for x, w in charges]
        give_up_s = time.monotonic() + patience_s
        while (wait_s := self._wait_s(needs)) > 0:
            if time.monotonic() + wait_s > give_up_s:
                raise VenueError(f"the rate limit allows no request for {wait_s:.0f} s")
            await asyncio.sleep(wait_s)
        for limit, weight, _ in needs:
            self._windows[limit].spend(weight, time.monotonic() + limit.window_s + _TRANSIT_S)

    def _wait_s(self, needs: Sequence[tuple[Limit, float, float]]) -> float:
        now_s = time.monotonic()
        waits = [self._windows[x].wait_s(w, x.weight * share, now_s) for x, w, share in needs]
        return max([self._paused_until_s - now_s, *waits])
