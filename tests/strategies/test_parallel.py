import multiprocessing
import os
import socket
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from strategies.errors import StrategyError
from strategies.parallel import fan_out


def process_id(_):
    return os.getpid()


def own_and_nested_ids(_):
    return os.getpid(), set(fan_out(process_id, range(3), workers=2))


@pytest.mark.parametrize("workers", [1, 2, None])
def test_every_job_is_run_once(workers):
    assert sorted(fan_out(abs, range(-5, 0), workers=workers)) == [1, 2, 3, 4, 5]
    assert list(fan_out(abs, [], workers=workers)) == []


@pytest.mark.parametrize("workers", [1, 2])
def test_a_job_that_fans_out_stays_in_its_process(workers):
    for own, nested in fan_out(own_and_nested_ids, range(2), workers=workers):
        assert nested == {own}
        assert (own == os.getpid()) == (workers == 1)


def test_workers_leave_ctrl_c_to_their_parent_from_their_first_moment():
    """Only a signal that is blocked at birth spares a worker that is still importing."""
    script = """
import signal
from strategies.parallel import fan_out
blocked = lambda _: signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, [])
signal.pthread_sigmask(signal.SIG_SETMASK, [])
print(*fan_out(blocked, [1, 2], workers=2), blocked(0))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True True False\n"


def test_a_spawned_process_can_fan_out_and_then_exit():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        own, nested = pool.submit(own_and_nested_ids, None).result()
    assert nested
    assert own not in nested


def test_a_jobs_error_reaches_the_caller():
    with pytest.raises(ValueError, match="one"):
        list(fan_out(int, ["1", "one"], workers=2))


def test_no_workers_is_refused():
    with pytest.raises(StrategyError, match="at least 1"):
        fan_out(abs, [1], workers=0)


def test_workers_end_when_their_parent_is_killed():
    script = """
import os, time
from strategies.parallel import fan_out
list(fan_out(lambda _: (os.write(1, b"working\\n"), time.sleep(600)), [1, 2], workers=2))
"""
    parent = subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    assert parent.stdout.readline() == parent.stdout.readline() == b"working\n"
    parent.kill()
    parent.communicate(timeout=60)  # The pipe closes only once the workers, too, are gone.


def test_a_cluster_that_is_not_there_is_refused():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(StrategyError, match="No Ray cluster answers"):
            list(fan_out(abs, [1], ray_address=f"127.0.0.1:{closed.getsockname()[1]}"))
