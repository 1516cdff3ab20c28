"""Orders and executions, between our terms and IB's."""

from collections.abc import Iterable
from decimal import Decimal

import ib_async as ib
from ib_async.util import UNSET_DOUBLE

from adapters.market import ZERO, Order, to_decimal

STOP, MARKET = "STP", "MKT"
_ORDER_CANCELLED = 202


def to_ticket(order: Order, account: str) -> ib.Order:
    """A limit order never rests. A stop rests until it is cancelled, and also guards the night."""
    ticket = ib.Order(
        action="BUY" if order.quantity > 0 else "SELL",
        totalQuantity=float(abs(order.quantity)),
        orderRef=order.id,
        account=account,
        outsideRth=True,
    )
    if order.stop_price is not None:
        ticket.orderType, ticket.tif, ticket.auxPrice = STOP, "GTC", float(order.stop_price)
    elif order.limit_price is None:
        ticket.orderType, ticket.tif = MARKET, "DAY"
    else:
        ticket.orderType, ticket.tif, ticket.lmtPrice = "LMT", "IOC", float(order.limit_price)
    return ticket


def from_ticket(ticket: ib.Order, symbol: str) -> Order:
    """IB does not say when an order was placed, so its time is zero."""
    is_stop = ticket.orderType == STOP
    limit_price = None if is_stop else amount(ticket.lmtPrice) or None
    stop_price = amount(ticket.auxPrice) if is_stop else None
    return Order(
        id=ticket.orderRef,
        symbol=symbol,
        time_ms=0,
        quantity=amount(ticket.totalQuantity) * side(ticket),
        reference_price=stop_price or limit_price or ZERO,
        limit_price=limit_price,
        reduce_only=is_stop,
        stop_price=stop_price,
    )


def side(ticket: ib.Order) -> int:
    return 1 if ticket.action == "BUY" else -1


def has_ended(trade: ib.Trade) -> bool:
    """The client marks a trade cancelled at any error, although the order may still be working."""
    is_marked_by_client = trade.log and trade.log[-1].errorCode not in (0, _ORDER_CANCELLED)
    return trade.orderStatus.status in ("Filled", "Cancelled") and not is_marked_by_client


def is_inactive(trade: ib.Trade) -> bool:
    return trade.orderStatus.status == "Inactive"


def is_working(trade: ib.Trade) -> bool:
    return not (has_ended(trade) or is_inactive(trade))


def amount(number: float | Decimal | None) -> Decimal:
    """Read one of IB's numbers, which may be left unset."""
    if number is None or (value := float(number)) >= UNSET_DOUBLE:
        return ZERO
    return Decimal(int(value)) if value.is_integer() else to_decimal(value)


def executed(fill: ib.Fill) -> Decimal:
    return amount(fill.execution.shares) * (1 if fill.execution.side == "BOT" else -1)


def corrected(fills: Iterable[ib.Fill]) -> dict[str, ib.Fill]:
    """Return executions by a lasting id. A correction repeats the id, but for its last part."""
    in_order = sorted(fills, key=lambda fill: fill.execution.execId)
    return {fill.execution.execId.rsplit(".", 1)[0]: fill for fill in in_order}
