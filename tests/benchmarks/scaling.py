"""Each command at a usual size and at ten times that. None should grow faster than its job."""

import tempfile
from pathlib import Path

from tests.benchmarks.processes import TILLERD, cost_of, parser_with_clock
from tests.benchmarks.replay_peers import COST_BPS, write_bars

CONFIGURATION = f"""
mode = "replay"
state_dir = "run"
metrics.enabled = false
books = [{{ strategy = "momentum", file = "bars.csv", cost_bps = {COST_BPS} }}]
"""


def commands(folder):
    file, run, config = folder / "bars.csv", folder / "run", folder / "tillerd.toml"
    config.write_text(CONFIGURATION)
    cost, model = ("--cost-bps", COST_BPS), folder / "model"
    return {
        "data inspect": ("data", "inspect", file),
        "replay momentum": ("replay", file, "--strategy", "momentum", *cost, "--out", run),
        "report": ("report", run),
        "audit": ("audit", run),
        "start on its journal": ("run", "--config", config),
        "status": ("status", "--config", config),
        "replay rrl": ("replay", file, "--strategy", "rrl", "--out", folder / "rrl"),
        "train lstm-ddpg": ("train", file, "--strategy", "lstm-ddpg", "--out", model),
        "sweep, 4 trials": (
            *("sweep", file, "--strategy", "momentum", *cost),
            *("--trials", 4, "--out", folder / "sweep"),
        ),
    }


def measure(bars, clock):
    with tempfile.TemporaryDirectory() as name:
        write_bars(Path(name) / "bars.csv", bars)
        return {
            what: cost_of([TILLERD, *words], clock) for what, words in commands(Path(name)).items()
        }


def main():
    parser = parser_with_clock(__doc__)
    parser.add_argument("--bars", type=int, default=100_000, help="the usual size, in minutes")
    arguments = parser.parse_args()
    usual, large = (measure(times * arguments.bars, arguments.clock) for times in (1, 10))
    print(f"{'':22}{arguments.bars:12,} bars{10 * arguments.bars:14,} bars")
    for what in usual:
        cells = (
            f"{c.seconds:8.1f} s{c.peak_bytes / 1e6:6,.0f} MB" for c in (usual[what], large[what])
        )
        print(f"{what:20}", *cells, sep="", flush=True)


if __name__ == "__main__":
    main()
