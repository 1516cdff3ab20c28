"""From a target to whole lots, and what trading them costs. Lots are signed."""

import numpy as np

from service.portfolio.account import MarketRules, Position

FEW_LOTS = 10  # fewer steps than this between flat and fully long cannot follow a smooth target
_TARGET_STEPS = 1e9  # a target's last digits are noise, and differ between batch sizes


def whole(steps: float) -> float:
    """Round down, but not what falls short of a whole number only by a float's error."""
    return float(np.floor(steps + min(1e-9 + 1e-14 * abs(steps), 0.01)))


def to_tick(price: float, tick: float, up: bool) -> float:
    return -whole(-price / tick) * tick if up else whole(price / tick) * tick


def lot_value(rules: MarketRules, position: Position) -> float:
    """Return what one lot is worth at the mark, in the account's currency."""
    return rules.lot_size * position.price * position.fx_rate


def full_lots(rules: MarketRules, position: Position, equity: float) -> float:
    """Return the position for a target of 1, before any rounding or cap."""
    return rules.full_exposure * equity / lot_value(rules, position)


def steady_target(position: Position) -> float:
    return float(np.rint(position.target * _TARGET_STEPS)) / _TARGET_STEPS


def ideal_lots(rules: MarketRules, position: Position, equity: float) -> float:
    return full_lots(rules, position, equity) * steady_target(position)


def slippage_points(rules: MarketRules, size: float) -> float:
    return rules.slippage_points + rules.impact_points_per_lot * size


def fee(rules: MarketRules, size: float, price: float, same_day_size: float) -> float:
    """Return the fee for `size` lots, of which `same_day_size` close what that day opened."""
    value = rules.lot_size * price
    surcharge = same_day_size * value * (rules.same_day_close_rate - rules.fee_rate)
    return size * (rules.fee_rate * value + rules.fee_per_lot) + surcharge


def order_lots(rules: MarketRules, held: float, wanted: float, bid: float) -> float:
    """Return the next order towards `wanted`, or 0 if the venue would take none so small.

    A reversal closes first, so that the closing order can be reduce-only.
    """
    if held * wanted < 0:
        closing = _one_way_lots(rules, held, 0.0, bid)
        if closing:
            return closing
    return _one_way_lots(rules, held, wanted, bid)


def is_dust(rules: MarketRules, held: float, bid: float) -> bool:
    return _one_way_lots(rules, held, 0.0, bid) == 0


def _one_way_lots(rules: MarketRules, held: float, wanted: float, bid: float) -> float:
    size = whole(min(abs(wanted - held), rules.max_lots))
    # Derivatives venues let a position close whatever it is worth; spot leaves dust.
    if rules.min_notional and (wanted != 0 or rules.is_spot):
        # A venue values an order at its limit, which a sale's collar lowers.
        price = bid * (1 - rules.collar) if wanted < held else bid
        if size * rules.lot_size * price < rules.min_notional:
            return 0.0
    if size < rules.min_lots:
        return 0.0
    return size if wanted > held else -size
