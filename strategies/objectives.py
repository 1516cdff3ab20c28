"""What the learners maximise. Ratios are per bar, not annualised."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from strategies.policy import Floats

Ratio = Literal["sortino", "sharpe"]

# Keeps a ratio finite when returns do not vary, or never lose.
_MIN_VARIANCE = 1e-24


def net_returns(
    targets: Floats, returns: Floats, cost_rate: Floats | float, previous_target: float = 0.0
) -> Floats:
    """What each target earns on fixed capital, less the cost of moving to it.

    `returns[t]` is the market's return while `targets[t]` is held, so it lies after decision t.
    """
    before = np.concatenate(([previous_target], targets[:-1]))
    return targets * returns - cost_rate * np.abs(targets - before)


def turnover(targets: Floats) -> float:
    """The mean absolute change of target from one bar to the next."""
    return float(np.abs(np.diff(targets)).mean())


def t_statistic(net: Floats) -> float:
    """How many standard errors the mean lies above zero."""
    return sharpe(net) * math.sqrt(len(net))


def sharpe(net: Floats) -> float:
    """The mean over the standard deviation."""
    return ratio_and_slopes(net, "sharpe")[0]


def sortino(net: Floats) -> float:
    """The mean over the root mean square of the losses, taken over all bars."""
    return ratio_and_slopes(net, "sortino")[0]


def ratio_and_slopes(net: Floats, ratio: Ratio) -> tuple[float, Floats]:
    """A ratio, and its derivative by each net return.

    Both ratios are mean / rms(risk), and they differ only in what counts as risk.
    """
    count = len(net)
    mean = float(net.sum()) / count
    risk = np.minimum(net, 0.0) if ratio == "sortino" else net - mean
    variance = float(risk @ risk) / count + _MIN_VARIANCE
    deviation = variance**0.5
    return mean / deviation, (1 - risk * (mean / variance)) / (count * deviation)


@dataclass
class DifferentialSharpe:
    """Moody and Saffell's reward: what one more return adds to a moving Sharpe ratio."""

    mean: float
    mean_square: float
    adaptation_rate: float

    def reward(self, net: float) -> float:
        """Score a net return against the moments so far, then take it into them."""
        mean_change, square_change = net - self.mean, net * net - self.mean_square
        variance = max(self.mean_square - self.mean**2, _MIN_VARIANCE)
        gain = self.mean_square * mean_change - 0.5 * self.mean * square_change
        self.mean += self.adaptation_rate * mean_change
        self.mean_square += self.adaptation_rate * square_change
        return float(gain / variance**1.5)
