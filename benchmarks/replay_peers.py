"""A replay through the real trader, beside NautilusTrader and backtrader on the same orders.

PEER_PYTHON names an interpreter that has peers/requirements.txt.
"""

import asyncio
import json
import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.processes import TILLERD, cost_of, parser_with_clock
from service.config.loading import settings_from_options
from service.config.state_folder import JOURNAL_NAME
from service.engine.daemon import open_daemon

PEERS = {"NautilusTrader": "replay_nautilus.py", "backtrader": "replay_backtrader.py"}
START_MS, MINUTE_MS = 1_577_836_800_000, 60_000
CAPITAL, BAND = 1_000_000, 0.06
COST_BPS = 0.005  # charged on every fill, yet too little for a million bars to trip a switch
REPLAY_OPTIONS = ["--strategy=momentum", f"--band={BAND}", f"--cost-bps={COST_BPS}", "--json"]


class Side(NamedTuple):
    bars: int
    loop_s: float
    command_s: float
    peak_bytes: int
    orders: np.ndarray  # rows of the deciding bar's index and the signed quantity


def write_bars(path, bars):
    """A shorter file is the start of a longer one.

    Each bar opens at the last close, so it is the same fill whichever of the two an engine takes.
    """
    moves, above, below = np.random.default_rng(9).normal(0, 5e-5, (bars + 1, 3)).T
    prices = 50_000 * np.exp(moves.cumsum())
    opens, closes = prices[:-1], prices[1:]
    pl.DataFrame(
        {
            "time": pl.Series(START_MS + MINUTE_MS * np.arange(bars)).cast(pl.Datetime("ms")),
            "open": opens,
            "high": np.maximum(opens, closes) * (1 + abs(above[1:])),
            "low": np.minimum(opens, closes) * (1 - abs(below[1:])),
            "close": closes,
            "volume": np.full(bars, 1000.0),
        }
    ).write_csv(path, float_precision=2, datetime_format="%Y-%m-%d %H:%M:%S")
    return path


def replay_settings(file, out, **book):
    return settings_from_options(state_dir=out, books=[{"file": file, "cost_bps": COST_BPS} | book])


async def time_loop(settings, clock):
    async with open_daemon(settings) as daemon:
        started_s = clock()
        await daemon.serve()
        return clock() - started_s


def journaled_orders(folder):
    query = f"""
        SELECT (decision_ms - {START_MS}) / {MINUTE_MS}, CAST(quantity AS REAL)
        FROM orders WHERE status = 'filled' ORDER BY 1, 2"""
    with closing(sqlite3.connect(folder / JOURNAL_NAME)) as journal:
        return np.array(journal.execute(query).fetchall())


def run_tillerd(folder, bars, clock):
    file, out = write_bars(folder / "bars.csv", bars), folder / "command"
    settings = replay_settings(file, folder / "loop", strategy="momentum", band=BAND)
    loop_s = asyncio.run(time_loop(settings, clock))
    cost = cost_of([TILLERD, "replay", file, "--out", out, *REPLAY_OPTIONS], clock)
    orders = journaled_orders(out)
    assert json.loads(cost.output)["halted"] is None, "a kill switch cut the work short"
    assert np.array_equal(orders, journaled_orders(folder / "loop"))
    return Side(bars, loop_s, cost.seconds, cost.peak_bytes, orders)


def run_peer(script, folder, bars, clock):
    file, orders_file = write_bars(folder / "peer.csv", bars), folder / "orders.npy"
    terms = json.dumps([CAPITAL, BAND, COST_BPS / 10_000, clock.__name__])
    program = [os.environ["PEER_PYTHON"], Path(__file__).with_name("peers") / script]
    cost = cost_of([*program, file, orders_file, terms], clock)
    return Side(bars, float(cost.output), cost.seconds, cost.peak_bytes, np.load(orders_file))


def check_same_orders(ours, theirs, name):
    """The peers size in floats, so a quantity may differ by 1e-5 of a full position of 20."""
    our_orders = ours.orders[ours.orders[:, 0] < theirs.bars - 1]
    their_orders = theirs.orders[np.lexsort(theirs.orders.T[::-1])]
    assert len(our_orders) == len(their_orders), f"{name} placed another number of orders"
    np.testing.assert_allclose(our_orders, their_orders, rtol=0, atol=2e-4, err_msg=name)


def measure(bars, peer_bars, clock):
    with tempfile.TemporaryDirectory() as folder:
        sides = {"tillerd": run_tillerd(Path(folder), bars, clock)}
        for name, script in PEERS.items() if "PEER_PYTHON" in os.environ else ():
            sides[name] = run_peer(script, Path(folder), min(bars, peer_bars), clock)
            check_same_orders(sides["tillerd"], sides[name], name)
    return sides


def print_speeds(sides):
    ours = sides["tillerd"]
    share = len(np.unique(ours.orders[:, 0])) / ours.bars
    print(f"{ours.bars:,} bars, {len(ours.orders):,} orders on {share:.0%} of them")
    print(f"  {'':16}{'bars':>10}{'loop bars/s':>14}{'command bars/s':>17}{'peak MB':>10}")
    rates = {name: s.bars / np.array([s.loop_s, s.command_s]) for name, s in sides.items()}
    for name, side in sides.items():
        (loop, command), peak_mb = rates[name], side.peak_bytes / 1e6
        print(f"  {name:16}{side.bars:10,}{loop:14,.0f}{command:17,.0f}{peak_mb:10,.0f}")
    if len(sides) > 1:
        loop, command = rates["tillerd"] / np.max([rates[name] for name in PEERS], axis=0)
        print(f"  against the faster: loop {loop:.1f}x (goal 20), command {command:.1f}x (goal 10)")


def print_memory(small, large):
    print("Memory for each further bar")
    growth = {}
    for name, side in large.items():
        growth[name] = (side.peak_bytes - small[name].peak_bytes) / (side.bars - small[name].bars)
        print(f"  {name:16}{growth[name]:10,.0f} bytes")
    if peer := growth.get("NautilusTrader"):
        print(f"  {growth['tillerd'] / peer:.3f} of NautilusTrader's (goal 0.25)")


def main():
    parser = parser_with_clock(__doc__)
    parser.add_argument("--bars", type=int, nargs="+", default=[20_000, 1_000_000])
    parser.add_argument("--peer-bars", type=int, default=100_000, help="where the peers stop")
    arguments = parser.parse_args()
    results = []
    for bars in arguments.bars:
        results.append(measure(bars, arguments.peer_bars, arguments.clock))
        print_speeds(results[-1])
    if arguments.bars[0] < min(arguments.bars[-1], arguments.peer_bars):
        print_memory(results[0], results[-1])


if __name__ == "__main__":
    main()
