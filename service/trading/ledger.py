"""A book's own money: its stated capital plus its own profit.

Deposits and withdrawals never enter it, so they are neither profit nor drawdown. A future is booked
like spot, with its whole value taken from cash, which gives the same equity.
"""

from dataclasses import dataclass, field
from decimal import Decimal

from adapters.market import ZERO, Fill, Payment


@dataclass(slots=True)
class Ledger:
    cash: Decimal
    multiplier: Decimal
    spot_asset: str | None = None
    symbol: str = ""  # a book holds one contract at a time
    position: Decimal = ZERO
    fills: int = 0
    fees: Decimal = ZERO
    slippage: Decimal = ZERO
    traded_quantity: Decimal = ZERO
    traded_value: Decimal = ZERO
    funding: Decimal = ZERO
    paid_until_ms: int = 0
    latest_payment_ids: list[str] = field(default_factory=list)

    def equity(self, price: Decimal) -> Decimal:
        return self.cash + self.position * self.multiplier * price

    def price_at(self, equity: Decimal) -> Decimal:
        """Return the price at which an open position leaves that equity. It may be negative."""
        return (equity - self.cash) / (self.position * self.multiplier)

    def book_fill(self, fill: Fill, reference_price: Decimal) -> Decimal:
        """Apply one of our own fills, and return what it slipped from `reference_price`."""
        units = fill.quantity * self.multiplier
        value = units * fill.price
        slippage = units * (fill.price - reference_price)
        self.position += fill.quantity
        self.cash -= value
        if fill.fee_currency == self.spot_asset:
            self.position -= fill.fee
        else:
            self.cash -= fill.fee_value
        self.fills += 1
        self.fees += fill.fee_value
        self.slippage += slippage
        self.traded_quantity += abs(fill.quantity)
        self.traded_value += abs(value)
        return slippage

    def adopt(self, change: Decimal, price: Decimal) -> None:
        """Take over a change of position that no order of ours made, leaving equity as it is."""
        self.position += change
        self.cash -= change * self.multiplier * price

    def book_payment(self, payment: Payment) -> bool:
        """Apply a funding payment once, however often it is read. Say whether it was new."""
        if payment.time_ms < self.paid_until_ms or payment.id in self.latest_payment_ids:
            return False
        if payment.time_ms > self.paid_until_ms:
            self.paid_until_ms = payment.time_ms
            self.latest_payment_ids.clear()
        self.latest_payment_ids.append(payment.id)
        self.cash += payment.amount
        self.funding += payment.amount
        return True
