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
    with writing(folder / DECISIONS_FILE) as path, path.open("wb") as file:
        _decisions(run).write_csv(file, float_scientific=False)
    write_text(folder / SUMMARY_FILE, to_json(summary))
    write_report(folder / REPORT_FILE, run, summary)
    return summary


def _decisions(run: RunRecord) -> pl.DataFrame:
    if len(run.books) == 1:
        return _book_decisions(run.books[0])
    return pl.concat(
        _book_decisions(book).with_columns(book=pl.lit(_as_text(book.terms.name)))
        for book in run.books
    )


def _book_decisions(book: BookRecord) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "time": stamps(book.track.time_ms, book.terms.zone, book.terms.interval_ms),
            "close": book.close,
            "target": pl.Series(book.target, nan_to_null=True),
            "position": book.position,
            "equity": book.track.curve.equity,
            "model": book.model,
        }
    )


def _as_text(name: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
