"""What an exchange must tell us before real orders go to it.

Orders go out through ccxt's unified call. Everything else is read from the exchange's own replies,
where amounts are exact and a missing field is an error rather than a zero.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Collection, Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from adapters.crypto.clock import VenueClock
from adapters.crypto.config import CcxtConfig
from adapters.crypto.dialects.public import Json, Market, PublicDialect, number
from adapters.crypto.transport import ReplyError
from adapters.errors import InputError
from adapters.market import Order, Payment
from adapters.times.hours import DAY_MS, MINUTE_MS, WEEK_MS

_MOST_PAGES = 100
_SPAWNED_SHOWN_WITHIN_MS = MINUTE_MS


class Balance(NamedTuple):
    total: Decimal  # with unrealised profit
    free: Decimal


class Execution(NamedTuple):
    """An order at the exchange, unsigned: ours, or one that our stop spawned."""

    id: str
    done: bool
    filled: Decimal
    updated_ms: int


class Trade(NamedTuple):
    id: str
    time_ms: int
    size: Decimal
    price: Decimal
    fee: Decimal
    fee_currency: str


# A stop that has spawned nothing: still resting or about to, and ended without.
WAITING = Execution("", False, Decimal(0), 0)
LAPSED = Execution("", True, Decimal(0), 0)


class TradingDialect(PublicDialect, ABC):
    # Codes that prove an order was not taken. A duplicate id is not one: the first order exists.
    refusals: ClassVar[Collection[str]]
    no_such_order: ClassVar[Collection[str]]
    # From this many markets on, one request for all open orders costs less than one for each.
    open_orders_together: ClassVar[int] = 2
    limits_lookups_by_second: ClassVar[bool] = True

    def __init__(self, exchange: Any, clock: VenueClock, config: CcxtConfig) -> None:
        super().__init__(exchange, clock, config)
        self._first_missed_ms = lru_cache(1024)(lambda _name: clock.now_ms())

    @abstractmethod
    async def check_account(self) -> str | None:
        """Refuse an account that cannot be traded correctly. Return its id, if it has one."""

    @abstractmethod
    async def check_market(self, market: Market) -> Decimal | None:
        """Refuse a market likewise. Return its leverage if its margin is isolated."""

    @abstractmethod
    def order_params(self, market: Market, order: Order) -> dict[str, Json]:
        """Return what ccxt's `create_order` needs beyond the terms that all exchanges share."""

    @abstractmethod
    async def find(self, market: Market, order: Order) -> list[Execution]:
        """Return nothing only if the exchange says that it has no such order."""

    @abstractmethod
    async def trades(self, market: Market, execution: Execution) -> list[Trade]: ...

    @abstractmethod
    async def cancel(self, market: Market, order: Order) -> None: ...

    @abstractmethod
    async def open_orders(self, markets: list[Market]) -> list[Order]:
        """Return the orders of at least these markets. Each `symbol` is the exchange's id."""

    @abstractmethod
    async def balances(self) -> dict[str, Balance]:
        """Return balances by the exchange's name for each currency."""

    async def positions(self, markets: list[Market]) -> dict[str, Decimal]:
        """Return the open positions in at least these perpetuals, by market id."""
        raise NotImplementedError

    async def payments(self, since_ms: int, until_ms: int) -> list[tuple[str, Payment]]:
        """Return the funding of every market, each payment with its market's id."""
        raise NotImplementedError

    async def unless_gone(self, request: Awaitable[Json]) -> Json:
        try:
            return await request
        except ReplyError as error:
            if error.code not in self.no_such_order:
                raise
        return None

    def unshown(self, name: str) -> Execution:
        """Stand in for the order of a stop that has fired, where the exchange does not show it.

        It may be about to. But one that ended unfilled is forgotten, and its stop guards nothing.
        """
        waited_ms = self.clock.now_ms() - self._first_missed_ms(name)
        return WAITING if waited_ms < _SPAWNED_SHOWN_WITHIN_MS else LAPSED

    def book_leverage(self, market: Market) -> Decimal:
        return self.config.leverages.get(market["symbol"], Decimal(1))

    def check_leverage(self, market: Market, allowed: Decimal) -> None:
        """On cross margin too, the exchange refuses what the leverage set there cannot margin."""
        if allowed < (needed := self.book_leverage(market)):
            raise self.refuse(
                f"leverage of {market['symbol']} is {allowed.normalize():f}, below the book's "
                f"{needed:f}, so its larger orders could be refused",
                "Raise it at the exchange, or lower `leverage`",
            )

    def refuse(self, reason: str, mend: str) -> InputError:
        return InputError(f"The {self.config.exchange} {reason}. {mend}.")

    def refuse_hedge_mode(self) -> InputError:
        reason = "account is in hedge mode, where a long and a short are held side by side"
        return self.refuse(reason, "Switch its position mode to one-way")

    def refuse_read_only(self) -> InputError:
        return self.refuse("API key may not trade", "Give it trading permission, not withdrawal")

    def week_before(self, time_ms: int) -> dict[str, int]:
        """Binance and Bybit search the last week unless they are told which."""
        if self.clock.now_ms() - time_ms < WEEK_MS - DAY_MS:
            return {}
        return {"startTime": time_ms + DAY_MS - WEEK_MS, "endTime": time_ms + DAY_MS}


def signed(side: str, size: Json) -> Decimal:
    return {"buy": 1, "sell": -1}[side.lower()] * number(size or 0)


def each_page() -> Iterator[int]:
    """Count pages, and fail rather than follow a cursor for ever."""
    yield from range(_MOST_PAGES)
    raise ValueError(f"more than {_MOST_PAGES} pages")
