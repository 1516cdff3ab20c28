"""Sending an order, and telling a refusal from any other answer.

A trade's own status and log cannot tell. The client marks a trade cancelled at any error, and
leaves out of its log a rejection that comes after the status "Inactive".
"""

import asyncio

import ib_async as ib

from adapters.errors import OrderRefusedError
from adapters.ibkr.gateway import Gateway
from adapters.ibkr.orders import STOP, to_ticket
from adapters.market import Order
from adapters.ports import Confirm
from adapters.support.waiting import loop_s

# Duplicate number, price or size outside the presets, bad tick, unknown contract, rejected, not
# permitted, failed validation (as on a read-only API), not for outside regular hours. Any other
# error leaves the outcome to a look-up.
_REFUSALS = frozenset({103, 109, 110, 163, 200, 201, 203, 321, 383, 411, 451})
# Cancelled, as an unfilled rest is; held until the open; and warnings, as of an ignored attribute.
_NO_FAULTS = frozenset({202, 399, *range(2100, 2200)})
_ANSWERS = frozenset({"Submitted", "Filled", "Cancelled"})
_ANSWER_POLL_S = 0.005  # a trade's events fall silent, and wake nobody, when the connection is lost


async def place(gateway: Gateway, order: Order, account: str, confirm: Confirm) -> str:
    """Return once IB has answered, with any fault that it found in the order."""
    contract = await gateway.contract(order.symbol)
    errors: dict[int, str] = {}

    def note(request_id: int, code: int, message: str, *_: object) -> None:
        if request_id == trade.order.orderId and code not in _NO_FAULTS:
            errors[code] = f"{message} ({code})"

    async with gateway.request(f"the order {order.id}") as client:
        while not order.reduce_only and _would_queue(client.client):  # noqa: ASYNC110
            await asyncio.sleep(_ANSWER_POLL_S)
        confirm(order)
        trade = client.placeOrder(contract, to_ticket(order, account))
        client.errorEvent.connect(note)
        try:
            while client.isConnected() and not _is_answered(trade, errors):  # noqa: ASYNC110
                await asyncio.sleep(_ANSWER_POLL_S)
        finally:
            client.errorEvent.disconnect(note)
    faults = " ".join(errors.values())
    if _REFUSALS & errors.keys() and not trade.fills:
        raise OrderRefusedError(f"IB refused the order {order.id}: {faults}")
    return faults


def _would_queue(wire: ib.Client) -> bool:
    """The client holds back what exceeds IB's message rate, and nothing can be taken back out."""
    since_s = loop_s() - wire.RequestsInterval
    return bool(wire._msgQ) or sum(sent_s >= since_s for sent_s in wire._timeQ) >= wire.MaxRequests


def _is_answered(trade: ib.Trade, errors: dict[int, str]) -> bool:
    """A stop rests as "PreSubmitted". A limit order may yet be rejected from there."""
    statuses = {entry.status for entry in trade.log}
    return bool(
        trade.fills
        or _REFUSALS & errors.keys()
        or _ANSWERS & statuses
        or ("Inactive" in statuses and errors)
        or ("PreSubmitted" in statuses and trade.order.orderType == STOP)
    )
