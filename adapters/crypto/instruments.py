"""From one of ccxt's markets to an instrument, or to the reason why it cannot be traded."""

import difflib
from decimal import Decimal
from typing import Any

import ccxt

from adapters.crypto.dialects.public import Json, Market, PublicDialect, number, positive
from adapters.errors import InputError
from adapters.market import ZERO, Costs, CostSchedule, Instrument

_FINEST_STEP = Decimal("1e-8")


def find_market(exchange: Any, name: str) -> Market:
    market: Market | None = exchange.markets.get(name)
    if market is None:
        raise InputError(f"{exchange.id} lists no {name!r}. {_hint(exchange, name)}")
    if not market["spot"] and not (market["linear"] and market["settle"] == market["quote"]):
        raise InputError(
            f"{name} is not settled in its quote currency, so its profit is not linear in its "
            "price. Choose a linear perpetual, such as BTC/USDT:USDT."
        )
    if not (market["spot"] or market["swap"]):
        raise InputError(f"{name} expires. Choose a spot market or a linear perpetual.")
    if market["active"] is False:
        raise InputError(f"{exchange.id} has halted or delisted {name}. Choose another market.")
    return market


def describe(dialect: PublicDialect, market: Market) -> Instrument:
    exchange = dialect.exchange
    limits, tick = market["limits"], _step(exchange, market["precision"]["price"])
    caps = [limits["amount"]["max"]]
    if market["swap"]:
        caps += dialect.stop_caps(market)
    costs = CostSchedule()  # for an exchange that publishes no fee
    if market["taker"] is not None:
        costs = CostSchedule(entries=(Costs(number(market["taker"]), slippage_points=tick / 2),))
    return Instrument(
        name=market["symbol"],
        currency=market["quote"],
        multiplier=_plain(market["contractSize"] or 1),
        tick=tick,
        lot_step=_step(exchange, market["precision"]["amount"]),
        min_quantity=positive(limits["amount"]["min"]) or ZERO,
        max_quantity=min(filter(None, map(positive, caps)), default=None),
        min_notional=positive(limits["cost"]["min"]) or ZERO,
        spot_asset=market["base"] if market["spot"] else None,
        costs=costs,
    )


def _step(exchange: Any, precision: Json) -> Decimal:
    if precision is None or exchange.precisionMode == ccxt.SIGNIFICANT_DIGITS:
        return _FINEST_STEP
    if exchange.precisionMode == ccxt.DECIMAL_PLACES:
        return Decimal(10) ** -int(precision)
    return _plain(precision)


def _plain(value: Json) -> Decimal:
    return Decimal(f"{number(value).normalize():f}")


def _hint(exchange: Any, name: str) -> str:
    if exchange.id == "binance" and ":" in name:
        return 'Binance keeps perpetuals in their own account: set exchange = "binanceusdm".'
    if name.partition(":")[2].startswith(name.partition("/")[0] or "/"):
        return "It names an inverse contract. Choose a linear one, such as BTC/USDT:USDT."
    if close := difflib.get_close_matches(name.upper(), exchange.markets, 2):
        return f"Did you mean {' or '.join(close)}?"
    return "Write spot like BTC/USDT and a perpetual like BTC/USDT:USDT."
