"""What Binance's USD-M futures add to its dialect: stops, positions, margin and funding."""

from decimal import Decimal

from tests.venues.binance import SHARED_CODES, Binance
from tests.venues.engine import RejectedError
from tests.venues.front import route, text


class BinanceFutures(Binance):
    kind, prefix = "perpetual", "/fapi/v1/"
    socket_paths = ("/market/ws/{stream}",)
    keeps_unfilled_ms = 259_200_000
    codes = SHARED_CODES | {"size": -4005, "tick": -4014, "notional": -4164, "closed": -4140}
    codes |= {"funds": -2019, "duplicate": -4116, "reduce_only": -2022, "would_trigger": -2021}
    codes |= {"band": -4024, "value": -2027}
    stop_is_order, longest_span_ms = False, 604_800_000
    denies_stops_by = ()  # "clientAlgoId" or "algoId": asked so, it has no stop, whatever it lists

    def __init__(self, engine):
        super().__init__(engine)
        heavy = ("account", "balance", "positionRisk", "symbolConfig", "userTrades")
        self.weights = dict.fromkeys(heavy, (5, 5)) | {"income": (30, 30), "dual": (30, 30)}
        self.weights |= {"bookTicker": (2, 5), "premiumIndex": (1, 10)}
        self.weights |= {"openOrders": (1, 40), "openAlgoOrders": (1, 40)}

    def charges(self, call):
        role, rows = call.route.role, int(call.params.get("limit", 500))
        if role == "order":
            return [("orders", 300, 10, 1), ("orders", 1200, 60, 1)]
        if role == "funding_rates":
            return [(role, 500, 300, 1)]
        weight = (1 if rows < 100 else 2 if rows < 500 else 5) if role == "candles" else None
        return [("weight", 2400, 60, weight or self.weight(call))]

    @route("GET", "exchangeInfo", "markets", signed=False)
    def exchange_info(self, params):
        return {
            "symbols": [
                self.market_row(x, {"filterType": "MIN_NOTIONAL", "notional": text(x.min_notional)})
                | {"contractType": "PERPETUAL", "marginAsset": x.quote}
                for x in self.listed(self.markets(self.kind))
            ]
        }

    def band_filter(self, band):
        bounds = {"multiplierUp": text(1 + band), "multiplierDown": text(1 - band)}
        return {"filterType": "PERCENT_PRICE", **bounds}

    @route("GET", "premiumIndex", "prices", signed=False)
    def premium_index(self, params):
        def row(market):
            mark, time_ms = self.engine.marks[market.symbol], self.engine.now_ms - self.price_age_ms
            return {"symbol": self.name(market), "markPrice": text(mark), "time": time_ms}

        return self.one_or_all(params, row)

    @route("GET", "fundingRate", "funding_rates", signed=False)
    def funding_rates(self, params):
        market, late_ms = self.only(params), 3  # Binance stamps a settlement just after its hour
        span = int(params["startTime"]) - late_ms, int(params["endTime"]) - late_ms
        rate = {"symbol": params["symbol"], "fundingRate": text(market.funding_rate)}
        times = self.funding_times(market, *span)[: int(params["limit"])]
        return [rate | {"fundingTime": time_ms + late_ms} for time_ms in times]

    @route("POST", "algoOrder", "order")
    def place_stop(self, params):
        kind = params["algoType"], params["type"], params.get("workingType")
        if kind != ("CONDITIONAL", "STOP_MARKET", "MARK_PRICE"):
            raise RejectedError("params")
        price = Decimal(params["triggerPrice"])
        return self.stop_row(self.accept(params, params["clientAlgoId"], stop_price=price))

    @route("GET", "algoOrder", "lookup")
    def stop(self, params):
        return self.stop_row(self.find_stop(params))

    @route("DELETE", "algoOrder", "cancel")
    def cancel_stop(self, params):
        self.engine.cancel(stop := self.find_stop(params))
        return {"algoId": stop.id, "clientAlgoId": stop.client_id, "code": "200", "msg": "success"}

    @route("DELETE", "algoOpenOrders", "cancel")
    def cancel_all_stops(self, params):
        for stop in self.working([self.only(params)], stop=True):
            self.engine.cancel(stop)
        return {"code": 200, "msg": "The operation of cancel all open order is done."}

    @route("GET", "allAlgoOrders", "lookup")
    def past_stops(self, params):
        last_ms = int(params.get("endTime", self.engine.now_ms))
        first_ms, symbol = last_ms - self.longest_span_ms, self.only(params).symbol
        stops = [x for x in self.engine.orders.values() if x.symbol == symbol and x.stop_price]
        stops = [x for x in stops if first_ms <= x.time_ms <= last_ms and self.shows(x)]
        return [*map(self.stop_row, stops[-int(params["limit"]) :])]

    @route("GET", "openAlgoOrders", "open_orders")
    def open_stops(self, params):
        markets = self.chosen(self.kind, params.get("symbol"))
        return [self.stop_row(stop) for stop in self.working(markets, stop=True)]

    @route("GET", "positionSide/dual", "settings")
    def position_mode(self, params):
        return {"dualSidePosition": self.hedged}

    @route("GET", "symbolConfig", "settings")
    def symbol_config(self, params):
        return [
            {
                "symbol": self.name(market),
                "marginType": "ISOLATED" if market.isolated else "CROSSED",
                "leverage": int(market.leverage),
            }
            for market in self.markets(self.kind)
        ]

    @route("GET", "/fapi/v3/balance", "settings")
    def balance(self, params):
        return [row | {"accountAlias": f"Sg{self.uid}"} for row in self.account(params)["assets"]]

    @route("GET", "/fapi/v3/account", "balance")
    def account(self, params):
        ledger = self.engine.ledger
        return {
            "assets": [
                {
                    "asset": name,
                    "walletBalance": text(amount),
                    "marginBalance": text(ledger.margin_balance(name)),
                    "availableBalance": text(ledger.free(name)),
                    "updateTime": self.engine.now_ms,
                }
                for name, amount in list(ledger.balances.items())
            ]
        }

    @route("GET", "/fapi/v3/positionRisk", "position")
    def positions(self, params):
        ledger = self.engine.ledger
        return [
            {
                "symbol": self.name(market),
                "positionSide": "LONG" if self.hedged else "BOTH",
                "positionAmt": text(self.shown_position(market)),
                "notional": text(ledger.value(market.symbol)),
                "entryPrice": text(ledger.entry_price(market.symbol)),
                "unRealizedProfit": text(ledger.unrealised(market.symbol)),
            }
            for market in self.markets(self.kind)
            if self.shown_position(market)
        ]

    @route("GET", "income", "payments")
    def income(self, params):
        rows = [
            {
                "symbol": self.name(self.market_of(funding)),
                "incomeType": "FUNDING_FEE",
                "income": text(funding.amount),
                "asset": self.market_of(funding).quote,
                "time": funding.time_ms,
                "tranId": funding.id,
            }
            for funding in self.engine.fundings
            if int(params["startTime"]) <= funding.time_ms <= int(params["endTime"])
        ]
        if params["incomeType"] != "FUNDING_FEE":
            rows = [
                {"symbol": "", "incomeType": params["incomeType"], "income": text(x.amount)}
                | {"asset": x.currency, "time": x.time_ms, "tranId": x.id}
                for x in self.transfers(params["startTime"], params["endTime"])
                if (x.via == "sub-account") == (params["incomeType"] == "INTERNAL_TRANSFER")
            ]
        limit, page = int(params.get("limit", 100)), int(params.get("page", 1))
        return rows[(page - 1) * limit : page * limit]

    def find_stop(self, params):
        if any(key in params for key in self.denies_stops_by):
            raise RejectedError("unknown_order")
        return self.find(params.get("clientAlgoId"), params.get("algoId"), stop=True)

    def order_row(self, order):
        return super().order_row(order) | {"positionSide": "BOTH", "reduceOnly": order.reduce_only}

    def stop_row(self, stop):
        status = {"open": "NEW", "cancelled": "CANCELED"}.get(stop.status, "FINISHED")
        if stop.spawned and stop.spawned.status == "open":
            status = "TRIGGERING"
        return {
            "algoId": stop.id,
            "clientAlgoId": stop.client_id or f"web_{stop.id}",
            "algoType": "CONDITIONAL",
            "orderType": "STOP_MARKET",
            "symbol": self.name(self.market_of(stop)),
            "side": "BUY" if stop.quantity > 0 else "SELL",
            "positionSide": "BOTH",
            "quantity": text(abs(stop.quantity)),
            "algoStatus": status,
            "actualOrderId": str(stop.spawned.id) if status == "FINISHED" else "",
            "triggerPrice": text(stop.stop_price),
            "price": "0.00",
            "reduceOnly": stop.reduce_only,
            "createTime": stop.time_ms,
        }
