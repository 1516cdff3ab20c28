"""The one definition of drawdown, shared by the kill switch, the metrics and the reports."""

from typing import TypeVar

from strategies.policy import Floats

Money = TypeVar("Money", float, Floats)


def drawdown(peak: Money, equity: Money) -> Money:
    """Return the fraction of the peak that has been lost. The opening equity is the first peak."""
    return (peak - equity) / peak
