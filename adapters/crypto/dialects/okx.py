"""OKX: spot, and linear perpetuals on cross margin."""

import asyncio
from collections import defaultdict
from decimal import Decimal
from typing import Any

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
from adapters.times.hours import DAY_MS

_SIGNATURE_LIFE_MS = 30_000
_PAGE = 100
_FUNDING_BILL = "8"
_SPOT_MODE, _MULTI_CURRENCY_MODE, _PORTFOLIO_MODE = "1", "3", "4"


class Okx(TradingDialect):
    refusals = (
        "50102", "50105", "50110", "50111", "50113", "50120", "51000", "51001", "51004", "51006",
        "51008", "51010", "51020", "51121", "51131", "51169", "51170", "51201", "51202", "51205",
        "51277", "51278", "51279", "51280", "51302", "51304",
    )  # fmt: skip
    no_such_order = frozenset({"51400", "51401", "51402", "51603"})
    _account: Json

    def __init__(self, exchange: Any, clock: VenueClock, config: CcxtConfig) -> None:
        super().__init__(exchange, clock, config)
        exchange.options["fetchMarkets"]["types"] = ["spot", "swap"]
        # OKX has no receive window, and its `expTime` does not cover stops. A signature lasts 30 s,
        # so one that is backdated expires when a receive window would.
        self.stamp_lag_ms = max(0, _SIGNATURE_LIFE_MS - round(config.receive_window_s * 1000))

    def charges(self, method: str, path: str, params: Json, ccxt_cost: float) -> Charges:
        # Each endpoint has its own limit, and ccxt's cost is 20 divided by it.
        return [(Limit(f"{method} {path}", 20, 2), ccxt_cost)]

    def complaint(self, body: Json) -> tuple[str | None, str]:
        detail: Json = next(iter(body.get("data") or []), {})
        code = detail.get("sCode") or body.get("code")
        return code and str(code), str(detail.get("sMsg") or body.get("msg"))

    def page_size(self, market: Market) -> int:
        return 300

    def stop_caps(self, market: Market) -> list[Json]:
        return [market["info"].get(name) for name in ("maxMktSz", "maxStopSz")]

    async def prices(self, markets: list[Market]) -> dict[str, Prices]:
        kind, api = _kind(markets[0]), self.exchange
        one = {"instId": markets[0]["id"]} if len(markets) == 1 else {}
        books = api.publicGetMarketTicker(one) if one else api.publicGetMarketTickers(kind)
        if markets[0]["spot"]:
            return {x["instId"]: Prices(x["bidPx"], x["askPx"]) for x in _data(await books)}
        books, marks = await asyncio.gather(books, api.publicGetPublicMarkPrice(kind | one))
        marks = {row["instId"]: row for row in _data(marks)}
        return {
            book["instId"]: Prices(book["bidPx"], book["askPx"], mark["markPx"], mark["ts"])
            for book in _data(books)
            if (mark := marks.get(book["instId"]))
        }

    async def check_account(self) -> str | None:
        self._account = _data(await self.exchange.privateGetAccountConfig())[0]
        if "trade" not in self._account["perm"].split(","):
            raise self.refuse_read_only()
        if self._account["acctLv"] == _PORTFOLIO_MODE:
            raise self.refuse("account is on portfolio margin", "Use another account mode")
        return str(self._account["uid"])

    async def check_market(self, market: Market) -> Decimal | None:
        if market["spot"]:
            if self._account.get("autoLoan") or self._account.get("enableSpotBorrow"):
                raise self.refuse("account borrows what a spot order lacks", "Turn borrowing off")
        elif self._account["acctLv"] == _SPOT_MODE:
            raise self.refuse("account is in spot mode", "Switch it to futures mode for perpetuals")
        elif self._account["posMode"] != "net_mode":
            raise self.refuse_hedge_mode()
        elif self.book_leverage(market) > 1:  # it takes a request for each market
            query = {"instId": market["id"], "mgnMode": "cross"}
            setting = _data(await self.exchange.privateGetAccountLeverageInfo(query))[0]
            self.check_leverage(market, number(setting["lever"]))
        return None

    def order_params(self, market: Market, order: Order) -> dict[str, Json]:
        if order.stop_price:  # ccxt does not file a stop under our id
            return {"algoClOrdId": order.id, "slTriggerPxType": "mark"}
        is_pooled = market["spot"] and self._account["acctLv"] == _MULTI_CURRENCY_MODE
        return {"tdMode": "cross", "tgtCcy": "base_ccy"} if is_pooled else {}

    async def find(self, market: Market, order: Order) -> list[Execution]:
        if order.stop_price is None:
            return await self._find(market, clOrdId=order.id)
        request = self.exchange.privateGetTradeOrderAlgo({"algoClOrdId": order.id})
        if (reply := await self.unless_gone(request)) is None:
            return []
        stop = _data(reply)[0]
        spawned = [name for name in stop.get("ordIdList") or [stop.get("ordId")] if name]
        found = [(await self._find(market, ordId=x) or [self.unshown(x)])[0] for x in spawned]
        if not found and stop["state"] == "effective":
            return [self.unshown(order.id)]
        return found or [LAPSED if stop["state"] in ("canceled", "order_failed") else WAITING]

    async def trades(self, market: Market, execution: Execution) -> list[Trade]:
        is_recent = self.clock.now_ms() - execution.updated_ms < 2 * DAY_MS
        api = self.exchange
        get = api.privateGetTradeFills if is_recent else api.privateGetTradeFillsHistory
        query = _kind(market) | {"instId": market["id"], "ordId": execution.id}
        return [_trade(row) for row in await _list(get, query, "billId")]

    async def cancel(self, market: Market, order: Order) -> None:
        query = {"instId": market["id"]}
        if order.stop_price is None:
            await self.exchange.privatePostTradeCancelOrder(query | {"clOrdId": order.id})
        else:
            await self.exchange.privatePostTradeCancelAlgos([query | {"algoClOrdId": order.id}])

    async def open_orders(self, markets: list[Market]) -> list[Order]:
        query = _kind(markets[0]) | ({"instId": markets[0]["id"]} if len(markets) == 1 else {})
        stops = query | {"ordType": "conditional"}
        found = await asyncio.gather(
            _list(self.exchange.privateGetTradeOrdersPending, query, "ordId"),
            _list(self.exchange.privateGetTradeOrdersAlgoPending, stops, "algoId"),
        )
        return [*map(_order, found[0]), *map(_stop, found[1])]

    async def balances(self) -> dict[str, Balance]:
        details = _data(await self.exchange.privateGetAccountBalance())[0]["details"]
        return {
            x["ccy"]: Balance(number(x["eq"]), number(x["availBal"] or 0)) for x in rows(details)
        }

    async def positions(self, markets: list[Market]) -> dict[str, Decimal]:
        held = defaultdict[str, Decimal](Decimal)  # a cross and an isolated one can stand together
        for row in _data(await self.exchange.privateGetAccountPositions({"instType": "SWAP"})):
            if row["posSide"] != "net":
                raise ValueError("the account is now in hedge mode")
            held[row["instId"]] += number(row["pos"])
        return held

    async def payments(self, since_ms: int, until_ms: int) -> list[tuple[str, Payment]]:
        is_recent, api = until_ms - since_ms < 6 * DAY_MS, self.exchange
        get = api.privateGetAccountBills if is_recent else api.privateGetAccountBillsArchive
        query = {"instType": "SWAP", "type": _FUNDING_BILL, "begin": since_ms - 1}
        return [
            (row["instId"], Payment(row["billId"], int(row["ts"]), number(row["balChg"])))
            for row in await _list(get, query, "billId")
        ]

    async def _find(self, market: Market, **key: str) -> list[Execution]:
        request = self.exchange.privateGetTradeOrder({"instId": market["id"], **key})
        if (reply := await self.unless_gone(request)) is None:
            return []
        row = _data(reply)[0]
        done = row["state"] in ("filled", "canceled", "mmp_canceled")
        return [Execution(row["ordId"], done, number(row["accFillSz"] or 0), int(row["uTime"]))]


def _kind(market: Market) -> dict[str, Json]:
    return {"instType": "SPOT" if market["spot"] else "SWAP"}


def _data(reply: Json) -> list[Json]:
    return rows(reply["data"])


async def _list(get: Any, query: dict[str, Json], cursor: str) -> list[Json]:
    found: list[Json] = []
    for _ in each_page():
        found += (part := _data(await get(query | ({"after": found[-1][cursor]} if found else {}))))
        if len(part) < _PAGE:
            break
    return found


def _trade(row: Json) -> Trade:
    size, price, fee = number(row["fillSz"]), number(row["fillPx"]), -number(row["fee"])
    return Trade(row["tradeId"], int(row["ts"]), size, price, fee, row["feeCcy"])


def _order(row: Json) -> Order:
    price = positive(row["px"])
    terms = signed(row["side"], row["sz"]), price or ZERO, price, row["reduceOnly"] == "true"
    return Order(row["clOrdId"], row["instId"], int(row["cTime"]), *terms)


def _stop(row: Json) -> Order:
    trigger = number(row["slTriggerPx"] or row["tpTriggerPx"])
    terms = signed(row["side"], row["sz"]), trigger, None, row["reduceOnly"] == "true", trigger
    return Order(row["algoClOrdId"], row["instId"], int(row["cTime"]), *terms)
