"""Run seeded schedules of faults against the order path, on every core."""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.faults.schedule import run_schedule


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--trace", action="store_true", help="print every request and event")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.count)
    seen, failures = Counter(), 0
    with ProcessPoolExecutor(options.jobs) as pool:
        outcomes = pool.map(
            partial(run_schedule, trace=options.trace and print), seeds, chunksize=20
        )
        for seed, (fault, happened) in zip(seeds, outcomes, strict=True):
            seen += happened
            if fault:
                failures += 1
                print(f"seed {seed}: {fault}", flush=True)
    print(", ".join(f"{name} {count}" for name, count in sorted(seen.items())), file=sys.stderr)
    if failures:
        sys.exit(
            f"{failures} of {len(seeds)} failed. Run one again with: "
            "python -m tests.faults 1 --first-seed SEED --trace"
        )
    print(f"{len(seeds)} schedules")


if __name__ == "__main__":
    main()
