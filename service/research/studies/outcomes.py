"""What a variant earned on fixed capital: for one seed, and as a spread over several."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from statistics import median
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from service.research.record import Track
from service.research.summary import trading_figures
from strategies.evaluation.performance import Curve, last_of_each
from strategies.policy import Floats, Integers

Figures = dict[str, Any]


def condense(track: Track) -> dict[str, Any]:
    """Reduce a replay on fixed capital to the little that `Outcome.of` needs."""
    track = replace(track, curve=replace(track.curve, fixed_capital=True))
    curve, trading = track.curve, trading_figures(track)
    kept = ("costs", "break_even_bps", "paid_bps", "turnover", "mean_exposure")
    return {
        "capital": curve.capital,
        "days": curve.days.tolist(),
        "returns": curve.daily_returns.tolist(),
        "market_returns": track.buy_and_hold.daily_returns.tolist(),
        "positions": track.exposure()[last_of_each(curve.trading_day)][-len(curve.days) :].tolist(),
        "trading": {key: trading[key] for key in kept}
        | {
            "trades_a_day": track.orders / len(curve.days),
            "contracts_a_trade": float(track.fills["size"].sum()) / max(track.orders, 1),
        },
    }


@dataclass(frozen=True)
class Outcome:
    """One run. Each array has an entry for each trading day."""

    capital: float
    days: Integers
    returns: Floats
    market_returns: Floats
    positions: Floats  # at the day's end, as a fraction of the capital
    trading: Figures  # of the whole run as it was traded, so empty for any other view of it
    fixed_capital: bool = True

    @classmethod
    def of(cls, condensed: dict[str, Any]) -> Self:
        return cls(**{k: np.array(v) if isinstance(v, list) else v for k, v in condensed.items()})

    @cached_property
    def curve(self) -> Curve:
        return Curve.of_returns(self.capital, self.days, self.returns, self.fixed_capital)

    @cached_property
    def figures(self) -> Figures:
        profit = self.curve.profit
        money = {"profit": profit, "daily_profit": profit / len(self.days)}
        return asdict(self.curve.performance()) | money | self.trading

    def on(self, chosen: NDArray[np.bool_]) -> Self:
        columns = ("days", "returns", "market_returns", "positions")
        return replace(self, trading={}, **{name: getattr(self, name)[chosen] for name in columns})

    def levered_to(self, volatility: float) -> Self:
        """On fixed capital, profits and costs alike grow in step with the position."""
        own = self.figures["volatility"]
        leverage = volatility / own if own else 1.0
        returns, positions = leverage * self.returns, leverage * self.positions
        return replace(self, returns=returns, positions=positions, trading={"leverage": leverage})


@dataclass(frozen=True)
class Variant:
    """One way to trade, with an outcome for each seed."""

    label: str
    outcomes: Sequence[Outcome]

    @property
    def days(self) -> Integers:
        return self.outcomes[0].days

    @property
    def returns(self) -> Floats:
        return np.stack([outcome.returns for outcome in self.outcomes])

    @property
    def middle(self) -> Outcome:
        """The seed with the median Sharpe ratio, or the worse of the middle two."""
        ranked = sorted(self.outcomes, key=lambda outcome: outcome.figures["sharpe"])
        return ranked[(len(ranked) - 1) // 2]

    def spread(self, figure: str) -> Figures | None:
        """None if any seed lacks the figure, since the rest would be a flattering few."""
        seeds = [outcome.figures.get(figure) for outcome in self.outcomes]
        known = [value for value in seeds if value is not None]
        if len(known) < len(seeds):
            return None
        return {"median": median(known), "low": min(known), "high": max(known), "seeds": known}

    def named(self, label: str) -> "Variant":
        return Variant(label, self.outcomes)

    def on(self, chosen: NDArray[np.bool_]) -> "Variant":
        return Variant(self.label, [outcome.on(chosen) for outcome in self.outcomes])

    def levered_to(self, other: "Variant", label: str) -> "Variant":
        volatility = median(outcome.figures["volatility"] for outcome in other.outcomes)
        return Variant(label, [outcome.levered_to(volatility) for outcome in self.outcomes])

    def buy_and_hold(self, label: str = "Buy and hold") -> "Variant":
        """The same capital, put into the market on the first day and left there."""
        own = self.outcomes[0]
        held = replace(own, returns=own.market_returns, trading={}, fixed_capital=False)
        return Variant(label, [held])
