"""Splits of a series in time, which never train on what comes after a test."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from strategies.policy import Integers, Schedule


class Split(NamedTuple):
    train: slice
    test: slice


def walk_forward(trading_day: Integers, schedule: Schedule) -> Iterator[Split]:
    """Yield the bars of each rolling window, and those of the days that follow it."""
    _, day_starts = np.unique(trading_day, return_index=True)
    edges = [*day_starts.tolist(), len(trading_day)]
    for day in range(schedule.window_days, len(day_starts), schedule.every_days):
        end_day = min(day + schedule.every_days, len(day_starts))
        train = slice(edges[day - schedule.window_days], edges[day])
        yield Split(train, slice(edges[day], edges[end_day]))
