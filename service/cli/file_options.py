"""The reading options, declared once for every command that takes a price file."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from adapters.files.options import ReadOptions

_HELP = {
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


def with_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Turn the command's parameter of type `ReadOptions` into one option for each field."""
    own = list(inspect.signature(command, eval_str=True).parameters.values())
    target = next(parameter for parameter in own if parameter.annotation is ReadOptions)
    own.remove(target)
    added = [_option(field) for field in dataclasses.fields(ReadOptions)]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        options = ReadOptions(**{option.name: arguments.pop(option.name) for option in added})
        command(**arguments, **{target.name: options})

    run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *added]}
    return run


def _option(field: dataclasses.Field[Any]) -> inspect.Parameter:
    annotation = Annotated[field.type, typer.Option(help=_HELP[field.name])]  # type: ignore[name-defined]
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
