"""Plotly figures as plain dictionaries, which cost nothing to import or to validate."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from strategies.policy import Floats, Integers

Figure = dict[str, Any]
Trace = dict[str, Any]

INK, MARKET = "#1d2733", "#8b96a3"
PALETTE = ("#1f5fbf", "#c8403a", "#d08a12", "#23855a", "#7b52b9", "#1596a8")
BLUE, RED, AMBER, GREEN, _, TEAL = PALETTE
_DATES_PX = 36
_PANEL_GAP_PX = _DATES_PX + 34  # with the next panel's title
_AXIS = {
    "gridcolor": "#e9edf1",
    "zerolinecolor": "#c5ccd4",
    "tickmode": "auto",
    "ticklabelstandoff": 6,
}


def thin(values: Floats, buckets: int) -> Integers:
    """Return the rows to draw: the first, the last, and each bucket's lowest and highest."""
    if len(values) <= 2 * buckets:
        return np.arange(len(values))
    starts = np.arange(0, len(values), -(-len(values) // buckets))
    padding = len(starts) * starts[1] - len(values)
    grid = np.pad(values, (0, padding), mode="edge").reshape(len(starts), -1)
    extremes = [starts + grid.argmin(axis=1), starts + grid.argmax(axis=1), [0, len(values) - 1]]
    return np.unique(np.concatenate(extremes))


def tint(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def line(name: str, x: Sequence[Any], y: Floats, colour: str, **style: Any) -> Trace:
    """`style` holds plotly's line attributes, such as width, dash and shape."""
    return {
        "name": name,
        "x": x,
        "y": [float(f"{value:.7g}") for value in y.tolist()],
        "mode": "lines",
        "line": {"color": colour, "width": 1.6} | style,
    }


def area(name: str, x: Sequence[Any], y: Floats, colour: str, **style: Any) -> Trace:
    fill = {"fill": "tozeroy", "fillcolor": tint(colour, 0.16), "showlegend": False}
    return line(name, x, y, colour, width=1, **style) | fill


def band(x: Sequence[Any], low: Floats, high: Floats, colour: str) -> list[Trace]:
    quiet = {"showlegend": False, "hoverinfo": "skip"}
    fill = {"fill": "tonexty", "fillcolor": tint(colour, 0.13)}
    lower, upper = (line("", x, edge, colour, width=0) | quiet for edge in (low, high))
    return [lower, upper | fill]


class Panels:
    """Charts stacked one above another, each with its own dates, that zoom together."""

    def __init__(self) -> None:
        self._panels: list[tuple[str, int, str]] = []
        self._axes: dict[str, dict[str, Any]] = {}
        self._traces: list[Trace] = []
        self._scales = 0

    def add(self, title: str, height_px: int, tick_format: str, traces: Sequence[Trace]) -> None:
        number = self._next_number()
        self._panels.append((title, height_px, number))
        follows = {"matches": "x"} if number else {}
        self._axes[f"xaxis{number}"] = _AXIS | {"type": "date", "anchor": f"y{number}"} | follows
        hover_format = ".2%" if tick_format.endswith("%") else ",.7~r"
        formats = {"tickformat": tick_format, "hoverformat": hover_format}
        self._plot(traces, number, _AXIS | formats)

    def backdrop(self, traces: Sequence[Trace]) -> None:
        """Draw in the last panel against a hidden scale, from 0 at its foot to 1 at its top."""
        axis = {"overlaying": f"y{self._panels[-1][2]}", "visible": False, "range": [0, 1]}
        self._plot(traces, self._next_number(), axis)

    def _next_number(self) -> str:
        self._scales += 1
        return str(self._scales) if self._scales > 1 else ""

    def _plot(self, traces: Sequence[Trace], number: str, axis: dict[str, Any]) -> None:
        dates = f"x{self._panels[-1][2]}"
        self._axes[f"yaxis{number}"] = axis | {"anchor": dates}
        self._traces += [trace | {"xaxis": dates, "yaxis": f"y{number}"} for trace in traces]

    def figure(self) -> Figure:
        total_px = sum(height + _PANEL_GAP_PX for _, height, _ in self._panels) - _DATES_PX
        top_px, titles = total_px + _DATES_PX, []
        for title, height_px, number in self._panels:
            top_px -= _PANEL_GAP_PX
            domain = [(top_px - height_px) / total_px, top_px / total_px]
            self._axes[f"yaxis{number}"]["domain"] = domain
            titles.append(_title(title, domain[1]))
            top_px -= height_px
        layout = {
            "height": total_px + 84,
            "margin": {"l": 84, "r": 24, "t": 24, "b": 44},
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
            "hovermode": "x unified",
            "legend": {
                "orientation": "h",
                "x": 0,
                "y": 1,
                "yanchor": "bottom",
                "traceorder": "normal",
            },
            "annotations": titles,
        }
        return {"data": self._traces, "layout": layout | self._axes}


def _title(text: str, top: float) -> dict[str, Any]:
    place = {"x": 0, "y": top, "xref": "paper", "yref": "paper", "yanchor": "bottom", "yshift": 4}
    return place | {"text": f"<b>{text}</b>", "showarrow": False, "font": {"size": 13}}
