"""`tillerd audit`: do the journal's bars and models still give its decisions?"""

from contextlib import closing

import typer

from adapters.times.wall_clock import utc_moment
from service.cli import options
from service.journal.database import open_readonly
from service.reports.progress import progress_bar

_SHOWN_DIFFERENCES = 50


def audit(folder: options.RunFolder) -> None:
    """Recompute each journaled decision, and show any that differs. Exits with 1 if one does.

    Example: tillerd audit runs/momentum
    """
    from service.journal import audit as auditing

    with closing(open_readonly(folder)) as connection, progress_bar("Recomputing") as progress:
        result = auditing.audit(connection, folder, progress)
    for found in result.differences[:_SHOWN_DIFFERENCES]:
        time = utc_moment(found.time_ms).isoformat()
        typer.echo(
            f"{found.book} {time} model {found.model}: the journal has {found.journaled}, "
            f"and the model gives {found.recomputed}"
        )
    count = len(result.differences)
    typer.echo(
        f"{result.decisions:,} decisions recomputed: {f'{count:,}' if count else 'none'} differ."
    )
    if count:
        raise typer.Exit(1)
