"""Gradient ascent on a ratio of net returns."""

import numpy as np

from strategies.policy import Floats
from strategies.rrl.kernel import ratio_and_gradient
from strategies.rrl.settings import RrlSettings

_INITIAL_DEVIATION = 0.1


def fit(
    inputs: Floats, returns: Floats, cost_rate: Floats, settings: RrlSettings, seed: int
) -> Floats:
    """Weights for `kernel.positions`. `returns[t]` is earned by the decision on `inputs[t]`."""
    inputs = np.asfortranarray(inputs)
    weights = np.random.default_rng(seed).normal(0, _INITIAL_DEVIATION, inputs.shape[1] + 2)
    mean, mean_square = np.zeros((2, len(weights)))
    for step in range(1, settings.iterations + 1):
        _, gradient = ratio_and_gradient(weights, inputs, returns, cost_rate, settings.objective)
        gradient -= settings.weight_decay * weights
        mean += 0.1 * (gradient - mean)
        mean_square += 0.001 * (gradient**2 - mean_square)
        rate = settings.learning_rate * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        weights += rate * mean / (np.sqrt(mean_square) + 1e-12)
    return weights
