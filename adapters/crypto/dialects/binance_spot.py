"""Binance's spot wallet."""

import asyncio
from collections.abc import Awaitable, Callable
from decimal import Decimal
from functools import partial
from typing import Any

import structlog

from adapters.crypto.clock import VenueClock
from adapters.crypto.config import CcxtConfig
from adapters.crypto.dialects.binance import (
    PAGE,
    Binance,
    filters,
    order_terms,
    read_order,
    read_trade,
    tickers,
)
from adapters.crypto.dialects.public import Json, Market, Prices, number, require, rows
from adapters.crypto.dialects.trading import Balance, Execution, Trade, codes, each_page, plain
from adapters.crypto.instruments import fit
from adapters.crypto.limiter import Charges, Limit
from adapters.crypto.transport import ReplyError
from adapters.market import Order, Transfer
from adapters.times.hours import DAY_MS, MINUTE_MS

_OTHER_WALLETS = ("FUNDING", "UMFUTURE", "CMFUTURE", "MARGIN")
_WALLET_PAGE = 100
_SPOT_WALLET = 0
_CREDITED = {1, 6}
_NOT_WITHDRAWN = {1, 3, 5}  # cancelled, rejected, failed
_PASSING_FAULTS = codes("-1000 -1001 -1003 -1006 -1007 -1008 -1016 -1021")
_DENIAL_KEPT_MS = 10 * MINUTE_MS
_STOP_LIMIT_REACH = Decimal("0.1")
_log = structlog.get_logger()


class BinanceSpot(Binance):
    market_type = "spot"
    market_kinds = ("spot",)
    open_orders_together = 14
    band_covers_stops = True
    trades_kept_ms = 2**62

    def __init__(self, exchange: Any, clock: VenueClock, config: CcxtConfig) -> None:
        super().__init__(exchange, clock, config)
        self._denied_until_ms: dict[str, int] = {}  # by the name of a history of transfers

    def charges(self, method: str, path: str, params: Json, ccxt_cost: float) -> Charges:
        if path.startswith(("capital/", "asset/", "sub-account/")):
            return [(Limit(path, 10 if "withdraw" in path else 50, 1), 1)]
        weight = 5 * ccxt_cost  # ccxt counts in fifths
        if path == "myTrades":
            weight = 5 if "orderId" in params else 20
        orders = [(Limit("orders", 100, 10), 1)] if method == "POST" else []
        return [(Limit("weight", 6000, 60), weight), *orders]

    def price_band(self, market: Market, side: int) -> Decimal | None:
        band = filters(market).get("PERCENT_PRICE_BY_SIDE")
        return band and abs(
            number(band["bidMultiplierUp" if side > 0 else "askMultiplierDown"]) - 1
        )

    def check_specification(self, market: Market) -> None:
        super().check_specification(market)
        require(market["info"]["orderTypes"])

    async def prices(self, markets: list[Market]) -> dict[str, Prices]:
        books = await tickers(self.exchange.publicGetTickerBookTicker, markets)
        return {name: Prices(row["bidPrice"], row["askPrice"]) for name, row in books.items()}

    async def check_account(self) -> str | None:
        account = await self.exchange.privateGetAccount({"omitZeroBalances": "true"})
        if not account["canTrade"]:
            raise self.refuse_read_only()
        return str(account["uid"])

    async def check_market(self, market: Market) -> Decimal | None:
        return None

    async def place(self, market: Market, order: Order) -> None:
        terms = order_terms(market, order) | {"newClientOrderId": order.id}
        if order.stop_price is not None:
            terms |= {"type": "STOP_LOSS", "stopPrice": plain(order.stop_price)}
            if "STOP_LOSS" not in market["info"]["orderTypes"]:
                limit = plain(self._stop_limit(market, order, order.stop_price))
                terms |= {"type": "STOP_LOSS_LIMIT", "price": limit, "timeInForce": "GTC"}
        require((await self.exchange.privatePostOrder(terms))["orderId"])

    def _stop_limit(self, market: Market, stop: Order, trigger: Decimal) -> Decimal:
        """Return a limit well past the trigger, for a market that takes only stop-limit orders."""
        limit = trigger * (1 + _STOP_LIMIT_REACH.copy_sign(stop.quantity))
        spawned = stop._replace(reference_price=trigger, limit_price=limit, stop_price=None)
        return fit(self, market, spawned, None).limit_price or trigger

    async def find(self, market: Market, order: Order) -> list[Execution]:
        return await self._find(self.exchange.privateGetOrder, market, origClientOrderId=order.id)

    async def trades(self, market: Market, execution: Execution) -> list[Trade]:
        query = {"symbol": market["id"], "orderId": execution.id, "limit": PAGE}
        return [read_trade(row) for row in rows(await self.exchange.privateGetMyTrades(query))]

    async def account_trades(self, market: Market, since_ms: int, until_ms: int) -> list[Trade]:
        span = {"startTime": since_ms} if since_ms else {"fromId": 0}
        return await self._trades_in(self.exchange.privateGetMyTrades, market, [span])

    async def attribute(self, market: Market, trades: list[Trade]) -> list[Trade]:
        return await self._with_client_ids(self.exchange.privateGetOrder, market, trades)

    async def cancel(self, market: Market, order: Order) -> None:
        # Binance renames a cancelled spot order unless it is told to keep the name.
        ids = {"origClientOrderId": order.id, "newClientOrderId": order.id}
        await self.exchange.privateDeleteOrder({"symbol": market["id"], **ids})

    async def open_orders(self, markets: list[Market]) -> list[Order]:
        return list(
            map(read_order, await self._listed(self.exchange.privateGetOpenOrders, markets))
        )

    async def balances(self) -> dict[str, Balance]:
        account = await self.exchange.privateGetAccount({"omitZeroBalances": "true"})
        return {row["asset"]: _balance(row) for row in rows(account["balances"])}

    async def transfers(self, since_ms: int, until_ms: int) -> list[Transfer]:
        if self.config.demo:  # the demo service has none of these histories
            return []
        histories: dict[str, Callable[[Json], Awaitable[list[Transfer]]]] = {
            "deposits": self._deposits,
            "withdrawals": self._withdrawals,
            "sub-account transfers": self._sub_account_transfers,
        }
        for wallet in _OTHER_WALLETS:
            for kind in (f"MAIN_{wallet}", f"{wallet}_MAIN"):
                histories[kind] = partial(self._wallet_transfers, kind)
        span = {"startTime": since_ms, "endTime": until_ms}
        parts = await asyncio.gather(*(self._if_allowed(*x, span) for x in histories.items()))
        return [transfer for part in parts for transfer in part]

    async def _if_allowed(
        self, name: str, read: Callable[[Json], Awaitable[list[Transfer]]], span: Json
    ) -> list[Transfer]:
        """Do without a history that this key or host lacks. What it holds then counts as a loss."""
        if self.clock.now_ms() < self._denied_until_ms.get(name, 0):
            return []
        try:
            return await read(span)
        except ReplyError as error:
            if error.status != 404 and (error.code is None or error.code in _PASSING_FAULTS):
                raise
            if name not in self._denied_until_ms:
                _log.info("transfers not listed", history=name, error=str(error))
            self._denied_until_ms[name] = self.clock.now_ms() + _DENIAL_KEPT_MS
            return []

    async def _deposits(self, span: Json) -> list[Transfer]:
        # A deposit is filed under the time it was first seen, and credited after its confirmations.
        span = span | {"startTime": span["startTime"] - DAY_MS}
        return [
            Transfer(
                f"deposit-{row['id']}",
                int(row.get("completeTime") or row["insertTime"]),
                row["coin"],
                number(row["amount"]),
            )
            for row in await _of_spot_wallet(self.exchange.sapiGetCapitalDepositHisrec, span)
            if int(row["status"]) in _CREDITED
        ]

    async def _withdrawals(self, span: Json) -> list[Transfer]:
        return [
            Transfer(
                f"withdrawal-{row['id']}",
                int(self.exchange.parse8601(row["applyTime"])) + 999,  # given to the second
                row["coin"],
                -number(row["amount"]) - number(row["transactionFee"]),
            )
            for row in await _of_spot_wallet(self.exchange.sapiGetCapitalWithdrawHistory, span)
            if int(row["status"]) not in _NOT_WITHDRAWN
        ]

    async def _wallet_transfers(self, kind: str, span: Json) -> list[Transfer]:
        found: list[Json] = []
        for page in each_page():
            query = span | {"type": kind, "size": _WALLET_PAGE, "current": page + 1}
            reply = await self.exchange.sapiGetAssetTransfer(query)
            found += (part := rows(reply["rows"]) if int(reply["total"]) else [])
            if not part or len(found) >= int(reply["total"]):
                break
        sign = -1 if kind.startswith("MAIN") else 1
        return [
            Transfer(str(x["tranId"]), int(x["timestamp"]), x["asset"], sign * number(x["amount"]))
            for x in found
            if x["status"] == "CONFIRMED"
        ]

    async def _sub_account_transfers(self, span: Json) -> list[Transfer]:
        get, found = self.exchange.sapiGetSubAccountTransferSubUserHistory, []
        for kind, sign, end in ((1, 1, "toAccountType"), (2, -1, "fromAccountType")):
            found += [
                Transfer(str(x["tranId"]), int(x["time"]), x["asset"], sign * number(x["qty"]))
                for x in rows(await get(span | {"type": kind, "limit": 200}))
                if x["status"] == "SUCCESS" and x[end] == "SPOT"
            ]
        return found


async def _of_spot_wallet(get: Any, span: Json) -> list[Json]:
    found: list[Json] = []
    for _ in each_page():
        found += (part := rows(await get(span | {"limit": PAGE, "offset": len(found)})))
        if len(part) < PAGE:
            break
    return [row for row in found if int(row["walletType"]) == _SPOT_WALLET]


def _balance(row: Json) -> Balance:
    free = number(row["free"])
    total = free + number(row["locked"])
    return Balance(total, free, total)
