"""`tillerd explain`: one decision, from its inputs to its fills."""

from datetime import date
from typing import Annotated

import typer

from service.cli import options


def explain(
    folder: options.RunFolder,
    at: Annotated[
        date, options.time_option("--at", "A time within the bar, or a day for its last bar.")
    ],
    market: Annotated[
        str | None, typer.Option(metavar="NAME", help="A market or a book, if there are several.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Show why one decision came out as it did.

    It gives the inputs, the model, the forecast, each limit that applied, the orders and the
    fills. A time with no offset is in the market's zone.

    Example: tillerd explain runs/momentum --at 2020-03-16
    """
    from service.reports import explanation
    from service.reports.output import to_json

    found = explanation.explain(folder, at, market)
    text = to_json(found) if as_json else "\n".join(explanation.explanation_lines(found))
    typer.echo(text.rstrip("\n"))
