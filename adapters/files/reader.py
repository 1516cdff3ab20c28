"""A price file in, clean bars out."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from adapters.bars import Bars
from adapters.files.options import ReadOptions
from adapters.hours import AlwaysOpen, Hours


@dataclass(frozen=True)
class PriceFile:
    bars: Bars
    contracts: dict[str, Bars] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def read_prices(
    path: Path,
    options: ReadOptions = ReadOptions(),  # noqa: B008
    hours: Hours = AlwaysOpen(),  # noqa: B008
    *,
    contracts_of: str | None = None,
) -> PriceFile:
    is_feather = Path(path).suffix == ".feather"
    frame = pl.read_ipc(path) if is_feather else pl.read_csv(path, try_parse_dates=True)
    time = frame.to_series(0)
    if not getattr(time.dtype, "time_zone", None):
        time = time.cast(pl.Datetime("ms")).dt.replace_time_zone(options.zone or hours.zone)
    time_ms = time.dt.epoch("ms").to_numpy()
    names = ("open", "high", "low", "close", "volume")
    columns = [frame[name].cast(pl.Float64).to_numpy() for name in names]
    roll_ratio, funding_rate = np.ones(len(frame)), np.zeros(len(frame))
    interval_ms = int(np.median(np.diff(time_ms)))
    return PriceFile(Bars(interval_ms, time_ms, *columns, roll_ratio, funding_rate))
