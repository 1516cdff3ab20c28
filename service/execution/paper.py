"""Paper fills: at once, at the quote plus slippage, with real fees."""

from collections.abc import Callable, Sequence
from decimal import Decimal

from adapters.market import Fill, Order, OrderReport, Payment
from adapters.ports import Confirm, always_wanted
from service.execution.holding import Holding, rounded_decimal
from service.portfolio.account import MarketRules, Position, lots_closed
from service.portfolio.sizing import fee, slippage_points


def paper_fill(
    rules: MarketRules, position: Position, lots: float, touch: float
) -> tuple[float, float]:
    """Return the price and the fee. It is part of the core. A close meets today's opens first."""
    slippage = slippage_points(rules, abs(lots))
    price = touch + slippage if lots > 0 else touch - slippage
    same_day_size = min(lots_closed(position, lots), position.opened_today)
    return price, fee(rules, abs(lots), price, same_day_size)


class PaperBroker:
    """It keeps no account: on paper, the journal's position is the only one."""

    holds_stops = False  # the account stops with the process, so there is nothing to protect
    request_lifetime_s = 0.0

    def __init__(self, holding: Holding, clock: Callable[[], int]) -> None:
        self._holding = holding
        self._clock = clock

    async def position(self, symbol: str) -> Decimal:
        return self._holding.quantity

    async def account(self) -> None:
        return None

    async def submit(self, order: Order, confirm: Confirm = always_wanted) -> OrderReport:
        holding = self._holding
        lots, touch = holding.lots_of(order.quantity), float(order.reference_price)
        price, cost = map(rounded_decimal, paper_fill(holding.rules, holding.position, lots, touch))
        fill = Fill(
            "1", self._clock(), order.quantity, price, cost, holding.instrument.currency, cost
        )
        return OrderReport(True, order.quantity, (fill,))

    async def lookup(self, order: Order) -> None:
        """Only an order whose fill was lost in a crash is looked up, and it never happened."""

    async def cancel(self, order: Order) -> None:
        """Every order has ended by the time that `submit` returns."""

    async def open_orders(self, symbol: str) -> Sequence[Order]:
        return ()

    async def payments(self, symbol: str, since_ms: int) -> Sequence[Payment]:
        return ()
