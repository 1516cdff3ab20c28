"""`tillerd data`: look into a price file, or fetch one."""

import json
from pathlib import Path
from typing import Annotated

import typer

from adapters.files.options import ReadOptions
from service.cli.file_options import with_file_options

app = typer.Typer(
    help="Look into a price file, or download one.",
    epilog="Example: tillerd data inspect prices.csv",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command(epilog="Example: tillerd data inspect hsi_1min.csv --instrument HSI --interval 5m")
@with_file_options
def inspect(
    file: Annotated[Path, typer.Argument(help="A price file, an archive or a folder of them.")],
    reading: ReadOptions,
    instrument: Annotated[
        str | None, typer.Option(help="IF, HSI or MHI: supplies the zone, hours and contracts.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show how a price file is understood, and what in it is dropped or odd."""
    from adapters.files.description import as_text, describe
    from adapters.market import Instrument

    traded = Instrument(file.name)
    if instrument is not None:
        from adapters.futures.contracts import load_instrument

        traded = load_instrument(instrument)
    description = describe(file, reading, traded)
    typer.echo(json.dumps(description, indent=2) if as_json else as_text(description))
