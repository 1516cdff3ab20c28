"""Made-up price files, and the command line that reads them."""

import numpy as np
import polars as pl


def closes(seed, bars, persistence=0.0, deviation=0.01):
    """A walk with no drift, in which each return repeats this much of the last."""
    returns = np.random.default_rng(seed).normal(0, deviation, bars)
    for bar in range(1, bars):
        returns[bar] += persistence * returns[bar - 1]
    return 1000 * np.cumprod(1 + returns)


def write_prices(path, close, bars_a_day=1):
    days, slots = np.divmod(np.arange(len(close)), bars_a_day)
    time = np.datetime64("2020-01-01", "ms") + days * 86_400_000 + slots * 300_000
    opens = np.concatenate([close[:1], close[:-1]])
    extremes = {"high": np.maximum(opens, close), "low": np.minimum(opens, close)}
    table = pl.DataFrame({"time": time, "open": opens, **extremes, "close": close, "volume": 1.0})
    table.write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S" if bars_a_day > 1 else "%Y-%m-%d")
    return path
