"""The made-up minute bars that the benchmarks share, and the terms on which they are traded."""

import numpy as np
import polars as pl

from adapters.bars import Bars
from adapters.times.hours import MINUTE_MS

START_MS = 1_577_836_800_000
CAPITAL, BAND = 1_000_000, 0.06
COST_BPS = 0.005  # charged on every fill, yet too little for a million bars to trip a switch
REPLAY_OPTIONS = ["--strategy=momentum", f"--band={BAND}", f"--cost-bps={COST_BPS}", "--json"]


def random_bars(count, seed=9):
    """Each opens at the last close, so it is the same fill whichever of the two an engine takes."""
    moves, above, below = np.random.default_rng(seed).normal(0, 5e-5, (count + 1, 3)).T
    prices = 50_000 * np.exp(moves.cumsum())
    opens, closes = prices[:-1], prices[1:]
    highs = np.maximum(opens, closes) * (1 + abs(above[1:]))
    lows = np.minimum(opens, closes) * (1 - abs(below[1:]))
    rounded = (each.round(2) for each in (opens, highs, lows, closes))
    others = (np.full(count, value) for value in (1000.0, 1.0, 0.0))
    return Bars(MINUTE_MS, START_MS + MINUTE_MS * np.arange(count), *rounded, *others)


def write_bars(path, count):
    bars = random_bars(count)
    columns = {name: getattr(bars, name) for name in ("open", "high", "low", "close", "volume")}
    table = pl.DataFrame({"time": pl.Series(bars.time_ms).cast(pl.Datetime("ms"))} | columns)
    table.write_csv(path, float_precision=2, datetime_format="%Y-%m-%d %H:%M:%S")
    return path
