"""The HTML report of a run: replay, paper or live."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

import numpy as np

from adapters.times.hours import DAY_MS
from service.events import EventKind
from service.journal.terms import BookTerms
from service.reports import charts, tables
from service.reports.charts import Figure, Trace
from service.reports.formats import local_times
from service.reports.pages import write_page
from service.reports.record import BookRecord, RecordedEvent, RunRecord, Track
from service.reports.summary import finest_terms, is_halt
from service.reports.verdict import Summary
from strategies.policy import Floats, Integers

_BUCKETS = 900  # about one for each pixel of a chart's width
_BUCKETS_FOR_ALL_BOOKS = 15_000
_MOST_MARKS = 500


def write_report(path: Path, run: RunRecord, summary: Summary) -> None:
    only_book = run.books[0] if len(run.books) == 1 else None
    total = _Plot(run.total, finest_terms(run.books), _BUCKETS).figure(run.events, only_book)
    buckets = max(50, min(_BUCKETS, _BUCKETS_FOR_ALL_BOOKS // len(run.books)))
    book_charts = {
        book.terms.name: _Plot(book.track, book.terms, buckets).figure(
            run.events_by_book[book.terms.name], book
        )
        for book in ([] if only_book else run.books)
    }
    write_page(
        path,
        "report.html",
        summary=summary,
        tables=tables,
        total_chart=total,
        book_charts=book_charts,
    )


@dataclass(frozen=True)
class _Plot:
    track: Track
    clock: BookTerms
    buckets: int

    def figure(self, events: Sequence[RecordedEvent], book: BookRecord | None) -> Figure | None:
        if len(self.track.time_ms) < 2:
            return None
        curve, market = self.track.curve, self.track.buy_and_hold
        halts = [event for event in events if is_halt(event)]
        models = [event for event in events if event.kind == EventKind.MODEL_PROMOTED]
        panels = charts.Panels()
        equity = [
            charts.line("Buy and hold", *self._thinned(market.equity), charts.MARKET, width=1.2),
            charts.line("Strategy", *self._thinned(curve.equity), charts.BLUE, width=2),
            *self._marks("New model", models, charts.GREEN, "diamond", 7),
            *self._marks("Halt", halts, charts.RED, "x", 11),
        ]
        panels.add("Equity", 300, ",.7~r", equity)
        panels.add("Drawdown", 120, ".2~%", self._drawdowns())
        share = "as a share of equity" + (" (mean, range)" if self._crowded else "")
        if book is None:
            panels.add(f"Gross position {share}", 150, ".2~%", self._exposure())
        else:
            panels.add(f"Position {share}", 170, ".2~%", self._exposure())
            price = charts.line("Price", *self._thinned(book.close), charts.INK, width=1)
            panels.overlay(",.8~r", [price])
        panels.add("Costs so far: fees and slippage", 90, ",.7~r", [self._costs()])
        return panels.figure()

    @property
    def _crowded(self) -> bool:
        return len(self.track.time_ms) > self.buckets

    def _labels(self, time_ms: Integers) -> list[str]:
        form = "%Y-%m-%d" if self.clock.interval_ms >= DAY_MS else "%Y-%m-%d %H:%M:%S"
        return local_times(time_ms, self.clock.zone).dt.to_string(form).to_list()

    def _thinned(self, values: Floats) -> tuple[list[str], Floats]:
        rows = charts.thin(values, self.buckets)
        return self._labels(self.track.time_ms[rows]), values[rows]

    def _drawdowns(self) -> list[Trace]:
        market = self._thinned(-self.track.buy_and_hold.drawdowns())
        return [
            charts.line("Buy and hold", *market, charts.MARKET, width=1) | {"showlegend": False},
            charts.area("Strategy", *self._thinned(-self.track.curve.drawdowns()), charts.BLUE),
        ]

    def _exposure(self) -> list[Trace]:
        """Where many bars share a pixel, draw their mean inside their range."""
        exposure = self.track.exposure()
        starts = charts.bucket_starts(len(exposure), self.buckets)
        times = self._labels(self.track.time_ms[starts])
        if not self._crowded:
            return [charts.area("Position", times, exposure, charts.BLUE, shape="vh")]
        low, high, total = (
            op.reduceat(exposure, starts) for op in (np.minimum, np.maximum, np.add)
        )
        mean = total / np.diff(starts, append=len(exposure))
        return [
            *charts.band(times, low, high, charts.BLUE),
            charts.line("Mean position", times, mean, charts.BLUE, width=1) | {"showlegend": False},
        ]

    def _costs(self) -> Trace:
        fills = self.track.fills
        paid = np.concatenate([[0.0], np.cumsum(fills["fee"] + fills["slippage"])])
        close_ms = self.track.time_ms + self.clock.interval_ms
        so_far = paid[np.searchsorted(fills["time_ms"], close_ms, side="right")]
        return charts.area("Costs", *self._thinned(so_far), charts.AMBER)

    def _marks(
        self, name: str, events: Sequence[RecordedEvent], colour: str, symbol: str, size: int
    ) -> list[Trace]:
        """Mark events on the equity curve, each at the bar in which it fell."""
        shown = [events[index] for index in charts.bucket_starts(len(events), _MOST_MARKS)[:-1]]
        shown += events[-1:]
        if not shown:
            return []
        after = np.searchsorted(self.track.time_ms, [event.time_ms for event in shown], "right")
        rows = np.maximum(after - 1, 0)
        times, equity = self._labels(self.track.time_ms[rows]), self.track.curve.equity[rows]
        marks = {
            "mode": "markers",
            "marker": {"color": colour, "symbol": symbol, "size": size},
            # Plotly reads a few HTML tags, links among them.
            "text": [escape(f"{e.subject}: {e.detail}", quote=False) for e in shown],
            "hovertemplate": "%{text}",
        }
        return [charts.line(name, times, equity, colour) | marks]
