import numpy as np
import pytest

from service.research.experiments.comparing import ask
from service.research.experiments.outcomes import Outcome, Variant

DAYS = 750


def variant(*daily_means, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.01, (len(daily_means), DAYS))
    shared = {"capital": 1.0, "days": range(DAYS), "positions": np.ones(DAYS), "trading": {}}
    runs = [
        shared | {"fixed_capital": True, "returns": row - row.mean() + mean, "market_returns": row}
        for row, mean in zip(noise, daily_means, strict=True)
    ]
    return Variant("", [Outcome.of(run) for run in runs])


@pytest.mark.parametrize(
    ("daily_means", "answer"),
    [
        ((0.002,) * 5, "yes"),
        ((-0.002,) * 5, "no"),
        ((0.0001,) * 5, "undecided"),
        ((0, 0, 0, 0, 0.01), "undecided"),  # the same mean as the first, from one lucky seed
    ],
)
def test_a_claim_needs_both_the_days_and_the_seeds(daily_means, answer):
    assert ask("", variant(*daily_means), variant(0, 0, 0, seed=1)).answer == answer


def test_the_middle_of_an_even_number_of_seeds_is_the_worse():
    middle = variant(0.003, 0.001, 0.002, 0).middle

    assert middle.figures["total_return"] == pytest.approx(0.001 * DAYS)
