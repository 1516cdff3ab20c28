"""What a command costs in a process of its own."""

import argparse
import compileall
import json
import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

TILLERD = Path(sys.executable).with_name("tillerd")
PEER_SCRIPTS = Path(__file__).with_name("peers")

# A child inherits its parent's peak of memory, so the parent must be a small one.
_LAUNCHER = """
import json, resource, subprocess, sys, time
started_s = time.perf_counter()
output = subprocess.check_output(sys.argv[1:], text=True)
wall_s, used = time.perf_counter() - started_s, resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([wall_s, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024, output]))
"""


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def peer_python(name):
    """Each peer has an environment of its own in the folder PEERS, since their pins clash."""
    python = Path(os.environ.get("PEERS", ".venv-peers")).absolute() / name / "bin/python"
    if not python.exists():
        sys.exit(f"There is no {python}. Run `make .venv-peers/{name}/.installed`.")
    return python


@cache
def compile_source():
    """pip does this for an installed package, and so for the peers, but not for a checkout."""
    for package in ("adapters", "service", "strategies"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)


def cost_of(command, clock=time.perf_counter):
    compile_source()
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    done = subprocess.run(launch, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    wall_s, cpu_s, peak_bytes, output = json.loads(done.stdout)
    return Cost(cpu_s if clock is time.process_time else wall_s, peak_bytes, output)


def parser_with_clock(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--cpu",
        dest="clock",
        action="store_const",
        const=time.process_time,
        default=time.perf_counter,
        help="count processor time, which a busy machine disturbs less",
    )
    return parser
