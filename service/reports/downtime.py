"""When no daemon ran, and which bars came too late to be traded."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any, NamedTuple

import polars as pl

from adapters.support.wording import counted
from adapters.times.wall_clock import iso_time
from service.events import EventKind
from service.journal.history import StoredEvent
from service.reports.formats import how_often
from service.reports.record import RecordedEvent, RunRecord


class Span(NamedTuple):
    from_ms: int
    to_ms: int


def downtime_in(events: Iterable[StoredEvent | RecordedEvent]) -> list[Span]:
    return [Span(int(x.subject), x.time_ms) for x in events if x.kind == EventKind.DOWNTIME]


def is_missed(limits: pl.Series) -> pl.Series:
    return limits.str.contains("missed", literal=True)


def summarise_downtime(run: RunRecord) -> dict[str, Any]:
    """A backtest has none, so its decisions are not searched."""
    spans, markets = downtime_in(run.events), (x for book in run.books for x in book.markets)
    searched = markets if run.facts.get("mode") != "replay" else ()
    return {
        "seconds": sum(span.to_ms - span.from_ms for span in spans) / 1000,
        "missed_bars": sum(int(is_missed(market.limits).sum()) for market in searched),
        "periods": [{"from": iso_time(x.from_ms), "to": iso_time(x.to_ms)} for x in spans],
    }


def downtime_notices(downtime: dict[str, Any]) -> list[str]:
    lines, periods = [], downtime["periods"]
    if periods:
        lines.append(
            f"The daemon was down {how_often(len(periods))}, for "
            f"{timedelta(seconds=round(downtime['seconds']))} in all. The last time was from "
            f"{periods[-1]['from']} to {periods[-1]['to']}."
        )
    if missed := downtime["missed_bars"]:
        lines.append(
            f"{counted(missed, 'bar')} came too late to be traded. decisions.csv marks each as "
            "missed, and `tillerd tracking` says what that cost."
        )
    return lines
