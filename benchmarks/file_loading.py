"""Time and memory to load clean minute bars, beside a bare `polars.read_csv` that parses dates.

Run: python -m benchmarks.file_loading [ROWS]
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from adapters.files.reader import read_prices

LOADERS = {
    "polars": lambda path: len(pl.read_csv(path, try_parse_dates=True)),
    "tillerd": lambda path: len(read_prices(path).bars),
}
REPEATS = 3
USUAL_STAMPS = "%Y-%m-%d %H:%M:%S"
QUICK_STAMPS = ("%Y-%m-%d %H:%M", "%s%3f")  # polars alone reads these several times faster


def write_bars(path, rows, stamps):
    chance = np.random.default_rng(0)
    closes = 4000 * np.exp(np.cumsum(chance.normal(0, 1e-4, rows + 1)))
    pl.DataFrame(
        {
            "time": pl.Series(1_262_304_000_000 + np.arange(rows) * 60_000).cast(pl.Datetime("ms")),
            "open": closes[:-1],
            "high": np.maximum(closes[:-1], closes[1:]) + 0.5,
            "low": np.minimum(closes[:-1], closes[1:]) - 0.5,
            "close": closes[1:],
            "volume": chance.integers(1, 10_000, rows),
        }
    ).write_csv(path, datetime_format=stamps, float_precision=2)


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def load_once(loader, path):
    before, wall, cpu = peak_megabytes(), time.perf_counter(), time.process_time()
    rows = LOADERS[loader](path)
    figures = time.perf_counter() - wall, time.process_time() - cpu, peak_megabytes() - before
    print(json.dumps([rows, *figures]))


def measure(loader, path, rows):
    """Return the least seconds, CPU seconds and added megabytes of several fresh processes."""
    command = [sys.executable, "-m", __spec__.name, loader, str(path)]
    runs = np.array([json.loads(subprocess.check_output(command)) for _ in range(REPEATS)])
    assert (runs[:, 0] == rows).all()
    return runs[:, 1:].min(axis=0)


def main(most_rows=5_000_000):
    cases = [(most_rows // share, USUAL_STAMPS) for share in (4, 2, 1)]
    cases += [(most_rows, stamps) for stamps in QUICK_STAMPS]
    with tempfile.TemporaryDirectory() as folder:
        for rows, stamps in cases:
            write_bars(path := Path(folder, "bars.csv"), rows, stamps)
            found = {loader: measure(loader, path, rows) for loader in LOADERS}
            wall, cpu, _ = found["tillerd"] / found["polars"]
            print(f"{rows:,} rows stamped {stamps}: {wall:.2f} x the time, {cpu:.2f} x the CPU")
            for loader, (wall, cpu, megabytes) in found.items():
                memory = f"{megabytes:.0f} MB, {megabytes * 2**20 / rows:.0f} bytes a row"
                print(f"  {loader:<8} {wall:.2f} s, {cpu:.2f} CPU s, {memory}")


if __name__ == "__main__":
    load_once(*sys.argv[1:]) if len(sys.argv) == 3 else main(*map(int, sys.argv[1:]))
