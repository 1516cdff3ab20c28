"""Binance spot and USD-M futures, which are separate wallets with separate limits."""

import asyncio
from decimal import Decimal
from typing import Any, ClassVar

from adapters.crypto.clock import VenueClock
from adapters.crypto.config import CcxtConfig
from adapters.crypto.dialects.public import Json, Market, Prices, number, positive, rows
from adapters.crypto.dialects.trading import (
    LAPSED,
    WAITING,
    Balance,
    Execution,
    Trade,
    TradingDialect,
    each_page,
    signed,
)
from adapters.crypto.limiter import Charges, Limit
from adapters.market import ZERO, Order, Payment

_ENDED = {"FILLED", "CANCELED", "REJECTED", "EXPIRED", "EXPIRED_IN_MATCH"}
_PAGE = 1000


class _Binance(TradingDialect):
    refusals = (
        "-1013", "-1021", "-1022", "-1100", "-1102", "-1111", "-1121", "-2010", "-2014", "-2015",
        "-2018", "-2019", "-2021", "-2022", "-2027", "-4003", "-4005", "-4014", "-4016", "-4023",
        "-4024", "-4061", "-4131", "-4140", "-4164",
    )  # fmt: skip
    no_such_order = frozenset({"-2011", "-2013"})
    limits_lookups_by_second = False
    market_type: ClassVar[str]

    def __init__(self, exchange: Any, clock: VenueClock, config: CcxtConfig) -> None:
        super().__init__(exchange, clock, config)
        exchange.options |= {"fetchMarkets": {"types": [self.market_type]}, "fetchMargins": False}

    def use_demo(self) -> None:
        self.exchange.enable_demo_trading(True)

    def complaint(self, body: Json) -> tuple[str | None, str]:
        code, message = body.get("code"), str(body.get("msg"))
        # On spot a duplicate shares its code with the true refusals.
        return None if code is None or "Duplicate order" in message else str(code), message

    def page_size(self, market: Market) -> int:
        return _PAGE

    async def _find(self, get_order: Any, market: Market, **key: str) -> list[Execution]:
        row = await self.unless_gone(get_order({"symbol": market["id"], **key}))
        if row is None:
            return []
        done, filled = row["status"] in _ENDED, number(row["executedQty"])
        return [Execution(str(row["orderId"]), done, filled, int(row["updateTime"]))]

    async def _listed(self, get_orders: Any, markets: list[Market]) -> list[Json]:
        together = len(markets) >= self.open_orders_together
        queries = [{}] if together else [{"symbol": market["id"]} for market in markets]
        pages = await asyncio.gather(*map(get_orders, queries))
        return [row for page in pages for row in rows(page)]


class BinanceSpot(_Binance):
    market_type = "spot"
    open_orders_together = 14

    def charges(self, method: str, path: str, params: Json, ccxt_cost: float) -> Charges:
        weight = 5 if path == "myTrades" else 5 * ccxt_cost  # ccxt counts in fifths
        orders = [(Limit("orders", 100, 10), 1)] if method == "POST" else []
        return [(Limit("weight", 6000, 60), weight), *orders]

    async def prices(self, markets: list[Market]) -> dict[str, Prices]:
        books = await _tickers(self.exchange.publicGetTickerBookTicker, markets)
        return {name: Prices(row["bidPrice"], row["askPrice"]) for name, row in books.items()}

    async def check_account(self) -> str | None:
        account = await self.exchange.privateGetAccount({"omitZeroBalances": "true"})
        if not account["canTrade"]:
            raise self.refuse_read_only()
        return str(account["uid"]) if "uid" in account else None

    async def check_market(self, market: Market) -> Decimal | None:
        return None

    def order_params(self, market: Market, order: Order) -> dict[str, Json]:
        return {}

    async def find(self, market: Market, order: Order) -> list[Execution]:
        return await self._find(self.exchange.privateGetOrder, market, origClientOrderId=order.id)

    async def trades(self, market: Market, execution: Execution) -> list[Trade]:
        query = {"symbol": market["id"], "orderId": execution.id, "limit": _PAGE}
        return [_trade(row) for row in rows(await self.exchange.privateGetMyTrades(query))]

    async def cancel(self, market: Market, order: Order) -> None:
        # Binance renames a cancelled spot order unless it is told to keep the name.
        ids = {"origClientOrderId": order.id, "newClientOrderId": order.id}
        await self.exchange.privateDeleteOrder({"symbol": market["id"], **ids})

    async def open_orders(self, markets: list[Market]) -> list[Order]:
        return list(map(_order, await self._listed(self.exchange.privateGetOpenOrders, markets)))

    async def balances(self) -> dict[str, Balance]:
        account = await self.exchange.privateGetAccount({"omitZeroBalances": "true"})
        return {
            row["asset"]: Balance(number(row["free"]) + number(row["locked"]), number(row["free"]))
            for row in rows(account["balances"])
        }


class BinanceFutures(_Binance):
    market_type = "linear"
    open_orders_together = 40
    _margins: dict[str, Json]

    def charges(self, method: str, path: str, params: Json, ccxt_cost: float) -> Charges:
        if method == "POST":
            return [(Limit("orders", 300, 10), 1), (Limit("orders", 1200, 60), 1)]
        if path == "fundingRate":
            return [(Limit("funding rates", 500, 300), 1)]
        if path in ("account", "balance", "positionRisk"):  # ccxt undercounts these
            ccxt_cost = 5
        elif path == "premiumIndex" and "symbol" not in params:
            ccxt_cost = 10
        return [(Limit("weight", 2400, 60), ccxt_cost)]

    async def prices(self, markets: list[Market]) -> dict[str, Prices]:
        books, marks = await asyncio.gather(
            _tickers(self.exchange.fapiPublicGetTickerBookTicker, markets),
            _tickers(self.exchange.fapiPublicGetPremiumIndex, markets),
        )
        return {
            name: Prices(book["bidPrice"], book["askPrice"], mark["markPrice"], mark["time"])
            for name, book in books.items()
            if (mark := marks.get(name))
        }

    async def check_account(self) -> str | None:
        if (await self.exchange.fapiPrivateGetPositionSideDual())["dualSidePosition"]:
            raise self.refuse_hedge_mode()
        margins = rows(await self.exchange.fapiPrivateGetSymbolConfig())
        self._margins = {row["symbol"]: row for row in margins}
        wallets = rows(await self.exchange.fapiPrivateV3GetBalance())
        return next((str(wallet["accountAlias"]) for wallet in wallets), None)

    async def check_market(self, market: Market) -> Decimal | None:
        margin = self._margins[market["id"]]
        self.check_leverage(market, leverage := number(margin["leverage"]))
        return leverage if margin["marginType"].lower() == "isolated" else None

    def order_params(self, market: Market, order: Order) -> dict[str, Json]:
        return {"workingType": "MARK_PRICE"} if order.stop_price else {}

    async def find(self, market: Market, order: Order) -> list[Execution]:
        get_order = self.exchange.fapiPrivateGetOrder
        if order.stop_price is None:
            return await self._find(get_order, market, origClientOrderId=order.id)
        query = {"symbol": market["id"], "clientAlgoId": order.id}
        stop = await self.unless_gone(self.exchange.fapiPrivateGetAlgoOrder(query))
        if stop is None:
            return []
        if spawned := stop.get("actualOrderId"):
            return await self._find(get_order, market, orderId=spawned) or [self.unshown(spawned)]
        if stop["algoStatus"] == "FINISHED":
            return [self.unshown(order.id)]
        return [LAPSED if stop["algoStatus"] in ("CANCELED", "EXPIRED", "REJECTED") else WAITING]

    async def trades(self, market: Market, execution: Execution) -> list[Trade]:
        query = {"symbol": market["id"], "orderId": execution.id, "limit": _PAGE}
        query |= self.week_before(execution.updated_ms)
        return [_trade(row) for row in rows(await self.exchange.fapiPrivateGetUserTrades(query))]

    async def cancel(self, market: Market, order: Order) -> None:
        query = {"symbol": market["id"]}
        if order.stop_price is None:
            await self.exchange.fapiPrivateDeleteOrder(query | {"origClientOrderId": order.id})
        else:
            await self.exchange.fapiPrivateDeleteAlgoOrder(query | {"clientAlgoId": order.id})

    async def open_orders(self, markets: list[Market]) -> list[Order]:
        orders, stops = await asyncio.gather(
            self._listed(self.exchange.fapiPrivateGetOpenOrders, markets),
            self._listed(self.exchange.fapiPrivateGetOpenAlgoOrders, markets),
        )
        return [*map(_order, orders), *map(_stop, stops)]

    async def balances(self) -> dict[str, Balance]:
        return {
            row["asset"]: Balance(number(row["marginBalance"]), number(row["availableBalance"]))
            for row in rows((await self.exchange.fapiPrivateV3GetAccount())["assets"])
        }

    async def positions(self, markets: list[Market]) -> dict[str, Decimal]:
        positions = rows(await self.exchange.fapiPrivateV3GetPositionRisk())
        if any(row["positionSide"] != "BOTH" for row in positions):
            raise ValueError("the account is now in hedge mode")
        return {row["symbol"]: number(row["positionAmt"]) for row in positions}

    async def payments(self, since_ms: int, until_ms: int) -> list[tuple[str, Payment]]:
        query = {"incomeType": "FUNDING_FEE", "startTime": since_ms, "endTime": until_ms}
        found: list[Json] = []
        for page in each_page():
            paging = {"limit": _PAGE, "page": page + 1}
            found += (part := rows(await self.exchange.fapiPrivateGetIncome(query | paging)))
            if len(part) < _PAGE:
                break
        return [
            (row["symbol"], Payment(str(row["tranId"]), int(row["time"]), number(row["income"])))
            for row in found
        ]


async def _tickers(get: Any, markets: list[Market]) -> dict[str, Json]:
    found = [await get({"symbol": markets[0]["id"]})] if len(markets) == 1 else rows(await get())
    return {row["symbol"]: row for row in found}


def _trade(row: Json) -> Trade:
    size, price, fee = number(row["qty"]), number(row["price"]), number(row["commission"])
    return Trade(str(row["id"]), int(row["time"]), size, price, fee, row["commissionAsset"])


def _order(row: Json) -> Order:
    quantity, price = signed(row["side"], row["origQty"]), positive(row["price"])
    terms = quantity, price or ZERO, price, bool(row.get("reduceOnly"))
    return Order(row["clientOrderId"], row["symbol"], int(row["time"]), *terms)


def _stop(row: Json) -> Order:
    quantity, trigger = signed(row["side"], row["quantity"]), number(row["triggerPrice"] or 0)
    terms = quantity, trigger, positive(row["price"]), bool(row["reduceOnly"]), trigger
    return Order(row["clientAlgoId"], row["symbol"], int(row["createTime"]), *terms)
