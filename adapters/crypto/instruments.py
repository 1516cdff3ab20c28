"""A market's specification as an instrument, and orders fitted to the market's filters."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

import ccxt

from adapters.crypto.dialects.public import Json, Market, PublicDialect, number, positive
from adapters.errors import OrderRefusedError
from adapters.market import ZERO, Costs, CostSchedule, Instrument, Order

_FINEST_STEP = Decimal("1e-8")
# A band or a cap on value is measured at the exchange's price, which is never quite ours.
_HEADROOM = Decimal("0.9")
# A filter may move a stop if it keeps this much of its distance, or only a crash would reach it.
_KEPT_DISTANCE, _CRASH = Decimal("0.9"), Decimal("0.4")
_ONE_DIGIT = Context(prec=1, rounding=ROUND_FLOOR)  # so that a cap does not follow every tick


def describe(dialect: PublicDialect, market: Market, price: Decimal | None) -> Instrument:
    """Given a `price`, the cap on an order's value counts towards the cap on its size."""
    exchange = dialect.exchange
    limits, tick = market["limits"], _step(exchange, market["precision"]["price"])
    lot_step = _step(exchange, market["precision"]["amount"])
    caps = [limits["amount"]["max"], *dialect.market_order_caps(market)]
    if price and (worth := _size_at_value_cap(dialect, market, price)):
        caps.append(_ONE_DIGIT.plus(worth))
    cap = _least(caps)
    costs = CostSchedule()  # for an exchange that publishes no fee
    if market["taker"] is not None:
        costs = CostSchedule(entries=(Costs(number(market["taker"]), slippage_points=tick / 2),))
    return Instrument(
        name=market["symbol"],
        currency=market["quote"],
        multiplier=_plain(market["contractSize"] or 1),
        tick=tick,
        lot_step=lot_step,
        min_quantity=positive(limits["amount"]["min"]) or ZERO,
        max_quantity=cap and _plain(max(lot_step, to_step(cap, lot_step))),
        min_notional=positive(limits["cost"]["min"]) or ZERO,
        spot_asset=market["base"] if market["spot"] else None,
        costs=costs,
        is_trading=market["active"] is not False,
        cannot_overshoot=True,
    )


def fit(dialect: PublicDialect, market: Market, order: Order, mark: Decimal | None) -> Order:
    """Move an order's prices inside the filters, and cut a trade to the caps.

    A trade that was cut shows in its report as a partial fill. A stop is never cut, and is refused
    rather than moved far.
    """
    lot_step, size = number(market["precision"]["amount"]), abs(order.quantity)
    if not size or size % lot_step:
        raise OrderRefusedError(f"{size:f} is not a whole number of lots of {lot_step:f}")
    side = 1 if order.quantity > 0 else -1
    band = dialect.price_band(market, side)
    if order.stop_price is not None:
        centre = mark if dialect.band_covers_stops else None
        price = _allowed(market, order.stop_price, side, centre, band)
        if mark and _fires_much_sooner(price, order.stop_price, mark, side, market):
            raise OrderRefusedError(
                f"the exchange takes no stop as far off as {order.stop_price:f}"
            )
        return order._replace(stop_price=price)
    limit = order.limit_price
    limit = limit and _allowed(market, limit, side, order.reference_price, band)
    caps = [] if limit else dialect.market_order_caps(market)
    if price := max(limit or ZERO, order.reference_price):
        caps.append(_size_at_value_cap(dialect, market, price))
    size = min(size, to_step(_least(caps) or size, lot_step))
    return order._replace(quantity=side * size, limit_price=limit)


def to_step(value: Decimal, step: Decimal, *, up: bool = False) -> Decimal:
    return (value / step).to_integral_value(ROUND_CEILING if up else ROUND_FLOOR) * step


def _allowed(
    market: Market, price: Decimal, side: int, centre: Decimal | None, band: Decimal | None
) -> Decimal:
    """Return the nearest price that the exchange takes. Rounding never makes it a worse one."""
    if centre and band:
        edge = centre * (1 + side * band * _HEADROOM)
        price = min(price, edge) if side > 0 else max(price, edge)
    limits, tick = market["limits"]["price"], number(market["precision"]["price"])
    price = max(price, positive(limits["min"]) or tick)
    price = min(price, positive(limits["max"]) or price)
    return to_step(price, tick, up=side < 0)


def _fires_much_sooner(
    price: Decimal, asked: Decimal, mark: Decimal, side: int, market: Market
) -> bool:
    """It would close the position, and halt the book, for a loss that is within its limits."""
    lead, left = side * (asked - price), side * (price - mark)
    is_moved = lead > number(market["precision"]["price"])
    return is_moved and left < min(_KEPT_DISTANCE * (left + lead), _CRASH * mark)


def _size_at_value_cap(dialect: PublicDialect, market: Market, price: Decimal) -> Decimal | None:
    cap = _least(dialect.value_caps(market))
    return cap and cap * _HEADROOM / (price * number(market["contractSize"] or 1))


def _least(caps: list[Json]) -> Decimal | None:
    return min(filter(None, map(positive, caps)), default=None)


def _step(exchange: Any, precision: Json) -> Decimal:
    if precision is None or exchange.precisionMode == ccxt.SIGNIFICANT_DIGITS:
        return _FINEST_STEP
    if exchange.precisionMode == ccxt.DECIMAL_PLACES:
        return Decimal(10) ** -int(precision)
    return _plain(precision)


def _plain(value: Json) -> Decimal:
    return Decimal(f"{number(value).normalize():f}")
