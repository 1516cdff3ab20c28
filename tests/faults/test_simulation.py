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


def test_a_slow_look_up_does_not_make_a_lagging_position_seem_to_have_lasted():
    assert run_schedule(3887)[0] is None


def test_a_seed_always_gives_the_same_schedule():
    assert run_schedule(3) == run_schedule(3) != run_schedule(4)


@pytest.mark.parametrize("guard", GUARDS)
def test_each_guard_is_still_where_it_would_be_taken_out(guard):
    for name, source in sources_without(guard).items():
        compile(source, name, "exec")


def test_the_simulation_fails_without_a_guard():
    assert "order before its intent" in first_failure_without("the intent is on disk first", 20)
