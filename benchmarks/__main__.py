"""Runs every benchmark that takes minutes and not hours, one after another."""

import subprocess
import sys

NAMES = (
    "goals",
    "replay_profile",
    "ddpg_update",
    "rrl_gradient",
    "footprint",
    "file_loading",
    "scaling",
    "order_latency",
    "many_books",
)

for name in NAMES:
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
