from collections import Counter

import pytest

from tests.faults.guards import GUARDS, first_failure_without, sources_without
from tests.faults.schedule import run_schedule

SCHEDULES_PER_TEST = 100


@pytest.mark.parametrize("first_seed", range(0, 400, SCHEDULES_PER_TEST))
def test_no_schedule_of_faults_breaks_a_rule(first_seed):
    seen = Counter()
    for seed in range(first_seed, first_seed + SCHEDULES_PER_TEST):
        fault, happened = run_schedule(seed)
        assert fault is None, f"python -m tests.faults 1 --first-seed {seed}"
        seen += happened
    assert {"fills", "roll", "crash-after", "late", "full disk", "operator switch"} <= set(seen)


def test_a_seed_always_gives_the_same_schedule():
    assert run_schedule(3) == run_schedule(3) != run_schedule(4)


@pytest.mark.parametrize("guard", GUARDS)
def test_each_guard_is_still_where_it_would_be_taken_out(guard):
    for name, source in sources_without(guard).items():
        compile(source, name, "exec")


@pytest.mark.parametrize(
    ("guard", "seed", "broken_rule"),
    [
        ("the intent is on disk first", 0, "order before its intent"),
        ("a stop that the venue may have cut is replaced", 878, "stop does not fit"),
        ("an order that waited is withdrawn", 1199, "new risk after a latch"),
    ],
)
def test_a_schedule_passes_with_a_guard_and_fails_without(guard, seed, broken_rule):
    assert run_schedule(seed)[0] is None
    assert broken_rule in first_failure_without(guard, [seed])
