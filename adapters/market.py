"""Instruments, orders and fills. Money and quantities are decimal; times are UTC milliseconds.

A quantity is signed (positive buys, or is long) and counts the venue's own units: contracts on a
derivative, coins on spot. Its value is quantity x multiplier x price.
"""

from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple, Protocol

from adapters.costs import CostSchedule
from adapters.hours import AlwaysOpen, Hours

ZERO = Decimal(0)


@lru_cache(maxsize=4096)  # prices lie on a grid, so they recur
def to_decimal(number: float) -> Decimal:
    """Return the decimal that was written down, not the binary fraction that stands for it."""
    return Decimal(str(number))


class Expiries(Protocol):
    def contract_on(self, trading_day: int) -> str:
        """Return the contract to hold on that day, such as "IF2003". It changes before expiry."""


@dataclass(frozen=True)
class Instrument:
    """The terms of something linear to trade. The defaults describe a plain price file."""

    name: str
    currency: str = ""
    multiplier: Decimal = Decimal(1)
    tick: Decimal = Decimal("1e-12")
    lot_step: Decimal = Decimal("1e-8")
    min_quantity: Decimal = ZERO
    max_quantity: Decimal | None = None  # for one order
    min_notional: Decimal = ZERO
    # On spot, the coin that is held. Spot cannot go short, and a fee in this coin shrinks it.
    spot_asset: str | None = None
    margin_rate: Decimal | None = None  # of the position's value
    price_limit: Decimal | None = None  # the largest move in one day, as a fraction
    costs: CostSchedule = field(default_factory=CostSchedule)
    hours: Hours = field(default_factory=AlwaysOpen)
    expiries: Expiries | None = None

    @property
    def smallest_lot(self) -> Decimal:
        return max(self.lot_step, self.min_quantity)

    def symbol_on(self, trading_day: int) -> str:
        """Return what orders name on that day: the instrument, or one of its contracts."""
        return self.expiries.contract_on(trading_day) if self.expiries else self.name


class Quote(NamedTuple):
    """A side is None when nobody trades there, as at a locked price limit."""

    mark: Decimal
    bid: Decimal | None
    ask: Decimal | None


class Order(NamedTuple):
    """A limit order or, with `stop_price`, a resting order to trade at market past that price."""

    id: str  # ours: at most 18 letters and digits
    symbol: str
    time_ms: int
    quantity: Decimal
    reference_price: Decimal  # the bid or ask that it was sized at; slippage counts from here
    limit_price: Decimal | None
    reduce_only: bool
    stop_price: Decimal | None = None


class Fill(NamedTuple):
    id: str  # the venue's: the same each time it is read, and unique within its order
    time_ms: int
    quantity: Decimal
    price: Decimal
    fee: Decimal  # as charged, in `fee_currency`; negative for a rebate
    fee_currency: str
    fee_value: Decimal  # the same fee in the instrument's currency


class OrderReport(NamedTuple):
    """What a venue knows of an order. Its fills may lag behind `filled`, and may repeat."""

    done: bool  # nothing more can fill, whether it was filled, cancelled or expired
    filled: Decimal  # signed and cumulative, whatever the status
    fills: tuple[Fill, ...] = ()


class Payment(NamedTuple):
    """Funding, in the instrument's currency: positive when it is received."""

    id: str
    time_ms: int
    amount: Decimal


class Account(NamedTuple):
    """An account as the venue values it, in the instrument's currency."""

    equity: Decimal  # with unrealised profit; on spot, the cash plus this instrument's coins
    free_cash: Decimal | None = None  # on spot, what a purchase may spend
    # Liquidation comes after the price has moved this fraction against a newly opened position.
    liquidation_move: Decimal | None = None
