"""The two protocols through which the trader meets a market, and the venue that supplies them.

Every coroutine here, bar the stream, ends within a deadline. A failure raises `VenueError`: it is
never passed off as an empty answer.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from decimal import Decimal
from typing import Protocol

from adapters.bars import Bar, Bars
from adapters.market import Account, Instrument, Order, OrderReport, Payment, Quote

# It raises `OrderWithdrawnError` if the order should no longer go out.
Confirm = Callable[[Order], None]


def always_wanted(order: Order) -> None:
    """Confirm any order."""


class BarFeed(Protocol):
    """One instrument's prices at one interval, on the wall clock."""

    async def history(self, since_ms: int) -> Bars:
        """Return the closed bars that opened at or after `since_ms`."""

    def stream(self, after_ms: int) -> AsyncIterator[Sequence[Bar]]:
        """Yield each closed bar that opened after `after_ms`, once and in order, for ever.

        It reconnects by itself. What was missed in an outage comes in one batch.
        """

    async def quote(self, symbol: str) -> Quote:
        """Return the present prices. Stale or senseless ones are a failure."""


class Broker(Protocol):
    """One instrument's orders and position in one account."""

    @property
    def holds_stops(self) -> bool:
        """Whether a reduce-only stop can rest at the venue."""

    @property
    def request_lifetime_s(self) -> float:
        """For how long after `submit` ends the venue might still accept, or first show, it."""

    async def position(self, symbol: str) -> Decimal: ...

    async def account(self) -> Account | None:
        """Return the venue's valuation, or None where the books' own is all there is."""

    async def submit(self, order: Order, confirm: Confirm = always_wanted) -> OrderReport:
        """Send the order at most once. A broker that may wait calls `confirm` after the last wait.

        Only `OrderRefusedError` and `OrderWithdrawnError` mean that the order does not exist.
        """

    async def lookup(self, order: Order) -> OrderReport | None:
        """Find the order by our id. None only if the venue answered that it has no such order."""

    async def cancel(self, order: Order) -> None:
        """Ask for a cancel. An order that is gone is no error; `lookup` tells the outcome."""

    async def open_orders(self, symbol: str) -> Sequence[Order]:
        """Return every working order and stop that has a client id, whoever placed it."""

    async def payments(self, symbol: str, since_ms: int) -> Sequence[Payment]:
        """Return the funding that was settled at or after `since_ms`, oldest first."""


class Venue(Protocol):
    """One connection, shared by all books. `InputError` means that it is not fit to trade."""

    @property
    def clock_skew_ms(self) -> int:
        """The local clock minus the venue's, as last measured."""

    @property
    def reconnects(self) -> int:
        """How often a lost connection has been made again. The trader reconciles when it rises."""

    async def connect(self) -> None: ...

    async def instrument(self, name: str) -> Instrument: ...

    def feed(self, instrument: Instrument, interval_ms: int) -> BarFeed: ...

    async def broker(self, instrument: Instrument) -> Broker:
        """Check the keys and the account's mode, sending no order. Live mode alone calls this."""

    async def account_id(self) -> str:
        """Return a name for the account that is no secret. A live journal is bound to it."""

    async def close(self) -> None: ...
