"""`tillerd replay`: a strategy over a file of bars."""

import gc
import sys
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from adapters.files.options import ReadOptions
from service.cli import options
from service.cli.option_groups import BookOptions, TradingOptions, with_option_groups
from service.cli.report import show_results
from service.reports.progress import progress_bar

if TYPE_CHECKING:
    from service.config.schema import Settings

# Imports and journal rows are many objects in no cycle, which the usual 700 would walk in vain.
_OBJECTS_PER_COLLECTION = 100_000


@with_option_groups
def replay(
    file: options.PriceFile,
    choice: BookOptions,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    trading: TradingOptions,
    reading: ReadOptions,
    model: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A bundle from `tillerd train`.")
    ] = None,
    any_market: Annotated[
        bool, typer.Option("--any-market", help="Allow a --model of another market.")
    ] = False,
    first_day: Annotated[
        date | None,
        options.time_option("--from", "The first day or time. Earlier bars are history."),
    ] = None,
    last_day: Annotated[date | None, options.time_option("--to", "The last day or time.")] = None,
    fill: Annotated[
        Literal["next-open", "close"], typer.Option(help="Where orders fill. The close flatters.")
    ] = "next-open",
    seed: options.Seed = 0,
    variants_tried: Annotated[
        int, typer.Option(metavar="N", help="How many variants you tried. The verdict pays for it.")
    ] = 1,
    speed: Annotated[
        float | None, typer.Option(metavar="X", help="Bars a second. Default: flat out.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier replay in DIR.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Trade a file of bars on paper, through the real trader, and report the result.

    A learner without --model first trains on the bars before it starts to trade.

    Example: tillerd replay prices.csv --strategy momentum --out runs/momentum
    """
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    from service.config.loading import settings_from_options

    book = {"file": file, "read": reading, **choice.table(), **trading.book_table()}
    book |= {
        "model": model,
        "any_market": any_market,
        "seed": seed,
        "variants_tried": variants_tried,
    }
    settings = settings_from_options(
        state_dir=out,
        contracts_file=choice.contracts,
        books=[book],
        risk=trading.risk_table(),
        replay={"speed": speed, "fill": fill, "from": first_day, "to": last_day}
        | trading.currency_table(),
    )
    try:
        play(settings, overwrite=overwrite)
        show_results(out, as_json=as_json)
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command goes on from here.", err=True)
        raise


def play(settings: "Settings", *, overwrite: bool = False) -> None:
    from service.engine.backtest.command import replay_to_folder
    from service.monitoring.logs import configure_logging

    configure_logging(settings.log)
    with progress_bar(f"Replaying {settings.books[0].strategy}") as progress:
        # `print` goes above the bar, where `typer.echo` would write across it.
        replay_to_folder(
            settings, progress, lambda line: print(line, file=sys.stderr), overwrite=overwrite
        )
