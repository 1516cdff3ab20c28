"""Total-return prices: what a holder earned through splits and dividends."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date

import numpy as np
from numpy.typing import NDArray

from adapters.bars import Bars
from adapters.errors import InputError
from adapters.support.wording import quoted
from adapters.times.hours import DAY_MS, day_date, day_number

Floats = NDArray[np.float64]
Days = NDArray[np.int64]

_SPLITS = np.array([2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100, 1000])
_RATIOS = np.concatenate([[1.5], _SPLITS, 1 / _SPLITS])  # new shares for each old one
_TOLERANCE = 0.04  # how far a gap may lie from a split's, in a calm market
_NEIGHBOURS = 10  # on each side, the bars that tell a market's volatility at the time
_LARGE_STEP = np.log(1.2)


def scaled(bars: Bars, factor: Floats, over: Floats | float = 1.0) -> Bars:
    names = ("open", "high", "low", "close")
    return replace(bars, **{name: getattr(bars, name) / over * factor for name in names})


def total_return(
    bars: Bars, days: Days, columns: Mapping[str, Floats], splits: str | None, *, adjusted: bool
) -> tuple[Bars, list[str]]:
    """Return the bars scaled so that the last keeps its prices, and a note of what was done.

    `columns` are the file's, by role. `adjusted` says that its closes hold the dividends already.
    """
    if not columns and splits is None:
        _refuse_unstated_splits(bars, days)
        return bars, []
    steps, source = _steps(bars, days, columns, adjusted=adjusted)
    if splits is not None:
        steps = steps * _stated_splits(splits, days)
        source = " and ".join(filter(None, [source, "--splits"]))
    factor = steps.cumprod(dtype=np.float64)
    factor /= factor[-1]
    result = bars
    if np.abs(factor - 1).max() > 1e-6:
        result = replace(scaled(bars, factor), volume=bars.volume / factor)
    if splits is None and "adjusted" not in columns:
        _refuse_unstated_splits(result, days)
    if result is bars:
        return bars, []
    large = np.flatnonzero(np.abs(np.log(steps)) > _LARGE_STEP)[:5]
    events = "".join(f"; by {steps[row]:.4g} on {day_date(int(days[row]))}" for row in large)
    return result, [
        f"Prices are adjusted for splits and dividends, from {source}: the close of "
        f"{bars.close[0]:.6g} on {day_date(int(days[0]))} counts as {result.close[0]:.6g}{events}."
    ]


def _steps(
    bars: Bars, days: Days, columns: Mapping[str, Floats], *, adjusted: bool
) -> tuple[Floats, str]:
    """Return by how much a holder's gain on each bar exceeds the price's, and what tells it."""
    if "adjusted" in columns:
        return _changes(columns["adjusted"] / bars.close, "adjusted", days), "the adjusted closes"
    if "factor" in columns:
        return _as_shown(_changes(columns["factor"], "factor", days), bars), "the file's factors"
    steps = np.ones(len(bars))
    if "split" in columns or "dividend" in columns:
        ratios = _checked(columns.get("split", steps), "split", days)
        steps = _as_shown(np.where(ratios > 0, ratios, 1), bars)
        if "dividend" in columns and not (adjusted and (steps == 1).all()):
            paid = np.nan_to_num(_checked(columns["dividend"], "dividend", days))
            steps = steps * (1 + paid / bars.close)
        return steps, "the file's own columns"
    if "previous" in columns and bars.interval_ms == DAY_MS:
        # Chinese exchanges lower the previous close on an ex-date. A missing row looks the same.
        ratios = (
            bars.close[:-1] / np.where(columns["previous"] > 0, columns["previous"], np.nan)[1:]
        )
        dates = days.astype("datetime64[D]")
        follows = np.busday_count(dates[:-1], dates[1:]) <= 1
        lowered = (ratios > 1.0005) & (follows | (np.log(ratios) > _LARGE_STEP))
        if lowered.sum() <= max(2, len(bars) / 20):
            steps[1:][lowered] = ratios[lowered]
        return steps, "the previous closes"
    return steps, ""


def _checked(values: Floats, role: str, days: Days, lowest: float = 0) -> Floats:
    if len(bad := np.flatnonzero(np.isinf(values) | (values < lowest))):
        raise InputError(
            f"On {day_date(int(days[bad[0]]))}, the file's {role} column holds no positive number. "
            f"Correct it, or ignore the column with --columns {role}=none."
        )
    return values


def _changes(factor: Floats, role: str, days: Days) -> Floats:
    """Return each factor over the last known one."""
    known = np.flatnonzero(~np.isnan(_checked(factor, role, days, lowest=1e-300)))
    steps = np.ones(len(factor))
    steps[known[1:]] = factor[known[1:]] / factor[known[:-1]]
    return steps


def _as_shown(steps: Floats, bars: Bars) -> Floats:
    """Vendors write a 2-for-1 split as 2 or 0.5, and some beside prices that are adjusted."""
    rows = np.flatnonzero(np.abs(np.log(steps[1:])) > _LARGE_STEP) + 1
    gaps = bars.open[rows] / bars.close[rows - 1]
    power = min((1, 0, -1), key=lambda power: np.abs(np.log(gaps * steps[rows] ** power)).sum())
    return steps**power


def _stated_splits(text: str, days: Days) -> Floats:
    steps = np.ones(len(days))
    for entry in text.split(",") if text.strip().lower() != "none" else ():
        day, _, ratio = entry.partition("=")
        new, _, old = ratio.partition(":")
        try:
            row = int(np.searchsorted(days, day_number(date.fromisoformat(day.strip()))))
            step = float(new) / float(old or 1)
        except (ValueError, ZeroDivisionError):
            step = 0
        if not 0 < step < np.inf:
            raise InputError(
                f"--splits cannot use {quoted(entry)}. Write the first day at the new price and "
                "the new shares for each old one, as in 2000-01-19=2 or 2011-05-09=1:10."
            )
        steps[row : row + 1] *= step
    return steps


def split_like(gap: float, tolerance: float = _TOLERANCE) -> float | None:
    """Return the split's ratio that would explain this logarithm of a price's change."""
    misses = np.abs(gap + np.log(_RATIOS))
    return float(_RATIOS[misses.argmin()]) if misses.min() < tolerance else None


def split_name(ratio: float) -> str:
    return f"a {ratio:g}-for-1 split" if ratio > 1 else f"a 1-for-{1 / ratio:g} reverse split"


def _refuse_unstated_splits(bars: Bars, days: Days) -> None:
    """A split comes overnight, at a round ratio, and stands out from the moves around it."""
    rows = np.flatnonzero(days[1:] != days[:-1]) + 1
    gaps = np.log(bars.open[rows] / bars.close[rows - 1])
    found = []
    for row, gap in zip(rows[abs(gaps) > 0.3].tolist(), gaps[abs(gaps) > 0.3], strict=True):
        before, after = bars.close[max(0, row - _NEIGHBOURS) : row], bars.close[row:][:_NEIGHBOURS]
        moves = np.concatenate([np.diff(np.log(before)), np.diff(np.log(after))])
        volatility = float(np.sqrt(np.mean(moves**2))) if len(moves) else 0.0
        ratio = split_like(gap, np.clip(2.5 * volatility, _TOLERANCE, 0.15))
        if abs(gap) > 1:  # the day's own move, on top of a large split, can be large too
            ratio = split_like(gap, 0.15)
        was_suspended = bars.volume[row - 1] == 0 < bars.volume[row]
        if ratio == 1.5 and (was_suspended or not split_like(gap)):
            continue  # a fall of a third is more often news
        if ratio and abs(gap) > 6 * volatility:
            found.append((day_date(int(days[row])), row, ratio))
    if found:
        day, row, ratio = found[0]
        stated = (f"{d}={r:g}" if r > 1 else f"{d}=1:{1 / r:g}" for d, _, r in found[:20])
        raise InputError(
            f"On {day} the price goes from {bars.close[row - 1]:.6g} to {bars.open[row]:.6g}, like "
            f"{split_name(ratio)}, and the file has nothing to adjust it by. Export adjusted "
            f"closes, or state the splits with --splits {','.join(stated)}. If the price really "
            "moved, pass --splits none."
        )
