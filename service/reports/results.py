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
    _write_csv(folder / DECISIONS_FILE, _decisions(run))
    write_text(folder / SUMMARY_FILE, to_json(summary))
    write_report(folder / REPORT_FILE, run, summary)
    return summary


def _write_csv(path: Path, table: pl.DataFrame) -> None:
    """Write whole numbers without a point, and small ones without an exponent."""
    numbers = [column for column in table if column.dtype == pl.Float64]
    whole = [
        column for column in numbers if ((column.round() == column) & (column.abs() < 2**53)).all()
    ]
    table = table.with_columns(column.cast(pl.Int64) for column in whole)
    # Polars takes three times as long when told to write no exponent, and uses one only here.
    tiny = any(
        column.abs().is_between(0, 1e-5, "none").any()
        for column in numbers
        if column.name != "target"
    )
    with writing(path) as draft, draft.open("wb") as file:
        table.write_csv(file, float_scientific=False if tiny else None)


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
