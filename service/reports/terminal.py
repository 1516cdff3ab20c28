"""A result in the terminal. Everything is printed as Text, so that no name is read as markup."""

from collections.abc import Iterable

from rich import box
from rich.columns import Columns
from rich.console import Console
from rich.table import Table
from rich.text import Text

from service.reports import tables
from service.reports.verdict import Summary

_STYLES = {"edge": "bold green", "losing": "bold red", "in-sample": "bold red"}
_END_ROWS = 5


def print_summary(summary: Summary) -> None:
    console = Console(highlight=False)
    print_lines(console, summary["in_sample"], "bold red")
    print_heading(console, tables.title(summary), tables.period(summary))
    if halts := tables.lasting_halts(summary):
        print_lines(console, [*halts, ""], "bold red")
    if "books" in summary:
        print_tables(console, tables.books(summary))
    print_verdict(console, summary["verdict"])
    console.line()
    print_tables(console, tables.figures(summary), tables.activity(summary))
    for table in tables.parts(summary).values():
        print_tables(console, _best_and_worst(table))
    print_lines(console, [*tables.passing_halts(summary), *summary["notices"]], "yellow")
    print_lines(console, tables.assumptions(summary), "dim")


def _best_and_worst(table: tables.Table) -> tables.Table:
    if (hidden := len(table.rows) - 2 * _END_ROWS) < 2:
        return table
    gap = [f"{hidden} more"]
    return tables.Table(table.header, [*table.rows[:_END_ROWS], gap, *table.rows[-_END_ROWS:]])


def print_heading(console: Console, title: str, period: str) -> None:
    console.print(Text.assemble((title, "bold"), f"  {period}\n"))


def print_verdict(console: Console, verdict: Summary) -> None:
    console.print(Text(verdict["headline"], _STYLES.get(verdict["finding"], "bold yellow")))
    print_lines(console, (f"  {reason}" for reason in verdict["reasons"]))


def print_tables(console: Console, *side_by_side: tables.Table) -> None:
    console.print(Columns(map(_draw, side_by_side), padding=(1, 3)))
    console.line()


def _draw(table: tables.Table) -> Table:
    drawn = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column, label in enumerate(table.header):
        drawn.add_column(Text(label), justify="right" if column else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(Text, row))
    return drawn


def print_lines(console: Console, lines: Iterable[str], style: str = "") -> None:
    for line in lines:
        console.print(Text(line, style), soft_wrap=True)
