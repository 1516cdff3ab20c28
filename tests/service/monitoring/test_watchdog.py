"""Each in a process of its own, since the watchdog ends it."""

import os
import signal
import subprocess
import sys
import time

import pytest

from service.config.schema import Settings
from service.monitoring.watchdog import patience_s
from tests.servers import running
from tests.waiting import PATIENCE_S

PROGRAM = """
import asyncio, re, sys, time
from service.config.schema import LogSettings, MetricsSettings, MqttSettings, NotifySettings
from service.monitoring.logs import configure_logging
from service.monitoring.monitor import Monitor

async def main():
    configure_logging(LogSettings())
    settings = MetricsSettings(enabled=False), MqttSettings(), NotifySettings()
    async with Monitor(None, None, *settings, exit_after_s={limit_s}) as monitor:
        print("watching", flush=True)
        {body}

asyncio.run(main())
"""


def watched(body, limit_s=0.5):
    variables = {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    program = PROGRAM.format(body=body, limit_s=limit_s)
    return running(sys.executable, "-c", program, text=True, env=variables, **pipes)


@pytest.mark.parametrize(
    ("body", "code"),
    [("time.sleep(3600)", 1), ("re.match('(a+)+b', 'a' * 99)", -signal.SIGVTALRM)],
    ids=["waiting", "spinning with the GIL"],
)
def test_a_blocked_event_loop_ends_the_process_and_the_log_says_where(body, code):
    with watched(body) as process:
        _, log = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == code
    assert "in main" in log


def test_a_log_that_nobody_reads_does_not_keep_it_alive():
    with watched("while True: __import__('logging').error('a' * 1000)") as process:
        assert process.wait(PATIENCE_S) == 1


def test_time_spent_paused_does_not_count():
    # The loop stays blocked for some ticks after the pause, as one with dead connections would.
    with watched("sys.stdin.readline(); time.sleep(0.6)", limit_s=4) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        time.sleep(4.5)
        process.send_signal(signal.SIGCONT)
        process.communicate("\n", timeout=PATIENCE_S)
    assert process.returncode == 0


def test_it_spares_a_replay_and_a_book_that_only_rests_between_marks():
    book = {"strategy": "rrl", "instrument": "X", "interval": "1h", "file": "prices.csv"}
    tables = {"books": [book], "venue": {"name": "okx"}, "metrics": {"stall_s": 1}}

    assert patience_s(Settings(mode="replay", **tables)) is None
    assert patience_s(Settings(execution={"mark_interval_s": 60}, **tables)) > 60
