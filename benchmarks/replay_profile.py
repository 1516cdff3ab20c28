"""Where the time of `tillerd replay` goes, sampled by py-spy."""

import argparse
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.prices import REPLAY_OPTIONS, write_bars
from benchmarks.processes import TILLERD, compile_source, peer_python

# A sample goes to the first of these parts that has a frame in its stack.
PARTS = {
    "imports": "<frozen importlib",
    "loading the compiled loop": "/numba/",
    "reading the file": "adapters/files/",
    "the policy": "_add_targets",
    "the journal": "_commit",
    "the engine": "backtest/driver.py",
    "the report and its files": "write_results",
}


def part_of(stack):
    return next((part for part, frame in PARTS.items() if frame in stack), "the rest")


def sample(folder, bars):
    py_spy = peer_python("py-spy").with_name("py-spy")
    file, samples = write_bars(folder / "bars.csv", bars), folder / "samples"
    record = [py_spy, "record", "--format=raw", "--full-filenames", "--rate=200", "-o", samples]
    replay = [TILLERD, "replay", file, "--out", folder / "run", *REPLAY_OPTIONS]
    # py-spy may exit with an error when its child ends between two samples.
    subprocess.run([*record, "--", *replay], capture_output=True, check=False)
    assert (folder / "run" / "summary.json").exists(), "the replay failed"
    counts = Counter()
    for line in samples.read_text().splitlines():
        stack, count = line.rsplit(" ", 1)
        counts[part_of(stack)] += int(count)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bars", type=int, nargs="+", default=[20_000, 1_000_000])
    compile_source()
    for bars in parser.parse_args().bars:
        with tempfile.TemporaryDirectory() as folder:
            counts = sample(Path(folder), bars)
        print(f"{bars:,} bars, {counts.total():,} samples")
        for part in (*PARTS, "the rest"):
            print(f"  {part:32}{counts[part] / counts.total():6.1%}")


if __name__ == "__main__":
    main()
