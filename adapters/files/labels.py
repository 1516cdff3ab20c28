"""Stamps in ISO 8601, as their file labels them."""

from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from numpy.typing import NDArray

Labeller = Callable[[int], str]
_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001


def label_of(row: dict[str, Any], *, daily: bool) -> str:
    moment = _EPOCH + timedelta(milliseconds=row["wall"])
    if daily:
        return moment.date().isoformat()
    if row["offset"] is not None:
        moment = moment.replace(tzinfo=timezone(timedelta(milliseconds=row["offset"])))
    return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds")


def like_rows(rows: pl.DataFrame, times_ms: NDArray[np.int64]) -> Labeller:
    """Label a moment as the file labels the first of its rows, at `times_ms`, from then on."""
    stamps = rows.select("wall", "offset")

    def label(time_ms: int) -> str:
        index = min(int(np.searchsorted(times_ms, time_ms)), len(times_ms) - 1)
        row = stamps.row(index, named=True)
        return label_of(row | {"wall": int(row["wall"] + time_ms - times_ms[index])}, daily=False)

    return label


def dates_in(zone: str) -> Labeller:
    epoch = _EPOCH.replace(tzinfo=ZoneInfo("UTC"))
    return lambda time_ms: (
        (epoch + timedelta(milliseconds=int(time_ms))).astimezone(ZoneInfo(zone)).date().isoformat()
    )
