"""`tillerd study`: each source's experiments, over several seeds, on your own file."""

from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from adapters.files.options import ReadOptions
from service.cli import options
from service.cli.demo import write_sample_prices
from service.cli.option_groups import with_option_groups
from service.cli.workbench import open_workbench
from service.errors import UserError

if TYPE_CHECKING:
    from service.research.studies.document import Study
    from service.research.studies.trials import Market
    from service.research.studies.workbench import Workbench

_PAPER_COST_BPS = 1.0
_SEEDS, _QUICK_SEEDS = 5, 2

app = typer.Typer(
    help="Repeat the experiments of a method's source, and say which of its claims hold.",
    epilog="Example: tillerd study rrl bars_5min.csv --instrument HSI --out studies/rrl",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Out = Annotated[
    Path, typer.Option(metavar="DIR", help="The folder. An interrupted study goes on from it.")
]
Quick = Annotated[bool, typer.Option("--quick", help="A rough first look, in a minute or two.")]
Seeds = Annotated[
    int | None, typer.Option(metavar="N", min=1, max=100, help="Default: 5, or 2 with --quick.")
]
Workers = Annotated[int | None, typer.Option(metavar="N", min=1, help="Default: every core.")]
RayAddress = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster, and not here.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a finished study in DIR.")]
FirstDay = Annotated[date | None, options.date_option("--from", "Leave out earlier days.")]
LastDay = Annotated[date | None, options.date_option("--to", "Leave out later days.")]


@app.command("lstm-ddpg")
@with_option_groups
def lstm_ddpg(
    file: options.PriceFile,
    out: Out,
    reading: ReadOptions,
    instrument: options.InstrumentName = None,
    contracts: options.Contracts = None,
    cost_bps: options.CostBps = None,
    first_day: FirstDay = None,
    last_day: LastDay = None,
    train_until: Annotated[
        date | None, options.date_option("--train-until", "The last day to train on.")
    ] = None,
    validate_until: Annotated[
        date | None, options.date_option("--validate-until", "The last day before the test.")
    ] = None,
    also: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Another market; may be repeated. Default: the S&P 500."),
    ] = None,
    quick: Quick = False,
    seeds: Seeds = None,
    workers: Workers = None,
    ray_address: RayAddress = None,
    overwrite: Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Compare rewards, position sizes, inputs and markets, on daily bars.

    By default the last 18 years are split 12 : 3 : 3 into training, validation and test, and a
    plain file costs the paper's 1 bp per side.

    Example: tillerd study lstm-ddpg daily.csv --out studies/lstm-ddpg
    """
    from service.research.studies.lstm_ddpg import Plan, run_study, split

    plain_bps = _PAPER_COST_BPS if cost_bps is None else cost_bps
    market = _market(
        file,
        (first_day, last_day),
        contracts,
        read=reading,
        instrument=instrument,
        cost_bps=cost_bps if instrument else plain_bps,
    )
    periods = split(market, train_until, validate_until)
    others = [_market(path, cost_bps=plain_bps) for path in also or ()] or [_sp500(plain_bps)]
    plan = Plan(market, periods, others, _seeds(seeds, quick), quick)
    _conduct(partial(run_study, plan), out, workers, ray_address, overwrite, as_json)


@app.command()
@with_option_groups
def rrl(
    file: options.PriceFile,
    out: Out,
    reading: ReadOptions,
    instrument: options.InstrumentName = None,
    contracts: options.Contracts = None,
    periods: options.Periods = None,
    cost_bps: options.CostBps = None,
    first_day: FirstDay = None,
    last_day: LastDay = None,
    threshold_points: Annotated[
        float | None,
        typer.Option(
            metavar="X", help="The least move to forecast. Default: 10 on HSI, else 4 bp."
        ),
    ] = None,
    horizon: Annotated[
        str, typer.Option(metavar="SPAN", help="The time for that move, rounded up to whole bars.")
    ] = "1m",
    quick: Quick = False,
    seeds: Seeds = None,
    workers: Workers = None,
    ray_address: RayAddress = None,
    overwrite: Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Compare RRL with classifiers, momentum and an oracle, on intraday bars.

    It then varies RRL's settings, its fills and its costs, and looks at the stressed months.

    Example: tillerd study rrl bars_5min.csv --instrument HSI --out studies/rrl
    """
    from adapters.intervals import parse_interval
    from service.research.studies.rrl import run_study
    from service.research.studies.rrl_trials import Plan

    market = _market(
        file,
        (first_day, last_day),
        contracts,
        read=reading,
        instrument=instrument,
        periods=options.period_names(periods),
        cost_bps=cost_bps,
    )
    plan = Plan.of(market, threshold_points, parse_interval(horizon), _seeds(seeds, quick), quick)
    _conduct(partial(run_study, plan), out, workers, ray_address, overwrite, as_json)


def _seeds(seeds: int | None, quick: bool) -> int:
    return seeds or (_QUICK_SEEDS if quick else _SEEDS)


def _market(
    file: Path,
    days: tuple[date | None, date | None] = (None, None),
    contracts: Path | None = None,
    **book: Any,
) -> "Market":
    from service.configuration import settings_from_options
    from service.planning import book_tape
    from service.research.studies.trials import Market

    settings = settings_from_options(books=[{"file": file, "strategy": "buy-and-hold", **book}])
    tape = book_tape(settings.books[0], contracts).until(days[1])
    market = Market(tape.instrument.name, tape).since(days[0])
    if not len(market.bars):
        raise UserError(f"{file} has no bars between --from and --to.")
    return market


def _sp500(cost_bps: float) -> "Market":
    with TemporaryDirectory() as folder:
        path = Path(folder, "S&P 500.csv")
        write_sample_prices(path)
        return _market(path, cost_bps=cost_bps)


def _conduct(
    run_study: Callable[["Workbench"], "Study"],
    out: Path,
    workers: int | None,
    ray_address: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    from service.research.studies.publishing import JSON_FILE, PAGE_FILE, print_study, publish

    with open_workbench(out, workers, ray_address) as workbench:
        study = publish(run_study, workbench, overwrite)
    if as_json:
        typer.echo((out / JSON_FILE).read_text(encoding="utf-8"), nl=False)
    else:
        print_study(study)
    typer.echo(f"The study is {out / PAGE_FILE}", err=True)
