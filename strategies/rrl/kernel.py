"""The recurrence F_t = tanh(w . x_t + b + u F_(t-1)) and the exact gradient through it.

`inputs` has one row x_t per decision, and may hold anything that was known at the time.
`weights` is w, then the bias b, then the feedback u.
"""

import math

import numpy as np

from strategies.compiled import compiled
from strategies.objectives import Ratio, net_returns, ratio_and_slopes
from strategies.policy import Floats


def positions(weights: Floats, inputs: Floats, previous_target: float = 0.0) -> Floats:
    held = inputs @ weights[:-2]
    _recur(held, weights[-2], weights[-1], float(previous_target))
    return held


def ratio_and_gradient(
    weights: Floats, inputs: Floats, returns: Floats, cost_rate: Floats, ratio: Ratio
) -> tuple[float, Floats]:
    """The ratio of net returns from a flat start, and its derivative by each weight."""
    held = positions(weights, inputs)
    value, slopes = ratio_and_slopes(net_returns(held, returns, cost_rate), ratio)
    gradient = np.empty(len(weights))
    gradient[-2:] = _recur_backwards(slopes, held, returns, cost_rate, weights[-1])
    gradient[:-2] = slopes @ inputs
    return value, gradient


@compiled
def _recur(drives: Floats, bias: float, feedback: float, position: float) -> None:
    """Turn each w . x_t into F_t, in place."""
    for t in range(len(drives)):
        # tanh by way of exp, which is about twice as quick; each step waits on the one before.
        position = 1 - 2 / (math.exp(2 * (drives[t] + bias) + 2 * feedback * position) + 1)
        drives[t] = position


@compiled
def _recur_backwards(
    slopes: Floats, held: Floats, returns: Floats, cost_rate: Floats, feedback: float
) -> tuple[float, float]:
    """Turn slopes by each net return into slopes by each tanh's argument, in place.

    One pass from the end costs the same for any number of weights. Returns the slopes by b and u.
    """
    by_bias = by_feedback = from_later = 0.0
    for t in range(len(held) - 1, -1, -1):
        before = held[t - 1] if t else 0.0
        by_trade = slopes[t] * cost_rate[t] * ((held[t] > before) - (held[t] < before))
        slope = (slopes[t] * returns[t] - by_trade + from_later) * (1 - held[t] * held[t])
        from_later = by_trade + slope * feedback
        by_bias += slope
        by_feedback += slope * before
        slopes[t] = slope
    return by_bias, by_feedback
