"""`tillerd train`: a model bundle from a file of bars."""

import sys
from datetime import date
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from adapters.files.options import ReadOptions
from service.cli import options
from service.cli.option_groups import BookOptions, with_option_groups
from service.reports.progress import progress_bar


@with_option_groups
def train(
    file: options.PriceFile,
    choice: BookOptions,
    out: Annotated[Path, typer.Option(metavar="PATH", help="The bundle to write: one file.")],
    reading: ReadOptions,
    first_day: Annotated[
        date | None, options.date_option("--from", "The first day to train on.")
    ] = None,
    train_until: Annotated[
        date | None, options.date_option("--train-until", "The last day to train on.")
    ] = None,
    validate_until: Annotated[
        date | None, options.date_option("--validate-until", "The last day to validate on.")
    ] = None,
    seed: options.Seed = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace PATH.")] = False,
) -> None:
    """Train a model and write its bundle.

    Given one date or none, lstm-ddpg validates on the last fifth of its bars. Without --from, rrl
    trains on the last 30 trading days.

    Example: tillerd train prices.csv --strategy lstm-ddpg --out model.safetensors
    --train-until 2014-06-30 --validate-until 2017-06-30
    """
    from service.config.loading import backtest_settings
    from service.models.training import train_to_file

    settings = backtest_settings(
        file=file, read=reading, seed=seed, contracts_file=choice.contracts, **choice.table()
    )
    with progress_bar(f"Training {choice.strategy}") as progress:
        # `print` goes above the bar, where `typer.echo` would write across it.
        trained = train_to_file(
            settings,
            out,
            progress,
            partial(print, file=sys.stderr),
            overwrite=overwrite,
            first_day=first_day,
            train_until=train_until,
            validate_until=validate_until,
        )
    typer.echo(f"Wrote model {trained.id} to {out}.\n{trained.description}")
