"""Runs a policy over a series, without an account."""

import math

import numpy as np

from strategies.policy import Floats, Policy, Prices

_BATCH_ROWS = 16_384


def targets(policy: Policy, prices: Prices) -> Floats:
    """One target for each full window. After a NaN the policy goes on from its last good target."""
    history, previous_target = policy.lookback_bars - 1, 0.0
    result = np.empty(max(len(prices) - history, 0))
    for start in range(0, len(result), _BATCH_ROWS):
        signals = policy.signals(prices[start : start + _BATCH_ROWS + history])
        for row, signal in enumerate(signals.tolist(), start):
            result[row] = target = policy.target(signal, previous_target)
            if not math.isnan(target):
                previous_target = target
    return result
