"""One market's orders and position at a ccxt exchange."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from decimal import Decimal

import ccxt

from adapters.crypto.account import SharedAccount
from adapters.crypto.client import Client
from adapters.crypto.dialects.public import Json, Market, number, positive
from adapters.crypto.dialects.trading import Trade, TradingDialect
from adapters.crypto.limiter import Priority
from adapters.crypto.transport import ReplyError
from adapters.errors import OrderRefusedError, VenueError
from adapters.market import ZERO, Account, Fill, Order, OrderReport, Payment, Quote
from adapters.ports import Confirm, always_wanted

_MOST_MAINTENANCE = Decimal("0.05")


class CcxtBroker:
    def __init__(
        self,
        client: Client,
        dialect: TradingDialect,
        account: SharedAccount,
        market: Market,
        quote: Callable[[Market], Awaitable[Quote]],
        isolated_leverage: Decimal | None,
    ) -> None:
        self._client, self._dialect, self._account = client, dialect, account
        self._market, self._quote = market, quote
        self._liquidation_move = isolated_leverage and _liquidation_move(isolated_leverage)
        self._cancelled_id = ""
        self.holds_stops: bool = market["swap"]
        # Our stamps never lead the exchange's clock, so one window on it refuses the request.
        # The second is for an order that it took at the last moment to show up.
        self.request_lifetime_s = 2 * client.config.receive_window_s

    async def position(self, symbol: str) -> Decimal:
        return await self._account.position(self._market)

    async def account(self) -> Account:
        market = self._market
        if market["swap"]:
            (margin,) = await self._account.balances(market["settleId"])
            return Account(margin.total, liquidation_move=self._liquidation_move)
        (cash, coins), quote = await asyncio.gather(
            self._account.balances(market["quoteId"], market["baseId"]), self._quote(market)
        )
        return Account(cash.total + coins.total * quote.mark, free_cash=cash.free)

    async def submit(self, order: Order, confirm: Confirm = always_wanted) -> OrderReport:
        """Exchanges acknowledge an order without its fees, so `lookup` tells what became of it."""
        await self._client.call(
            "take the order", lambda: self._create(order), _priority(order), lambda: confirm(order)
        )
        return OrderReport(done=False, filled=ZERO)

    async def lookup(self, order: Order) -> OrderReport | None:
        may_rest = order.stop_price and order.id != self._cancelled_id
        if may_rest and await self._account.lists_as_resting(self._market, order):
            return OrderReport(done=False, filled=ZERO)
        priority = Priority.ROUTINE if order.stop_price else Priority.URGENT
        return await self._client.call("find the order", lambda: self._report(order), priority)

    async def cancel(self, order: Order) -> None:
        def cancel() -> Awaitable[None]:
            return self._dialect.unless_gone(self._dialect.cancel(self._market, order))

        self._cancelled_id = order.id
        await self._client.call("cancel the order", cancel, Priority.URGENT)

    async def open_orders(self, symbol: str) -> Sequence[Order]:
        return await self._account.open_orders(self._market)

    async def payments(self, symbol: str, since_ms: int) -> Sequence[Payment]:
        return await self._account.payments(self._market, since_ms) if self._market["swap"] else ()

    async def _create(self, order: Order) -> None:
        if order.stop_price is not None and not self.holds_stops:
            raise OrderRefusedError("a spot market holds no reduce-only stops")
        kind, price = "market", None
        if order.limit_price is not None:
            kind, price = "limit", f"{order.limit_price:f}"
        side, size = "buy" if order.quantity > 0 else "sell", f"{self._size(order):f}"
        create, params = self._client.exchange.create_order, self._params(order)
        try:
            answer = await create(self._market["symbol"], kind, side, size, price, params)
        except ccxt.InvalidOrder as error:  # from ccxt's own checks: a reply raises ReplyError
            raise OrderRefusedError(str(error)) from None
        except ReplyError as error:
            if error.code in self._dialect.refusals:
                raise OrderRefusedError(str(error)) from None
            raise
        if not answer["id"]:
            raise VenueError("its answer names no order")

    def _size(self, order: Order) -> Decimal:
        """Cut a spot sale to the coins that no other order has locked, or none would be sold.

        Where too few are free to trade, the exchange is left to say so: it knows best.
        """
        market, size = self._market, abs(order.quantity)
        coins = self._account.last_balance(market["baseId"])
        if market["swap"] or order.quantity > 0 or coins.free >= coins.total:
            return size
        least = market["precision"]["amount"], market["limits"]["amount"]["min"] or 0
        return min(size, coins.free) if coins.free >= max(map(number, least)) else size

    def _params(self, order: Order) -> dict[str, Json]:
        params: dict[str, Json] = {"clientOrderId": order.id}
        if order.stop_price is not None:
            params["stopLossPrice"] = f"{self._within_price_limits(order.stop_price):f}"
        elif order.limit_price is not None:
            params["timeInForce"] = "IOC"
        if self._market["swap"] and (order.reduce_only or order.stop_price is not None):
            params["reduceOnly"] = True
        return params | self._dialect.order_params(self._market, order)

    def _within_price_limits(self, price: Decimal) -> Decimal:
        """A small position's stop lies so far off that the exchange would not take its price."""
        limits = self._market["limits"]["price"]
        price = max(price, positive(limits["min"]) or price)
        return min(price, positive(limits["max"]) or price)

    async def _report(self, order: Order) -> OrderReport | None:
        executions = await self._dialect.find(self._market, order)
        if not executions:
            return None
        side, fills = 1 if order.quantity > 0 else -1, []
        for execution in executions:
            if execution.filled:
                trades = await self._dialect.trades(self._market, execution)
                fills += [await self._fill(trade, side) for trade in trades]
        filled = side * sum((execution.filled for execution in executions), ZERO)
        fills.sort(key=lambda fill: (fill.time_ms, len(fill.id), fill.id))
        return OrderReport(all(x.done for x in executions), filled, tuple(fills))

    async def _fill(self, trade: Trade, side: int) -> Fill:
        currency = self._client.exchange.safe_currency_code(trade.fee_currency)
        fee = trade.fee, currency, await self._fee_value(trade, currency)
        return Fill(trade.id, trade.time_ms, side * trade.size, trade.price, *fee)

    async def _fee_value(self, trade: Trade, currency: str) -> Decimal:
        market, quote = self._market, self._market["quote"]
        if currency == quote or not trade.fee:
            return trade.fee
        if currency == market["base"]:
            return trade.fee * trade.price
        for symbol in (f"{currency}/{quote}", f"{currency}/{quote}:{quote}"):
            if rate_market := self._client.exchange.markets.get(symbol):
                return trade.fee * (await self._quote(rate_market)).mark
        # Nothing prices that coin, and a fill must be booked all the same: assume the listed fee.
        value = trade.size * number(market["contractSize"] or 1) * trade.price
        return value * number(market["taker"])


def _priority(order: Order) -> Priority:
    """Trades go before stops: while we can send a trade, we can also flatten."""
    if order.stop_price is not None:
        return Priority.ROUTINE
    return Priority.URGENT if order.reduce_only else Priority.NEW_RISK


def _liquidation_move(leverage: Decimal) -> Decimal:
    """Return a short's move, the smaller one, under a harsh maintenance margin.

    The true rate depends on the market and the size. It is near half the initial margin at a
    market's highest leverage, and well under 5% in all but the largest or thinnest positions.
    """
    maintenance = min(1 / (2 * leverage), _MOST_MAINTENANCE)
    return (1 / leverage - maintenance) / (1 + maintenance)
