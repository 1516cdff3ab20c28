"""The files that are made from a run's journal."""

from contextlib import closing
from pathlib import Path

import polars as pl

from service.journal.database import open_readonly
from service.reports.formats import stamps
from service.reports.output import to_json, write_text, writing
from service.reports.record import BookRecord, RunRecord, read_run
from service.reports.report import write_report
from service.reports.summary import summarise
from service.reports.verdict import Summary
from strategies.policy import Floats

RESULT_FILES = DECISIONS_FILE, SUMMARY_FILE, REPORT_FILE = (
    "decisions.csv",
    "summary.json",
    "report.html",
)


def write_results(folder: Path) -> Summary:
    """Write decisions.csv, summary.json and report.html beside the journal, each atomically."""
    with closing(open_readonly(folder)) as connection:
        run = read_run(connection)
    summary = summarise(run)
    _write_csv(folder / DECISIONS_FILE, _decisions(run))
    write_text(folder / SUMMARY_FILE, to_json(summary))
    write_report(folder / REPORT_FILE, run, summary)
    return summary


def _write_csv(path: Path, table: pl.DataFrame) -> None:
    with writing(path) as draft, draft.open("wb") as file:
        table.write_csv(file)


def _as_ordered(quantities: Floats) -> pl.Series:
    """Write quantities as an order does, with no exponent and no ".0"."""
    numbers = pl.Series(quantities)
    distinct = numbers.unique()
    texts = pl.DataFrame([distinct]).write_csv(include_header=False, float_scientific=False)
    return numbers.replace_strict(distinct, texts.split(), return_dtype=pl.String)


def _decisions(run: RunRecord) -> pl.DataFrame:
    tables = [_book_decisions(book) for book in run.books]
    if len(tables) > 1:
        names = (pl.lit(_as_text(book.terms.name)) for book in run.books)
        tables = [table.with_columns(book=name) for table, name in zip(tables, names, strict=True)]
    has_portfolio = any(book.is_portfolio for book in run.books)
    return pl.concat(tables).drop([] if has_portfolio else ["market"])


def _book_decisions(book: BookRecord) -> pl.DataFrame:
    """A portfolio's rows are by time, and then by market."""
    table = pl.concat(
        pl.DataFrame(
            {
                "time": market.time_ms,
                "market": _as_text(market.terms.name),
                "close": market.close,
                "target": pl.Series(market.target, nan_to_null=True),
                "position": market.position,
                "equity": market.equity,
                "model": market.model,
            }
        )
        for market in book.markets
    ).sort("time", maintain_order=True)
    times = stamps(book.track.time_ms, book.terms.zone, book.terms.interval_ms)
    return table.with_columns(
        time=times.gather(book.track.time_ms.searchsorted(table["time"].to_numpy())),
        position=_as_ordered(table["position"].to_numpy()),
    )


def _as_text(name: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
