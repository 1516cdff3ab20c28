"""Runs a policy over a series, without an account."""

from strategies import signals
from strategies.policy import Floats, Policy, Prices


def targets(policy: Policy, prices: Prices) -> Floats:
    """One target for each full window, from a flat start."""
    return signals.targets(policy, signals.checked_signals(policy, prices))
