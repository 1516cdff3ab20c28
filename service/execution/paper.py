"""A broker that fills every order at once, at its quote plus slippage, and charges real fees."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from adapters.bars import Bar
from adapters.errors import OrderRefusedError
from adapters.market import ZERO, Fill, Instrument, Order, OrderReport, Payment, to_decimal
from adapters.ports import Confirm, always_wanted


@dataclass(slots=True)
class PaperAccount:
    """All that the broker must remember. Its owner stores it with the journal."""

    symbol: str = ""
    position: Decimal = ZERO
    trading_day: int = 0
    opened_today: Decimal = ZERO
    payments: list[Payment] = field(default_factory=list)


class PaperBroker:
    holds_stops = False  # the account stops with the process, so there is nothing to protect
    request_lifetime_s = 0.0

    def __init__(self, instrument: Instrument, account: PaperAccount | None = None) -> None:
        self._instrument = instrument
        self._account = account or PaperAccount()
        self._latest: tuple[str, OrderReport] | None = None

    async def position(self, symbol: str) -> Decimal:
        return self._account.position if symbol == self._account.symbol else ZERO

    async def account(self) -> None:
        return None

    async def submit(self, order: Order, confirm: Confirm = always_wanted) -> OrderReport:
        instrument, account = self._instrument, self._account
        quantity, held = order.quantity, account.position
        size = abs(quantity)
        closed = min(size, abs(held)) if quantity * held < ZERO else ZERO
        self._check(order, size, closed)
        trading_day = instrument.hours.trading_day(order.time_ms)
        costs = instrument.costs.on(trading_day)
        price = order.reference_price + costs.slippage(size).copy_sign(quantity)
        if order.limit_price is not None and (price - order.limit_price) * quantity > ZERO:
            report = OrderReport(True, ZERO)
        else:
            if trading_day != account.trading_day:
                account.trading_day, account.opened_today = trading_day, ZERO
            # A close meets today's opens first.
            same_day = closed and min(closed, account.opened_today)
            account.opened_today += size - closed - same_day
            account.symbol, account.position = order.symbol, held + quantity
            fee = costs.fee(size, price * instrument.multiplier, same_day)
            fill = Fill("1", order.time_ms, quantity, price, fee, instrument.currency, fee)
            report = OrderReport(True, quantity, (fill,))
        self._latest = order.id, report
        return report

    async def lookup(self, order: Order) -> OrderReport | None:
        """Only the latest order is kept: none is sent until the one before is known."""
        return self._latest[1] if self._latest and self._latest[0] == order.id else None

    async def cancel(self, order: Order) -> None:
        """Every order has ended by the time that `submit` returns."""

    async def open_orders(self, symbol: str) -> Sequence[Order]:
        return ()

    async def payments(self, symbol: str, since_ms: int) -> Sequence[Payment]:
        account = self._account
        account.payments = [payment for payment in account.payments if payment.time_ms >= since_ms]
        return tuple(account.payments)

    def settle_funding(self, bar: Bar, close_ms: int) -> None:
        """Charge the position that was held through the bar. Longs pay a positive rate."""
        value = self._account.position * self._instrument.multiplier * to_decimal(bar.close)
        if amount := -value * to_decimal(bar.funding_rate):
            self._account.payments.append(Payment(str(close_ms), close_ms, amount))

    def _check(self, order: Order, size: Decimal, closed: Decimal) -> None:
        account = self._account
        if order.stop_price is not None:
            raise OrderRefusedError("A paper account holds no stops.")
        if account.position and order.symbol != account.symbol:
            raise OrderRefusedError(f"{account.symbol} must be closed before {order.symbol}.")
        if order.reduce_only and closed < size:
            raise OrderRefusedError("A reduce-only order would have opened a position.")
        if self._instrument.spot_asset and account.position + order.quantity < 0:
            raise OrderRefusedError("A spot account cannot sell more than it holds.")
