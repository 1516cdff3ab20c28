"""The one definition of drawdown, shared by the kill switch, the metrics and the reports."""

from decimal import Decimal
from typing import TypeVar

from strategies.policy import Floats

Money = TypeVar("Money", Decimal, float, Floats)


def drawdown(peak: Money, equity: Money) -> Money:
    """Return the fraction of the peak that has been lost. The opening equity is the first peak."""
    return (peak - equity) / peak


def equity_at_drawdown(peak: Decimal, fraction: Decimal) -> Decimal:
    """Invert `drawdown`: return the equity at which `fraction` of the peak is lost."""
    return peak - peak * fraction
