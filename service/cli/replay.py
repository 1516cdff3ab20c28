"""`tillerd replay`: a strategy over a file of bars."""

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from adapters.files.options import ReadOptions
from service.cli import options
from service.cli.file_options import with_file_options
from service.cli.progress import progress_bar

if TYPE_CHECKING:
    from service.research.verdict import Summary
    from service.settings import Settings


@with_file_options
def replay(
    file: options.PriceFile,
    strategy: options.StrategyName,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    reading: ReadOptions,
    model: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A bundle from `tillerd train`.")
    ] = None,
    preset: options.Preset = "default",
    changes: options.Changes = None,
    instrument: options.InstrumentName = None,
    contracts: options.Contracts = None,
    periods: options.Periods = None,
    capital: Annotated[
        float | None, typer.Option(metavar="N", help="Default: 1,000,000, or 20 lots if more.")
    ] = None,
    first_day: Annotated[
        date | None, options.date_option("--from", "The first day. Earlier bars are history.")
    ] = None,
    last_day: Annotated[date | None, options.date_option("--to", "The last day.")] = None,
    fill: Annotated[
        Literal["next-open", "close"], typer.Option(help="Where orders fill. The close flatters.")
    ] = "next-open",
    cost_bps: options.CostBps = None,
    band: Annotated[
        float | None, typer.Option(metavar="X", help="The no-trade band. Default: 0.05.")
    ] = None,
    leverage: Annotated[float, typer.Option(metavar="X", help="Exposure at a target of 1.")] = 1,
    max_drawdown: Annotated[
        float | None, typer.Option(metavar="FRACTION", help="Halt at this drawdown. Default: 0.2.")
    ] = None,
    max_daily_loss: Annotated[
        float | None, typer.Option(metavar="FRACTION", help="Sit out the day. Default: 0.05.")
    ] = None,
    no_kill_switches: Annotated[
        bool, typer.Option("--no-kill-switches", help="Never halt for a loss.")
    ] = False,
    retrain_days: Annotated[
        int | None, typer.Option(metavar="N", help="Retrain every N trading days.")
    ] = None,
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
    from service.configuration import settings_from_options
    from service.research.results import to_json
    from service.research.terminal import print_summary

    book = {
        "file": file,
        "read": reading,
        "strategy": strategy,
        "model": model,
        "preset": preset,
        "options": options.strategy_options(changes),
        "instrument": instrument,
        "periods": options.period_names(periods),
        "capital": capital,
        "cost_bps": cost_bps,
        "band": band,
        "leverage": leverage,
        "seed": seed,
        "variants_tried": variants_tried,
        "retrain": {"every_days": retrain_days},
    }
    risk = {
        "kill_switches": not no_kill_switches,
        "max_drawdown": max_drawdown,
        "max_daily_loss": max_daily_loss,
    }
    settings = settings_from_options(
        state_dir=out,
        contracts_file=contracts,
        books=[book],
        risk=risk,
        replay={"speed": speed, "fill": fill, "from": first_day, "to": last_day},
    )
    summary = replay_and_report(settings, overwrite=overwrite)
    if as_json:
        typer.echo(to_json(summary), nl=False)
    else:
        print_summary(summary)
    typer.echo(f"The report is {out / 'report.html'}", err=True)


def replay_and_report(settings: "Settings", *, overwrite: bool) -> "Summary":
    from service.monitoring.logs import configure_logging
    from service.replaying import replay_to_folder
    from service.research.results import write_results

    configure_logging(settings.log)
    with progress_bar(f"Replaying {settings.books[0].strategy}") as progress:
        replay_to_folder(
            settings, progress, lambda line: typer.echo(line, err=True), overwrite=overwrite
        )
    return write_results(settings.state_dir)
