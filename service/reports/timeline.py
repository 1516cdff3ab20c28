"""The chart of a run. It holds the bars themselves, and timeline.js draws those in view."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adapters.times.hours import DAY_MS
from service.journal.rows import BookTerms
from service.reports import charts
from service.reports.charts import Figure, Trace
from service.reports.formats import local_times
from service.reports.halts import Halt
from service.reports.record import MarketRecord, Track
from strategies.evaluation.performance import divided, rolling_sharpe
from strategies.evaluation.significance import FEWEST_DAYS
from strategies.policy import Floats, Integers

MOST_BARS = 200_000
_THINNED_BUCKETS = 4000  # each keeps about eight bars
_FILLS_FOR_A_BUCKET = 5

Columns = dict[str, NDArray[Any]]


def timeline(
    track: Track,
    clock: BookTerms,
    halts: Sequence[Halt],
    market: MarketRecord | None = None,
    most_bars: int = MOST_BARS,
) -> dict[str, Any] | None:
    """Return the figure and its data. Without a `market`, the track is of several together."""
    length = len(track.time_ms)
    if length < 2:
        return None
    window_days = _sharpe_window(track)
    columns = _columns(track, market)
    rows, most_fills = np.arange(length), most_bars
    if length > most_bars:
        buckets = min(_THINNED_BUCKETS, most_bars // 8)
        shapes = (columns[name] for name in ("equity", "market", "drawdown", "exposure"))
        rows = np.unique(np.concatenate([charts.thin(shape, buckets) for shape in shapes]))
        columns = {name: column[rows] for name, column in columns.items()}
        most_fills = buckets * _FILLS_FOR_A_BUCKET
    time_ms = track.time_ms[rows]
    columns |= _times(time_ms, clock.zone)
    columns["costs"] = _costs_so_far(track, time_ms + clock.interval_ms)
    columns["halted"] = _halted(halts, time_ms)
    if window_days:
        columns["sharpe"] = _sharpe(track, window_days, rows)
    models: list[str] = []
    if market:
        runs = market.model.gather(rows).rle()
        models = runs.struct.field("value").to_list()
        lengths = runs.struct.field("len").to_numpy()
        columns["model"] = np.repeat(np.arange(len(models), dtype="i4"), lengths)
    fills = track.fills[-most_fills:] if market else track.fills[:0]
    return {
        **_figure(window_days, list(track.rivals), of_market=market is not None),
        "bars": columns,
        "fills": _fills(fills, time_ms, clock),
        "models": models,
        "halts": [[_row_of(h.time_ms, time_ms), h.switch] for h in halts],
        "zone": clock.zone,
        "interval_ms": clock.interval_ms,
        "daily": clock.interval_ms >= DAY_MS,
        "live": clock.fill == "live",
        "thinned": len(rows) < length,
        "has_fills": len(fills) > 0,
        "omissions": _omissions(length, len(rows), len(track.fills), len(fills)),
    }


def _columns(track: Track, market: MarketRecord | None) -> Columns:
    """What decisions.csv holds stays exact. What is only drawn takes half the room."""
    curve, holding = track.curve, track.buy_and_hold.equity
    if curve.added is not None:  # or the capital that was added would look like a lead
        holding = holding * divided(curve.equity, curve.growth)
    drawn = {
        "market": holding,
        "drawdown": -track.curve.drawdowns(),
        "market_drawdown": -track.buy_and_hold.drawdowns(),
        "exposure": track.exposure(),
        **{name: rival.equity for name, rival in track.rivals.items()},
    }
    exact = {"equity": track.curve.equity}
    if market:
        exact |= {"close": market.close, "position": market.position, "target": market.target}
    return exact | {name: column.astype("f4") for name, column in drawn.items()}


def _times(time_ms: Integers, zone: str) -> Columns:
    local_ms = local_times(time_ms, zone).dt.replace_time_zone(None).to_physical().to_numpy()
    offset_minutes = (local_ms - time_ms) // 60_000
    return {"local_ms": local_ms.astype("f8"), "offset_minutes": offset_minutes.astype("i2")}


def _row_of(moment_ms: int, time_ms: Integers) -> int:
    return max(0, int(np.searchsorted(time_ms, moment_ms, side="right")) - 1)


def _costs_so_far(track: Track, close_ms: Integers) -> NDArray[np.float32]:
    paid = np.concatenate([[0.0], np.cumsum(track.fills["fee"] + track.fills["slippage"])])
    # A fill at the next bar's open has this close's timestamp, and is not yet in the equity.
    return paid[np.searchsorted(track.fills["time_ms"], close_ms)].astype("f4")


def _halted(halts: Sequence[Halt], time_ms: Integers) -> NDArray[np.uint8]:
    halted = np.zeros(len(time_ms), "u1")
    for halt in halts:
        first = _row_of(halt.time_ms, time_ms)
        end = len(time_ms) if halt.cleared_ms is None else time_ms.searchsorted(halt.cleared_ms)
        halted[first : max(end, first + 1)] = 1
    return halted


def _sharpe_window(track: Track) -> int | None:
    """A year where the run has two, and else the fewest days that give a ratio any meaning."""
    windows = (max(track.curve.days_a_year, FEWEST_DAYS), FEWEST_DAYS)
    return next((days for days in windows if len(track.curve.days) >= 2 * days), None)


def _sharpe(track: Track, window_days: int, rows: Integers) -> NDArray[np.float32]:
    """Return, for each row, the ratio of the days that had ended by it."""
    curve = track.curve
    ratios: Floats = rolling_sharpe(curve.daily_returns, window_days, curve.days_a_year)
    return np.append(np.nan, ratios)[curve.day_ends.searchsorted(rows, "right")].astype("f4")


def _fills(fills: NDArray[np.void], time_ms: Integers, clock: BookTerms) -> Columns:
    fill_ms = fills["time_ms"].astype(np.int64)
    # A fill at a bar's close has the timestamp of the next bar's open.
    within_ms = fill_ms - (clock.fill in ("close", "next-close"))
    rows = np.maximum(time_ms.searchsorted(within_ms, "right") - 1, 0)
    amounts = {name: fills[name] for name in ("quantity", "price", "fee", "slippage")}
    marks = {"row": rows.astype("i4"), "outside": fills["outside"].astype("u1")}
    return _times(fill_ms, clock.zone) | amounts | marks


def _omissions(bars: int, bars_kept: int, fills: int, fills_kept: int) -> list[str]:
    lines = []
    if bars_kept < bars:
        lines.append(
            f"This chart is thinned to {bars_kept:,} of {bars:,} bars, which include each "
            "stretch's highs and lows. decisions.csv has every bar, and the figures use them all."
        )
    if 0 < fills_kept < fills:
        lines.append(f"The page holds the last {fills_kept:,} of {fills:,} fills.")
    return lines


def _figure(sharpe_days: int | None, rivals: Sequence[str], *, of_market: bool) -> Figure:
    """Return the layout, and empty traces. Each one's `meta` names what the page draws in it."""
    panels = charts.Panels()
    market = _line("Buy and hold", "market", charts.MARKET, width=1.2)
    equity = _line("Strategy", "equity", charts.BLUE, width=2)
    colours = zip(rivals, (charts.TEAL, charts.AMBER), strict=False)
    others = [_line(name, name, colour, width=1.2) for name, colour in colours]
    panels.add("Equity", 280, ",.7~r", [market, *others, equity])
    ticks = _marks("New model", "models", charts.GREEN, "line-ns-open", 8)
    panels.backdrop([_shade("Halted"), ticks])
    if of_market:
        price = _line("", "close", charts.INK, width=1)
        buys = _marks("Buy", "buys", charts.GREEN, "triangle-up", 7)
        sells = _marks("Sell", "sells", charts.RED, "triangle-down", 7)
        panels.add("Price and fills", 190, ",.8~r", [price, buys, sells])
        panels.backdrop([_shade("")])
    position = _area("exposure", charts.BLUE, shape="hv")
    title = "Position" if of_market else "Gross position"
    panels.add(f"{title} as a share of equity", 110, ".2~%", [position])
    falls = [_line("", "market_drawdown", charts.MARKET, width=1), _area("drawdown", charts.BLUE)]
    panels.add("Drawdown", 100, ".2~%", falls)
    if sharpe_days:
        ratio = _line("", "sharpe", charts.TEAL)
        panels.add(f"Sharpe ratio of the last {sharpe_days} days", 90, ".2~f", [ratio])
    panels.add("Costs so far: fees and slippage", 70, ",.7~r", [_area("costs", charts.AMBER)])
    return panels.figure()


def _line(name: str, column: str, colour: str, **style: Any) -> Trace:
    trace = charts.line(name, [], np.empty(0), colour, **style)
    return trace | {"meta": column, "showlegend": bool(name)}


def _area(column: str, colour: str, **style: Any) -> Trace:
    return charts.area("", [], np.empty(0), colour, **style) | {"meta": column}


def _marks(name: str, column: str, colour: str, symbol: str, size: int) -> Trace:
    marker = {"color": colour, "symbol": symbol, "size": size}
    return _line(name, column, colour) | {"mode": "markers", "marker": marker}


def _shade(name: str) -> Trace:
    fill = {"fill": "tozeroy", "fillcolor": charts.tint(charts.RED, 0.1)}
    return _line(name, "halted", charts.RED, width=0, shape="hv") | fill
