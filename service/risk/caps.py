"""How large a position may be: the cap on exposure, and on spot the cash. Part of the core."""

from service.portfolio.account import MarketRules, Position
from service.portfolio.allocation import TRIM_PAST_CAP
from service.portfolio.sizing import fee, lot_value, slippage_points, whole


def has_drifted(rules: MarketRules, position: Position, lots: float, equity: float) -> bool:
    """Say whether that many lots are so far past the cap that they are trimmed."""
    return abs(lots) * lot_value(rules, position) > TRIM_PAST_CAP * rules.max_exposure * equity


def capped_lots(
    rules: MarketRules, position: Position, wanted: float, equity: float, touch: float
) -> float:
    """Keep `wanted` within the cap, even after its costs and a fill at the collar."""
    worst_price = touch * (1 + rules.collar if wanted > 0 else 1 - rules.collar)
    slip = abs(worst_price - position.price) + slippage_points(rules, abs(wanted))
    lot_cost = (fee(rules, 1.0, position.price, 0.0) + slip * rules.lot_size) * position.fx_rate
    cap = rules.max_exposure
    largest = cap * max(equity, 0.0) / (lot_value(rules, position) + cap * lot_cost)
    if abs(wanted) <= largest:
        return wanted
    return whole(largest) if wanted > 0 else -whole(largest)


def affordable_lots(rules: MarketRules, free_cash: float, ask: float) -> float:
    """Return how much spot that cash buys. A purchase ties up its limit price, and the fee."""
    limit_price = ask * (1 + rules.collar)
    return max(free_cash, 0.0) / (rules.lot_size * limit_price + fee(rules, 1.0, limit_price, 0.0))
