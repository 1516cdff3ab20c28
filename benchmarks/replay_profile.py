"""Where the time of `tillerd replay` goes, on the input of replay_peers.

PEER_PYTHON names an interpreter that has peers/requirements.txt, for its py-spy.
"""

import argparse
import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.processes import TILLERD, compile_source
from benchmarks.replay_peers import REPLAY_OPTIONS, write_bars

# A sample of the loop goes to the part of its innermost frame that has one.
LOOP_PARTS = {
    "the journal": ("service/journal/",),
    "sizing and the cap": ("trading/sizing.py", "trading/steering.py"),
    "the paper broker": ("service/execution/paper.py", "adapters/market.py"),
    "following orders": ("trading/execution.py",),
    "the ledger, marks and switches": ("service/trading/",),
    "the policy": ("strategies/",),
    "playing the bars": ("service/loops/", "service/engine/book.py"),
}
OTHER_PARTS = {
    "imports": ("<frozen importlib",),
    "reading the file": ("adapters/files/",),
    "the report": ("service/research/",),
}


def part_of(stack):
    in_loop = "_play (service/engine/backtest/driver.py" in stack
    for frame in reversed(stack.split(";")):
        for part, paths in (LOOP_PARTS if in_loop else OTHER_PARTS).items():
            if any(path in frame for path in paths):
                return part
    return "the rest"


def sample(folder, bars):
    py_spy = Path(os.environ["PEER_PYTHON"]).with_name("py-spy")
    file, samples = write_bars(folder / "bars.csv", bars), folder / "samples"
    record = [py_spy, "record", "--format=raw", "--rate=200", "-o", samples]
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
        for part in (*LOOP_PARTS, *OTHER_PARTS, "the rest"):
            print(f"  {part:32}{counts[part] / counts.total():6.1%}")


if __name__ == "__main__":
    main()
