"""`tillerd report`: the result of any run, from its journal."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A replay's folder, or a daemon's state folder.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Write the HTML report of a replay, a paper run or a live run.

    It renews report.html, summary.json and decisions.csv in DIR. The journal is only read, so
    the daemon may be running.

    Example: tillerd report runs/momentum
    """
    from service.research.output import to_json
    from service.research.results import REPORT_FILE, write_results
    from service.research.terminal import print_summary

    summary = write_results(folder)
    if as_json:
        typer.echo(to_json(summary), nl=False)
    else:
        print_summary(summary)
    typer.echo(f"Wrote {folder / REPORT_FILE}", err=True)
