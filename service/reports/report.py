"""The HTML report of a run: replay, paper or live."""

from pathlib import Path

from service.reports import tables
from service.reports.halts import halts_in
from service.reports.pages import write_page
from service.reports.record import BookRecord, MarketRecord, RunRecord
from service.reports.summary import finest_terms
from service.reports.timeline import MOST_BARS, timeline
from service.reports.verdict import Summary


def write_report(path: Path, run: RunRecord, summary: Summary) -> None:
    halts, clock = halts_in(run.events), finest_terms(run.books)
    book_charts = {}
    if len(run.books) == 1:
        total = timeline(run.total, clock, halts, _only_market(run.books[0]))
    else:
        total = timeline(run.total, clock, [halt for halt in halts if halt.book is None])
        # The books share one allowance of bars, so that a page of many opens as fast as one.
        most_bars = MOST_BARS if summary["bars"] <= MOST_BARS else MOST_BARS // len(run.books)
        for book in run.books:
            own = [halt for halt in halts if halt.book in (None, book.terms.name)]
            market = _only_market(book)
            book_charts[book.terms.name] = timeline(book.track, book.terms, own, market, most_bars)
    write_page(
        path,
        "report.html",
        summary=summary,
        tables=tables,
        total_chart=total,
        book_charts=book_charts,
    )


def _only_market(book: BookRecord) -> MarketRecord | None:
    return None if book.is_portfolio else book.markets[0]
