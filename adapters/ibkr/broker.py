"""One future's orders at Interactive Brokers.

IB has no reduce-only flag. In its place this keeps one rule: our working orders that close a
position never add up to more than that position. So whatever closes a position first has our
resting stop cancelled, and is then cut to what is still held.
"""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal

import ib_async as ib
from ib_async.util import UNSET_DOUBLE

from adapters.errors import OrderRefusedError, VenueError
from adapters.ibkr.account import IbAccount
from adapters.ibkr.gateway import Gateway
from adapters.ibkr.orders import STOP, amount, corrected, from_ticket, to_ticket
from adapters.ibkr.placing import place
from adapters.market import ZERO, Account, Fill, Instrument, Order, OrderReport, Payment
from adapters.ports import Confirm, always_wanted

_CLOCK_MARGIN_S = 3600
_ORDER_CANCELLED = 202


class IbBroker:
    holds_stops = True

    def __init__(self, gateway: Gateway, account: IbAccount, instrument: Instrument) -> None:
        self._gateway, self._account, self._instrument = gateway, account, instrument
        self._sending = asyncio.Lock()
        self._last_held: dict[str, Decimal] = {}
        self._dismissed: dict[str, set[int]] = {}  # inactive orders that we have cancelled

    @property
    def request_lifetime_s(self) -> float:
        return 3 * self._gateway.config.timeout_s

    async def position(self, symbol: str) -> Decimal:
        held = await self._held(symbol)
        if held != self._last_held.get(symbol):
            async with self._sending:
                await self._fit_stops(symbol, held)
            self._last_held[symbol] = held
        return held

    async def account(self) -> Account:
        return Account(await self._account.equity(self._instrument.currency))

    async def submit(self, order: Order, confirm: Confirm = always_wanted) -> OrderReport:
        async with self._sending:
            sized = await self._make_room(order)
            faults = await place(self._gateway, sized, self._account.name, confirm)
        report = await self.lookup(order)
        if report is None:
            raise VenueError(f"IB does not list the order {order.id}. {faults}".strip())
        if faults and report.done and not report.filled:
            raise OrderRefusedError(f"IB ended the order {order.id}: {faults}")
        return report

    async def lookup(self, order: Order) -> OrderReport | None:
        # An order moves from the first list to the second, so in this order neither can miss it.
        listed = self._find(order, await self._listed(order.symbol))
        ended = None if listed else await self._find_ended(order)
        executions = await self._executions(order)
        trade = listed or ended
        if not (trade or executions):
            return None
        filled = max(
            amount(trade.orderStatus.filled) if trade else ZERO,
            amount(ended.order.filledQuantity) if ended else ZERO,
            sum((amount(each.execution.shares) for each in executions.values()), ZERO),
        )
        # A fill is reported once its commission has come too.
        fills = [
            await self._fill(order, fill_id, each)
            for fill_id, each in executions.items()
            if each.commissionReport.execId
        ]
        done = listed is None or _is_inactive(listed)
        return OrderReport(done, filled.copy_sign(order.quantity) + 0, tuple(fills))

    async def cancel(self, order: Order) -> None:
        if working := self._find(order, await self._working(order.symbol)):
            await self._cancel(working.order)

    async def open_orders(self, symbol: str) -> Sequence[Order]:
        return [from_ticket(trade.order, symbol) for trade in await self._working(symbol)]

    async def payments(self, symbol: str, since_ms: int) -> Sequence[Payment]:
        return ()

    async def _held(self, symbol: str) -> Decimal:
        return await self._account.position((await self._gateway.contract(symbol)).conId)

    async def _make_room(self, order: Order) -> Order:
        """Return the order as it may be sent, once no stop of ours can close the same contracts."""
        held = await self._held(order.symbol)
        if held * order.quantity < 0:
            for stop, ticket in await self._own_stops(order.symbol):
                if await self._withdraw(stop, ticket):
                    raise OrderRefusedError(f"The stop {stop.id} fired first.")
            held = await self._held(order.symbol)
        if not order.reduce_only:
            return order
        if held * order.quantity >= 0:
            raise OrderRefusedError(f"The order would not reduce {held} of {order.symbol}.")
        return order._replace(quantity=min(abs(order.quantity), abs(held)).copy_sign(-held))

    async def _withdraw(self, stop: Order, ticket: ib.Order) -> Decimal:
        """Cancel a stop, wait until IB confirms that it has ended, and return what it filled."""
        await self._cancel(ticket)
        async with self._gateway.request(f"the cancel of the stop {stop.id}"):
            while (report := await self.lookup(stop)) and not report.done:  # noqa: ASYNC110
                await asyncio.sleep(self._gateway.config.poll_s / 5)
        return report.filled if report else ZERO

    async def _fit_stops(self, symbol: str, held: Decimal) -> None:
        """Shrink or cancel a stop whose position was closed by someone else."""
        for stop, ticket in await self._own_stops(symbol):
            if held * stop.quantity < 0 and abs(stop.quantity) <= abs(held):
                continue
            held = await self._held(symbol)  # an order may have filled since it was read
            report = await self.lookup(stop)
            if report is None or report.done or report.filled:
                continue
            if held * stop.quantity >= 0:
                await self._withdraw(stop, ticket)
            elif abs(held) < abs(stop.quantity):
                smaller = to_ticket(stop._replace(quantity=-held), self._account.name)
                contract = await self._gateway.contract(symbol)
                async with self._gateway.request(f"the resizing of the stop {stop.id}") as client:
                    client.client.placeOrder(ticket.orderId, contract, smaller)  # type: ignore[no-untyped-call]

    async def _cancel(self, ticket: ib.Order) -> None:
        if ticket.clientId != self._gateway.config.client_id:
            raise VenueError(
                f"The order {ticket.orderRef} was placed under client id {ticket.clientId}, which "
                "alone can cancel it. Use that id, or cancel it in TWS."
            )
        async with self._gateway.request(f"the cancel of {ticket.orderRef}") as client:
            client.client.cancelOrder(ticket.orderId, "")  # type: ignore[no-untyped-call]

    async def _own_stops(self, symbol: str) -> list[tuple[Order, ib.Order]]:
        return [
            (from_ticket(trade.order, symbol), trade.order)
            for trade in await self._working(symbol)
            if trade.order.orderType == STOP
            and trade.order.clientId == self._gateway.config.client_id
        ]

    async def _working(self, symbol: str) -> list[ib.Trade]:
        return [trade for trade in await self._listed(symbol) if not _is_inactive(trade)]

    async def _listed(self, symbol: str) -> list[ib.Trade]:
        contract_id = (await self._gateway.contract(symbol)).conId
        trades = await self._gateway.listing("the open orders", ib.IB.reqAllOpenOrdersAsync)
        # News of an order that arrives meanwhile lands in the list too, even of its end.
        listed = [
            trade
            for trade in {trade.order.permId: trade for trade in trades}.values()
            if (trade.order.account, trade.contract.conId) == (self._account.name, contract_id)
            and trade.order.orderRef
            and not _has_ended(trade)
        ]
        await self._dismiss(symbol, [trade.order for trade in listed if _is_inactive(trade)])
        return listed

    async def _dismiss(self, symbol: str, inactive: list[ib.Order]) -> None:
        """An inactive order was rejected, or is parked. Cancel it once, so that it cannot wake."""
        for ticket in inactive:
            is_ours = ticket.clientId == self._gateway.config.client_id
            if is_ours and ticket.permId not in self._dismissed.get(symbol, ()):
                await self._cancel(ticket)
        self._dismissed[symbol] = {ticket.permId for ticket in inactive}

    async def _find_ended(self, order: Order) -> ib.Trade | None:
        """Some gateways never list their completed orders, so ask only for an end not heard of."""
        async with self._gateway.request("the ended orders") as client:
            heard = self._find(order, client.trades())
        if heard and _has_ended(heard):
            return heard
        trades = await self._gateway.listing(
            "the completed orders", lambda client: client.reqCompletedOrdersAsync(apiOnly=True)
        )
        return self._find(order, trades)

    def _find(self, order: Order, trades: list[ib.Trade]) -> ib.Trade | None:
        wanted = self._account.name, order.id
        return next((t for t in trades if (t.order.account, t.order.orderRef) == wanted), None)

    async def _executions(self, order: Order) -> dict[str, ib.Fill]:
        wanted = ib.ExecutionFilter(acctCode=self._account.name, symbol=self._instrument.name)
        if order.time_ms:
            since = datetime.fromtimestamp(order.time_ms // 1000 - _CLOCK_MARGIN_S, UTC)
            wanted.time = f"{since:%Y%m%d-%H:%M:%S}"
        async with self._gateway.request("the executions") as client:
            await client.reqExecutionsAsync(wanted)
            # The answer holds copies; commissions are entered on the client's own.
            return corrected(
                fill
                for fill in client.fills()
                if (fill.execution.acctNumber, fill.execution.orderRef)
                == (self._account.name, order.id)
            )

    async def _fill(self, order: Order, fill_id: str, fill: ib.Fill) -> Fill:
        execution, report, instrument = fill.execution, fill.commissionReport, self._instrument
        time_ms = int(execution.time.timestamp()) * 1000
        size, price = amount(execution.shares), amount(execution.price)
        deal = fill_id, time_ms, size.copy_sign(order.quantity), price
        rate = await self._account.rate(report.currency, instrument.currency)
        if rate and report.commission < UNSET_DOUBLE:
            fee = amount(report.commission)
            return Fill(*deal, fee, report.currency, fee * rate)
        # The commission cannot be valued, and a fill must be booked all the same: assume our own.
        costs = instrument.costs.on(instrument.hours.trading_day(time_ms))
        fee = costs.fee(size, price * instrument.multiplier, ZERO)
        return Fill(*deal, fee, instrument.currency, fee)


def _has_ended(trade: ib.Trade) -> bool:
    is_marked_by_client = trade.log and trade.log[-1].errorCode not in (0, _ORDER_CANCELLED)
    return trade.orderStatus.status in ("Filled", "Cancelled") and not is_marked_by_client


def _is_inactive(trade: ib.Trade) -> bool:
    return trade.orderStatus.status == "Inactive"
