"""The recurrence F_t = tanh(w . x_t + b + u F_(t-1)) and the exact gradient through it.

`inputs` has one row x_t per decision, and may hold anything that was known at the time.
`weights` is w, then the bias b, then the feedback u.
"""

import math

import numpy as np

from strategies.compiled import compiled
from strategies.objectives import Payoffs, Ratio, ratio_and_slopes
from strategies.policy import Floats


def positions(weights: Floats, inputs: Floats) -> Floats:
    """F_t for each row of inputs, from a flat start."""
    held: Floats = _recur(inputs @ weights[:-2], weights[-2], weights[-1])
    return held


def ratio_and_gradient(
    weights: Floats, inputs: Floats, payoffs: Payoffs, ratio: Ratio
) -> tuple[float, Floats]:
    """The ratio of net returns from a flat start, and its derivative by each weight."""
    held = positions(weights, inputs)
    value, slopes = ratio_and_slopes(payoffs.net(held), ratio)
    return value, gradient_of(weights, inputs, payoffs, held, slopes)


def gradient_of(
    weights: Floats, inputs: Floats, payoffs: Payoffs, held: Floats, slopes: Floats
) -> Floats:
    """Turn a derivative by each net return of `held` into one by each weight, using up `slopes`."""
    gradient = np.empty(len(weights))
    floor = 0.0 if payoffs.long_only else -1.0
    gradient[-2:] = _recur_backwards(
        slopes, held, payoffs.returns_to(held), payoffs.cost_rate, weights[-1], floor
    )
    gradient[:-2] = slopes @ inputs
    return gradient


@compiled
def _recur(drives: Floats, bias: float, feedback: float) -> Floats:
    """Turn each w . x_t into F_t.

    A step waits on the one before, so the processor has time for a second chain beside it: the late
    half, from a guessed start. The true chain then replaces that until the two agree to the last
    bit, which is soon, since the recurrence forgets its start.
    """
    held, half = np.full(len(drives), np.nan), len(drives) // 2
    position = guess = 0.0
    for t in range(half):
        held[t] = position = _step(drives[t] + bias, feedback, position)
        held[t - half] = guess = _step(drives[t - half] + bias, feedback, guess)
    for t in range(half, len(drives)):
        position = _step(drives[t] + bias, feedback, position)
        if position == held[t]:
            break
        held[t] = position
    return held


@compiled
def _step(drive: float, feedback: float, position: float) -> float:
    """tanh(drive + feedback * position) by way of exp, which is about twice as quick."""
    return 1 - 2 / (math.exp(2 * drive + 2 * feedback * position) + 1)


@compiled
def _recur_backwards(
    slopes: Floats, held: Floats, returns: Floats, cost_rate: Floats, feedback: float, floor: float
) -> tuple[float, float]:
    """Turn slopes by each net return into slopes by each tanh's argument, in place.

    One pass from the end costs the same for any number of weights. Returns the slopes by b and u.
    The position is F_t or `floor`, whichever is higher.
    """
    by_bias = by_feedback = from_later = slope = 0.0
    for t in range(len(held) - 1, -1, -1):
        before = held[t - 1] if t else 0.0
        trade = max(held[t], floor) - max(before, floor)
        by_trade = slopes[t] * cost_rate[t] * ((trade > 0) - (trade < 0))
        if held[t] < floor:  # It holds nothing, and matters only to the next F.
            slope = slope * feedback * (1 - held[t] * held[t])
        else:
            slope = (slopes[t] * returns[t] - by_trade + from_later) * (1 - held[t] * held[t])
        from_later = by_trade + slope * feedback
        by_bias += slope
        by_feedback += slope * before
        slopes[t] = slope
    return by_bias, by_feedback
