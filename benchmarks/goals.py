"""The goals for speed: beside vectorbt, beside NautilusTrader, and beside an earlier release."""

import json
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import numpy as np

from adapters.times.hours import MINUTE_MS
from benchmarks import engine
from benchmarks.footprint import resident_between_retrains, rrl_daemon
from benchmarks.prices import BAND, CAPITAL, COST_BPS, REPLAY_OPTIONS, START_MS, write_bars
from benchmarks.processes import PEER_SCRIPTS, TILLERD, cost_of, parser_with_clock, peer_python
from service.journal.database import open_readonly
from service.journal.tables import read_table
from tests.venues import rehearsal

ROUNDS, SMALL_BARS, LARGE_BARS = 3, 2000, 1_000_000


def best_replay(program, file, clock):
    """The last run stays in the folder `run`, beside the file."""
    costs = []
    for place in reversed(range(ROUNDS)):
        out = file.with_name(f"run{place or ''}")
        costs.append(cost_of([program, "replay", file, "--out", out, *REPLAY_OPTIONS], clock))
        assert json.loads(costs[-1].output)["halted"] is None, "a kill switch cut the work short"
    return min(costs)


def check_same_orders(folder, theirs, bars):
    """Rows have the deciding bar and the quantity, which rounding may move by 1e-5 of the most."""
    with closing(open_readonly(folder)) as journal:
        orders = read_table(journal, "orders", ("time_ms", "decision_ms", "quantity"))
    ours = np.column_stack([(orders["decision_ms"] - START_MS) // MINUTE_MS, orders["quantity"]])
    ours = ours[ours[:, 0] < bars - 1]
    assert len(ours) == len(theirs), "NautilusTrader placed another number of orders"
    ours, theirs = (each[np.lexsort(each.T[::-1])] for each in (ours, theirs))
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-4)


def compare_with_nautilus(folder, peer_bars, clock):
    """The peer may stop early, at the start of the same file, so the two compare as rates."""
    file, orders_file = write_bars(folder / "peer.csv", peer_bars), folder / "orders.npy"
    ours = best_replay(TILLERD, write_bars(folder / "bars.csv", LARGE_BARS), clock)
    terms = json.dumps([CAPITAL, BAND, COST_BPS / 10_000, clock.__name__])
    program = peer_python("nautilus"), PEER_SCRIPTS / "replay_nautilus.py"
    theirs = cost_of([*program, file, orders_file, terms], clock)
    check_same_orders(folder / "run", np.load(orders_file), peer_bars)
    ratio = theirs.seconds / peer_bars / (ours.seconds / LARGE_BARS)
    print(
        f"The whole command on {LARGE_BARS:,} bars: {ours.seconds:.2f} s and "
        f"{ours.peak_bytes / 1e6:,.0f} MB, NautilusTrader on {peer_bars:,}: {theirs.seconds:.0f} s "
        f"and {theirs.peak_bytes / 1e6:,.0f} MB, {ratio:.0f}x its rate (goal 50)",
        flush=True,
    )


def small_costs(program, clock):
    with tempfile.TemporaryDirectory() as name, patch.object(rehearsal, "TILLERD", program):
        folder = Path(name)
        replay = best_replay(program, write_bars(folder / "bars.csv", SMALL_BARS), clock)
        with rrl_daemon(folder / "daemon") as daemon:
            resident_mb = resident_between_retrains(daemon) / 1e6
            halt = [program, "halt", "--config", folder / "daemon/tillerd.toml"]
            cost_of(halt)  # it flattens
            halt_s = min(cost_of(halt, clock).seconds for _ in range(ROUNDS))
    return {
        f"The whole command on {SMALL_BARS:,} bars, in seconds": replay.seconds,
        "`halt` on a flat account, in seconds": halt_s,
        "An RRL daemon's memory, in MB": resident_mb,
    }


def compare_with_release(program, clock):
    ours, theirs = small_costs(TILLERD, clock), small_costs(program, clock)
    for work, cost in ours.items():
        print(
            f"{work}: {cost:.2f}, the release {theirs[work]:.2f}, "
            f"{cost / theirs[work]:.2f} of it (goal 1.25)"
        )


def main():
    parser = parser_with_clock(__doc__)
    parser.add_argument("--peer-bars", type=int, default=400_000, help="where NautilusTrader stops")
    parser.add_argument("--released", type=Path, help="an earlier release's installed command")
    options = parser.parse_args()
    engine.compare(options.clock)
    if options.released:
        compare_with_release(options.released.absolute(), options.clock)
    with tempfile.TemporaryDirectory() as folder:
        compare_with_nautilus(Path(folder), options.peer_bars, options.clock)


if __name__ == "__main__":
    main()
