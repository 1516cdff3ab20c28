"""Options that travel together, declared once for every command that takes them."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_origin

import typer

from service.cli import options

_READING_HELP = {
    "zone": "Zone of stamps that state none, such as Asia/Shanghai. Default: the instrument's.",
    "stamps": "Whether the file's stamps mark each bar's open or its close.",
    "date_order": "Order of day, month and year in dates such as 01/02/2024.",
    "decimal": "Decimal mark in numbers such as 1,234.",
    "duplicates": "Which row to keep where different rows have one stamp.",
    "select": "Instrument to read from a file that holds several.",
    "bad_prices": "Drop rows whose close is zero, negative or unreadable.",
    "interval": "Resample finer bars to this interval, such as 5m, 1h or 1d.",
    "columns": "Columns by name or by number from 1, such as time=Day,close=5.",
    "sheet": "Sheet to read from a workbook that has prices on several.",
}


def _strategy_names() -> list[str]:
    from strategies.catalog import strategy_names

    return strategy_names()


@dataclass(frozen=True)
class BookOptions:
    """Which strategy meets which market."""

    strategy: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="lstm-ddpg, rrl, momentum or buy-and-hold.",
            autocompletion=_strategy_names,
        ),
    ]
    preset: Annotated[
        str, typer.Option(metavar="NAME", help='"paper" trains as the method\'s source does.')
    ] = "default"
    changes: options.Changes = None
    instrument: options.InstrumentName = None
    periods: options.Periods = None
    cost_bps: options.CostBps = None

    def table(self) -> dict[str, Any]:
        return {
            "strategy": self.strategy,
            "preset": self.preset,
            "options": options.strategy_options(self.changes),
            "instrument": self.instrument,
            "periods": options.period_names(self.periods),
            "cost_bps": self.cost_bps,
        }


@dataclass(frozen=True)
class TradingOptions:
    """How its targets are traded."""

    capital: Annotated[
        float | None, typer.Option(metavar="N", help="Default: 1,000,000, or 20 lots if more.")
    ] = None
    band: Annotated[
        float | None, typer.Option(metavar="X", help="The no-trade band. Default: 0.05.")
    ] = None
    leverage: Annotated[float, typer.Option(metavar="X", help="Exposure at a target of 1.")] = 1
    retrain_days: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Retrain every N trading days.")
    ] = None
    max_drawdown: Annotated[
        float | None, typer.Option(metavar="FRACTION", help="Halt at this drawdown. Default: 0.2.")
    ] = None
    max_daily_loss: Annotated[
        float | None, typer.Option(metavar="FRACTION", help="Sit out the day. Default: 0.05.")
    ] = None
    no_kill_switches: Annotated[
        bool, typer.Option("--no-kill-switches", help="Never halt for a loss.")
    ] = False

    def book_table(self) -> dict[str, Any]:
        sizing = {"capital": self.capital, "band": self.band, "leverage": self.leverage}
        return {**sizing, "retrain": {"every_days": self.retrain_days}}

    def risk_table(self) -> dict[str, Any]:
        limits = {"max_drawdown": self.max_drawdown, "max_daily_loss": self.max_daily_loss}
        return {**limits, "kill_switches": not self.no_kill_switches}


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Turn each parameter whose type is a dataclass into one option for each of its fields."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command, eval_str=True).parameters.values():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            parameters += map(_option, dataclasses.fields(parameter.annotation))
        else:
            parameters.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))
    parameters.sort(key=lambda parameter: parameter.name in _READING_HELP)  # seldom needed: last

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        for name, group in groups.items():
            fields = dataclasses.fields(group)
            arguments[name] = group(**{field.name: arguments.pop(field.name) for field in fields})
        command(**arguments)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _option(field: dataclasses.Field[Any]) -> inspect.Parameter:
    annotation: Any = field.type
    if get_origin(annotation) is not Annotated:  # adapters know nothing of the command line
        annotation = Annotated[annotation, typer.Option(help=_READING_HELP[field.name])]
    default = inspect.Parameter.empty if field.default is dataclasses.MISSING else field.default
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )
