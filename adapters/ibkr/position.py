"""One contract's position, weighed from IB's executions and its list of positions.

The list lags behind executions, and can be empty for no reason. The executions go back only to the
gateway's midnight. So the position is a starting figure from the list plus every execution since,
and the list overrules that only when it can be neither late nor blank by mistake.
"""

from collections.abc import Mapping
from decimal import Decimal
from math import inf

from adapters.market import ZERO
from adapters.support.waiting import loop_s


class Position:
    def __init__(self, lag_s: float) -> None:
        self._lag_s = lag_s
        self._executions: dict[str, Decimal] = {}
        self._traded = ZERO
        self._traded_s = -inf
        self._start: Decimal | None = None  # what was held before the executions that we know
        # A start that only the list vouches for. The execution behind it may still be on its way.
        self._new_start: Decimal | None = None
        self._new_start_s = 0.0
        self.is_confirmed = False  # False while it rests on an empty list alone

    @property
    def held(self) -> Decimal:
        start = self._start if self._new_start is None else self._new_start
        return (start or ZERO) + self._traded

    def add(self, executions: Mapping[str, Decimal]) -> None:
        """Take signed quantities by id. One that is known already may have been corrected."""
        for fill_id, quantity in executions.items():
            if change := quantity - self._executions.get(fill_id, ZERO):
                self._executions[fill_id] = quantity
                self._traded += change
                self._new_start = None
                if self._start is not None:
                    self._traded_s = loop_s()

    def is_open_to(self, listed: Decimal) -> bool:
        """Say whether a trustworthy list with that figure would change anything."""
        return not self.is_confirmed or (listed != self.held and not self._may_lag())

    def compare(self, listed: Decimal, *, is_trustworthy: bool) -> None:
        start = listed - self._traded
        is_caught_up = start == self._start or not self._may_lag()
        if self._start is None or (is_trustworthy and is_caught_up and not self.is_confirmed):
            self._start, self.is_confirmed = start, is_trustworthy
        elif start == self._start and is_trustworthy:
            self._new_start = None
        elif start == self._new_start:
            if loop_s() > self._new_start_s + self._lag_s:
                self.settle()
        elif is_trustworthy and not self._may_lag():
            self._new_start, self._new_start_s = start, loop_s()

    def settle(self) -> None:
        """Stop waiting for an execution to explain the list: the next one will be a new trade."""
        self._start, self._new_start = self.held - self._traded, None

    def forget(self) -> None:
        """Start again from the next list, since executions may have been missed for good."""
        self._start = self._new_start = None
        self.is_confirmed = False

    def _may_lag(self) -> bool:
        return loop_s() < self._traded_s + self._lag_s
