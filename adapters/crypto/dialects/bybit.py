"""Bybit's unified trading account: spot and linear perpetuals."""

from decimal import Decimal
from typing import Any

from adapters.crypto.clock import VenueClock
from adapters.crypto.config import CcxtConfig
from adapters.crypto.dialects.public import Json, Market, Prices, number, positive, rows
from adapters.crypto.dialects.trading import (
    Balance,
    Execution,
    Trade,
    TradingDialect,
    each_page,
    signed,
)
from adapters.crypto.limiter import Charges, Limit
from adapters.market import ZERO, Order, Payment
from adapters.times.hours import WEEK_MS

_ENDED = {"Filled", "Cancelled", "PartiallyFilledCanceled", "Rejected", "Deactivated"}
_CLASSIC_ACCOUNT = 1


class Bybit(TradingDialect):
    refusals = (
        "10001", "10002", "10003", "10004", "10005", "10010", "110003", "110004", "110007",
        "110012", "110017", "110092", "110093", "110094", "170124", "170131", "170134", "170136",
        "170137", "170140", "170193", "170194",
    )  # fmt: skip
    no_such_order = frozenset({"110001", "110008", "110010", "170213"})
    _is_isolated = False

    def __init__(self, exchange: Any, clock: VenueClock, config: CcxtConfig) -> None:
        super().__init__(exchange, clock, config)
        exchange.options["fetchMarkets"]["types"] = ["spot", "linear"]
        # `check_account` makes sure of this, so the first order need not stop to ask.
        exchange.options |= {"enableUnifiedAccount": True, "enableUnifiedMargin": False}

    def use_demo(self) -> None:
        self.exchange.enable_demo_trading(True)

    def charges(self, method: str, path: str, params: Json, ccxt_cost: float) -> Charges:
        by_address = (Limit("address", 600, 5), 1)
        if path.startswith("v5/market/"):
            return [by_address]
        return [by_address, (Limit(path, 10 if method == "POST" else 50, 1), 1)]

    def complaint(self, body: Json) -> tuple[str | None, str]:
        return str(body.get("retCode") or "") or None, str(body.get("retMsg"))

    def page_size(self, market: Market) -> int:
        return 1000

    def stop_caps(self, market: Market) -> list[Json]:
        return [market["info"]["lotSizeFilter"].get("maxMktOrderQty")]

    async def prices(self, markets: list[Market]) -> dict[str, Prices]:
        query = _about(markets[0]) if len(markets) == 1 else {"category": _category(markets[0])}
        reply = await self.exchange.publicGetV5MarketTickers(query)
        return {
            x["symbol"]: Prices(x["bid1Price"], x["ask1Price"], x.get("markPrice"), reply["time"])
            for x in rows(reply["result"]["list"])
        }

    async def check_account(self) -> str | None:
        account = (await self.exchange.privateGetV5AccountInfo())["result"]
        if int(account["unifiedMarginStatus"]) == _CLASSIC_ACCOUNT:
            raise self.refuse("account is a classic one", "Upgrade it to a unified account")
        if account["marginMode"] == "PORTFOLIO_MARGIN":
            raise self.refuse("account is on portfolio margin", "Use cross or isolated margin")
        self._is_isolated = account["marginMode"] == "ISOLATED_MARGIN"
        if self.config.demo:  # the demo service does not describe its keys
            return None
        key = (await self.exchange.privateGetV5UserQueryApi())["result"]
        if int(key["readOnly"]):
            raise self.refuse_read_only()
        return str(key["userID"])

    async def check_market(self, market: Market) -> Decimal | None:
        if market["spot"]:
            return None
        positions = await self._list(self.exchange.privateGetV5PositionList, _about(market), 200)
        if any(int(row["positionIdx"]) for row in positions):
            raise self.refuse_hedge_mode()
        self.check_leverage(market, leverage := number(positions[0]["leverage"]))
        return leverage if self._is_isolated else None

    def order_params(self, market: Market, order: Order) -> dict[str, Json]:
        return {"triggerBy": "MarkPrice"} if order.stop_price else {}

    async def find(self, market: Market, order: Order) -> list[Execution]:
        """A stop keeps its id when it fires. Ended orders drift from one list to the other."""
        query = _about(market) | {"orderLinkId": order.id}
        found = await self._list(self.exchange.privateGetV5OrderRealtime, query, 50)
        if not found:
            query |= self.week_before(order.time_ms)
            found = await self._list(self.exchange.privateGetV5OrderHistory, query, 50)
        return [_execution(row) for row in found if row["orderLinkId"] == order.id][:1]

    async def trades(self, market: Market, execution: Execution) -> list[Trade]:
        query = _about(market) | {"orderId": execution.id} | self.week_before(execution.updated_ms)
        found = await self._list(self.exchange.privateGetV5ExecutionList, query, 100)
        return [_trade(row, market) for row in found]

    async def cancel(self, market: Market, order: Order) -> None:
        await self.exchange.privatePostV5OrderCancel(_about(market) | {"orderLinkId": order.id})

    async def open_orders(self, markets: list[Market]) -> list[Order]:
        queries = [_about(markets[0])]
        if len(markets) > 1:
            coins = {market["settleId"] for market in markets}
            linear = [{"category": "linear", "settleCoin": coin} for coin in coins]
            queries = [{"category": "spot"}] if markets[0]["spot"] else linear
        get = self.exchange.privateGetV5OrderRealtime
        return [_order(row) for query in queries for row in await self._list(get, query, 50)]

    async def balances(self) -> dict[str, Balance]:
        reply = await self.exchange.privateGetV5AccountWalletBalance({"accountType": "UNIFIED"})
        # ccxt's total is the wallet balance, which leaves out unrealised profit.
        return {
            row["coin"]: Balance(number(row["equity"]), _free(row))
            for row in rows(reply["result"]["list"][0]["coin"])
        }

    async def positions(self, markets: list[Market]) -> dict[str, Decimal]:
        get, found = self.exchange.privateGetV5PositionList, []
        for currency in {market["settleId"] for market in markets}:
            found += await self._list(get, {"category": "linear", "settleCoin": currency}, 200)
        ours = {market["id"] for market in markets}  # the mode is set market by market
        held = [row for row in found if row["symbol"] in ours and number(row["size"])]
        if any(int(row["positionIdx"]) for row in held):
            raise ValueError("the account is now in hedge mode")
        return {row["symbol"]: signed(row["side"], row["size"]) for row in held}

    async def payments(self, since_ms: int, until_ms: int) -> list[tuple[str, Payment]]:
        found = []
        for start_ms in range(since_ms, until_ms, WEEK_MS):
            week = {"startTime": start_ms, "endTime": min(start_ms + WEEK_MS, until_ms)}
            query = {"category": "linear", "execType": "Funding", **week}
            found += await self._list(self.exchange.privateGetV5ExecutionList, query, 100)
        # Bybit books funding as a fee, so what was paid is positive. ccxt passes that sign on.
        return [
            (row["symbol"], Payment(row["execId"], int(row["execTime"]), -number(row["execFee"])))
            for row in found
        ]

    async def _list(self, get: Any, query: dict[str, Json], limit: int) -> list[Json]:
        found, paging = [], dict[str, Json](limit=limit)
        for _ in each_page():
            result = (await get(query | paging))["result"]
            found += rows(result["list"])
            if len(result["list"]) < limit or not result["nextPageCursor"]:
                break
            paging["cursor"] = result["nextPageCursor"]
        return found


def _category(market: Market) -> str:
    return "spot" if market["spot"] else "linear"


def _about(market: Market) -> dict[str, Json]:
    return {"category": _category(market), "symbol": market["id"]}


def _free(row: Json) -> Decimal:
    held = sum(number(row.get(name) or 0) for name in ("locked", "totalOrderIM", "totalPositionIM"))
    return min(number(row["walletBalance"]), number(row["equity"])) - held


def _execution(row: Json) -> Execution:
    done, filled = row["orderStatus"] in _ENDED, number(row["cumExecQty"] or 0)
    return Execution(row["orderId"], done, filled, int(row["updatedTime"]))


def _trade(row: Json, market: Market) -> Trade:
    size, price, fee = number(row["execQty"]), number(row["execPrice"]), number(row["execFee"])
    currency = row.get("feeCurrency") or market["settleId"]
    if currency is None:
        raise ValueError("a spot fee has no currency")
    return Trade(row["execId"], int(row["execTime"]), size, price, fee, currency)


def _order(row: Json) -> Order:
    price = positive(row["price"])
    trigger = positive(row["triggerPrice"]) if row["orderStatus"] == "Untriggered" else None
    terms = signed(row["side"], row["qty"]), trigger or price or ZERO, price, row["reduceOnly"]
    return Order(row["orderLinkId"], row["symbol"], int(row["createdTime"]), *terms, trigger)
