"""The files that are made from a run's journal."""

import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import polars as pl

from service.errors import UserError
from service.journal.database import open_readonly
from service.research.formats import stamps
from service.research.record import BookRecord, RunRecord, read_run
from service.research.report import render_report
from service.research.summary import summarise
from service.research.verdict import Summary

REPORT_FILE = "report.html"


def write_results(folder: Path) -> Summary:
    """Write decisions.csv, summary.json and report.html beside the journal, each atomically."""
    with closing(open_readonly(folder)) as connection:
        run = read_run(connection)
    summary = summarise(run)
    with replacing(folder / "decisions.csv") as path:
        _decisions(run).write_csv(path, float_scientific=False)
    write_text(folder / "summary.json", to_json(summary))
    write_text(folder / REPORT_FILE, render_report(run, summary))
    return summary


def to_json(summary: Summary) -> str:
    return json.dumps(summary, indent=2, allow_nan=False) + "\n"


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft that takes the file's place once it is whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error}. Free space or mend permissions.") from error
    finally:
        if draft.exists():
            draft.unlink()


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
