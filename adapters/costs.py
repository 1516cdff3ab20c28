"""What trading costs: written once, for the paper broker and for training alike."""

from bisect import bisect_right
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import numpy as np
from numpy.typing import NDArray

BASIS_POINT = Decimal("0.0001")


@dataclass(frozen=True)
class Costs:
    """The costs of one side of a trade. Rates are fractions of the value traded."""

    fee_rate: Decimal = Decimal(0)
    fee_per_contract: Decimal = Decimal(0)
    same_day_close_rate: Decimal | None = None  # replaces `fee_rate` for what was opened that day
    slippage_points: Decimal = Decimal(0)
    impact_points_per_contract: Decimal = Decimal(0)  # slippage that grows with the order

    def slippage(self, size: Decimal) -> Decimal:
        """Return how far the price moves against an order for `size` contracts."""
        return self.slippage_points + self.impact_points_per_contract * size

    def fee(self, size: Decimal, contract_value: Decimal, same_day_size: Decimal) -> Decimal:
        """Return the fee for `size` contracts, of which `same_day_size` close that day's opens."""
        fee = size * (self.fee_rate * contract_value + self.fee_per_contract)
        if same_day_size and self.same_day_close_rate is not None:
            fee += same_day_size * contract_value * (self.same_day_close_rate - self.fee_rate)
        return fee

    def describe(self, currency: str) -> str:
        parts = [
            (self.fee_rate / BASIS_POINT, "{} bp"),
            (self.fee_per_contract, f"{currency} {{}} a contract"),
            (self.slippage_points, "{} points of slippage"),
            (self.impact_points_per_contract, "{} points more for each contract"),
        ]
        text = " + ".join(form.format(_plain(value)) for value, form in parts if value)
        text = f"{text or 'nothing'} per side"
        if self.same_day_close_rate is not None:
            text += f" ({_plain(self.same_day_close_rate / BASIS_POINT)} bp to close the same day)"
        return text


@dataclass(frozen=True)
class CostSchedule:
    """Costs by the trading day from which they apply. The first entry also covers earlier days."""

    first_days: tuple[int, ...] = (0,)
    entries: tuple[Costs, ...] = (Costs(fee_rate=5 * BASIS_POINT),)

    @classmethod
    def flat(cls, cost_bps: Decimal) -> Self:
        """Replace fees and slippage together by one rate."""
        return cls(entries=(Costs(fee_rate=cost_bps * BASIS_POINT),))

    def on(self, trading_day: int) -> Costs:
        return self.entries[bisect_right(self.first_days, trading_day, lo=1) - 1]

    def rates(
        self,
        trading_days: NDArray[np.int64],
        prices: NDArray[np.float64],
        multiplier: Decimal,
        *,
        intraday: bool,
    ) -> NDArray[np.float64]:
        """Return each bar's cost per side for one contract, as a fraction of its value.

        An intraday trader opens with one side and closes, that same day, with the other.
        """
        one, same_day_size = Decimal(1), Decimal("0.5") if intraday else Decimal(0)
        terms = []
        for costs in self.entries:
            fixed = costs.fee(one, Decimal(0), same_day_size)
            rate = costs.fee(one, one, same_day_size) - fixed
            terms.append((float(rate), float(fixed / multiplier + costs.slippage(one))))
        rows = np.array(terms)[np.searchsorted(self.first_days[1:], trading_days, side="right")]
        rates: NDArray[np.float64] = rows[:, 0] + rows[:, 1] / prices
        return rates


def _plain(number: Decimal) -> str:
    return f"{number.normalize():f}"
