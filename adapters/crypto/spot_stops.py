"""Our stops on a spot market where they lock the coins, and so stand in the way of a sale."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal

from adapters.crypto.account import SharedAccount
from adapters.crypto.dialects.public import Market
from adapters.crypto.dialects.trading import is_ours
from adapters.crypto.sharing import Tasks
from adapters.errors import OrderRefusedError, OrderWithdrawnError, VenueError
from adapters.market import ZERO, Order

# A cancel whose reply takes longer than this has most likely been acted on all the same.
_HEAD_START_S = 0.5


class LockingStops:
    """It errs towards counting a stop as resting: a needless cancel costs only a request."""

    def __init__(
        self,
        tasks: Tasks,
        account: SharedAccount,
        market: Market,
        cancel: Callable[[Order], Coroutine[None, None, None]],
    ) -> None:
        self._tasks, self._account, self._market, self._cancel = tasks, account, market, cancel
        self._resting: dict[str, Order] = {}
        self._has_listed = False
        # A balance may be older than a cancel, so this much of what it shows locked may be ours.
        self.most_locked = ZERO

    def add(self, order: Order) -> None:
        if order.stop_price is not None and is_ours(order.id):
            self._resting.setdefault(order.id, order)
            self.most_locked = max(self.most_locked, _size(self._resting.values()))

    def forget(self, order: Order) -> None:
        self._resting.pop(order.id, None)

    async def open_orders(self) -> Sequence[Order]:
        orders = await self._account.open_orders(self._market)
        self._has_listed = True
        for order in orders:
            self.add(order)
        return orders

    async def release_for_sale(self, size: Decimal) -> None:
        """Cancel the stops that hold these coins. A slow or failed cancel holds no sale up."""
        await asyncio.wait([self._tasks.start(self._release_known(size))], timeout=_HEAD_START_S)

    async def release_for_stop(self, size: Decimal) -> None:
        """Give up no stop unless the new one can take its place."""
        try:
            if not self._has_listed:
                await self.open_orders()
            if self._resting:
                free = await self._account.free_coins(self._market)
                if free + _size(self._resting.values()) < size:
                    raise OrderRefusedError(f"fewer than {size:f} coins are free for a stop")
                await self._release(size - free)
        except OrderRefusedError:
            raise
        except VenueError as error:
            raise OrderWithdrawnError(f"the old stop is still in the way: {error}") from None

    async def recover(self, size: Decimal) -> None:
        """After a refusal for want of coins, make sure that no stop of ours causes the next."""
        with suppress(VenueError):
            await self.open_orders()
            await self._release(size)
            await self._account.free_coins(self._market)
            self.most_locked = _size(self._resting.values())

    async def _release_known(self, size: Decimal) -> None:
        if not (self._has_listed or self._resting):
            await self.open_orders()
        await self._release(size)

    async def _release(self, size: Decimal) -> None:
        """Free `size` more coins, and leave no more stops than the other coins can cover.

        The second rule matters when a stop that we count on has gone, or never came to rest.
        """
        chosen: list[Order] = []
        excess = _size(self._resting.values()) - self._account.last_holding(self._market).total
        size = size + max(excess, ZERO) if size > 0 else ZERO
        for stop in list(self._resting.values()):
            if _size(chosen) < size:
                chosen.append(stop)
                # To the back of the line, so that an overlapping sale frees other coins first.
                self._resting[stop.id] = self._resting.pop(stop.id)
        await asyncio.gather(*(self._tasks.start(self._cancel(stop)) for stop in chosen))


def _size(stops: Iterable[Order]) -> Decimal:
    return sum((abs(stop.quantity) for stop in stops), ZERO)
