"""`tillerd train`: a model bundle from a file of bars."""

import os
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from adapters.files.options import ReadOptions
from adapters.times.wall_clock import utc_moment
from service.cli import options
from service.cli.option_groups import BookOptions, with_option_groups
from service.errors import UserError
from service.reports.progress import progress_bar

if TYPE_CHECKING:
    from service.config.specs import BookPlan
    from strategies.bundle import Card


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
    from service.config.loading import settings_from_options
    from service.config.resolving import book_tapes, replay_plan, tape_notes
    from service.models.training import train_on
    from strategies.bundle import save_model

    _check_destination(out, file, overwrite=overwrite)
    book = {"file": file, "read": reading, "seed": seed, **choice.table()}
    (settings,) = settings_from_options(books=[book]).books
    with progress_bar("Reading"):
        tapes = book_tapes(settings, choice.contracts)
    plan = replay_plan(settings, tapes)
    for note in tape_notes(tapes):
        typer.echo(note, err=True)
    with progress_bar(f"Training {choice.strategy}") as progress:
        model = train_on(
            tapes,
            plan.strategy,
            seed,
            progress,
            first_day=first_day,
            train_until=train_until,
            validate_until=validate_until,
        )
    save_model(model, out)
    typer.echo(f"Wrote model {model.id} to {out}.")
    _describe(model.card, plan)


def _describe(card: "Card", plan: "BookPlan") -> None:
    def day(time_ms: int) -> date:
        return utc_moment(time_ms).astimezone(ZoneInfo(plan.instruments[0].hours.zone)).date()

    costs = plan.latest_costs
    typer.echo(f"Trained on {day(card.first_time_ms)} to {day(card.last_trained_ms)}, at {costs}.")
    if card.validation:
        figures = ", ".join(f"{k.replace('_', ' ')} {v:.4g}" for k, v in card.validation.items())
        held_out = card.last_seen_ms > card.last_trained_ms
        scope = f"Validated to {day(card.last_seen_ms)}" if held_out else "Within those bars"
        typer.echo(f"{scope}: {figures}.")
    typer.echo(f"Only bars after {day(card.last_seen_ms)} can show whether it has an edge.")


def _check_destination(out: Path, prices: Path, *, overwrite: bool) -> None:
    """Find out now, and not after the training, that the bundle cannot be written."""
    if out.is_dir() or out.resolve() == prices.resolve():
        what = "a folder" if out.is_dir() else "the file of prices"
        raise UserError(f"{out} is {what}. Give --out a name such as model.safetensors.")
    if out.exists() and not overwrite:
        raise UserError(f"{out} already exists. Name a new file, or add --overwrite.")
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UserError(f"{folder} is no folder that you can write to. Choose another --out.")
