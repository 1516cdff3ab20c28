import json
import os
import pty
import subprocess
import sys

import pytest

SECRET = 'p@ss/"wörd\\+1'
PRELUDE = f"""
import logging, urllib.parse, warnings, structlog
from service.events import Event, EventKind
from service.monitoring.logs import configure_logging, log_event
from service.config.schema import LogSettings
secret = {SECRET!r}
def start(**settings):
    configure_logging(LogSettings(**settings), [secret, "ntfy://topic-one ntfy://topic-two"])
"""


def run(script, **options):
    options = {"stderr": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True} | options
    return subprocess.run([sys.executable, "-c", PRELUDE + script], **options)


def test_under_a_supervisor_every_line_is_json_on_standard_error():
    result = run("""
start(level="debug")
log_event(Event(86_400_000, "hsi", EventKind.SWITCH_ON, "drawdown", "Down 21%.\\nFlat."))
logging.getLogger("ccxt").debug("a signed request")
logging.getLogger("ccxt").warning("slow %s", "venue")
warnings.warn("old")
1 / 0
""")
    event, library, warning, crash = map(json.loads, result.stderr.splitlines())
    assert result.stdout == ""
    assert event | {"timestamp": None} == {
        "event": "switch-on",
        "level": "warning",
        "logger": "tillerd",
        "time": "1970-01-02T00:00:00Z",
        "timestamp": None,
        "book": "hsi",
        "subject": "drawdown",
        "detail": "Down 21%.\nFlat.",
    }
    assert (library["logger"], library["event"]) == ("ccxt", "slow venue")
    assert "old" in warning["event"]
    assert "ZeroDivisionError" in crash["exception"]


@pytest.mark.parametrize("form", ["json", "console"])
def test_no_spelling_of_a_secret_reaches_the_log(form):
    result = run(f"""
start(format={form!r})
structlog.get_logger("service.x").info("nested", value={{"key": [secret]}})
logging.getLogger("lib").error("GET /?k=%s %r", urllib.parse.quote_plus(secret), secret)
logging.getLogger("lib").error("GET /%s ntfy://topic-two", urllib.parse.quote(secret))
raise ValueError(secret)
""")
    assert result.stderr.count("[redacted]") == 6
    assert not any(part in result.stderr for part in ("p@ss", "p%40ss", "topic-two"))


def test_a_terminal_gets_readable_lines_that_cannot_control_it():
    ours, theirs = pty.openpty()
    run('start(); log_event(Event(0, "hsi", EventKind.FAULT, "x", "\\x1b[2J"))', stderr=theirs)
    line = os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    assert "fault" in line
    assert not line.startswith("{")
    assert "\x1b[2J" not in line
