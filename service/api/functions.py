"""The functions of the `tillerd` package. Each is the command of that name, without a terminal."""

import asyncio
import warnings
from collections.abc import Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, TypeVar, Unpack

import numpy as np
import polars as pl

from adapters.files.tape import Tape
from adapters.position_table import Held
from adapters.times.hours import DAY_MS
from service.api.keywords import (
    Day,
    PathName,
    ReadKeywords,
    ReplayKeywords,
    SignalKeywords,
    Table,
    TrainKeywords,
    as_day,
    settings_of,
)
from service.api.results import Comparison, Run, load_run
from service.config.resolving import book_tapes, tape_notes
from service.engine.backtest.command import replay_to_folder
from service.engine.backtest.next_open import Signal, next_orders
from service.models.training import TrainedModel, train_to_file
from service.reports import comparison
from service.reports.formats import local_times

Result = TypeVar("Result")

_RUN_NUMBERS = count(1)


def read_prices(prices: Table, **keywords: Unpack[ReadKeywords]) -> pl.DataFrame:
    """Return clean bars, adjusted for splits, dividends and rolls. Each repair is a warning."""
    settings = settings_of(prices, _new_folder(), keywords, ReadKeywords, strategy="")
    tapes = book_tapes(settings.books[0], settings.contracts_file)
    for note in tape_notes(tapes):
        warnings.warn(note, stacklevel=2)
    bars = pl.concat(map(_bars, tapes), how="vertical_relaxed")
    unused = [name for name in ("funding_rate", "carry") if not (bars[name] != 0).any()]
    return bars.drop(*unused, *([] if keywords.get("markets") else ["market"]))


def train(
    prices: Table,
    strategy: str,
    *,
    out: PathName | None = None,
    start: Day | None = None,
    train_until: Day | None = None,
    validate_until: Day | None = None,
    overwrite: bool = False,
    **keywords: Unpack[TrainKeywords],
) -> TrainedModel:
    """Train a model and write its bundle. Without `out`, the file lasts until Python exits."""
    folder = _new_folder()
    return train_to_file(
        settings_of(prices, folder, keywords, TrainKeywords, strategy=strategy),
        Path(out).expanduser() if out else folder / "model.safetensors",
        _ignore,
        lambda note: warnings.warn(note, stacklevel=4),
        overwrite=overwrite,
        first_day=as_day(start),
        train_until=as_day(train_until),
        validate_until=as_day(validate_until),
    )


def replay(
    prices: Table,
    strategy: str,
    *,
    out: PathName | None = None,
    overwrite: bool = False,
    **keywords: Unpack[ReplayKeywords],
) -> Run:
    """Backtest a strategy. Without `out`, the run's folder lasts until Python exits."""
    name = f"{Path(strategy).name}-{next(_RUN_NUMBERS)}"  # which labels it in a comparison
    folder = Path(out).expanduser() if out else _new_folder() / name
    settings = settings_of(
        prices, folder, keywords, ReplayKeywords, strategy=strategy, state_dir=folder
    )
    _wait_for(replay_to_folder(settings, _ignore, _ignore, overwrite=overwrite, is_embedded=True))
    return load_run(folder)


def signal(
    prices: Table,
    strategy: str,
    *,
    capital: float,
    position: float | Mapping[str, float] | None = None,
    **keywords: Unpack[SignalKeywords],
) -> Signal:
    """Say what to trade at the next open. For several markets, give `position` by their names."""
    settings = settings_of(
        prices, _new_folder(), keywords, SignalKeywords, strategy=strategy, capital=capital
    )
    if isinstance(position, Mapping):
        held = [Held(market, float(quantity)) for market, quantity in position.items()]
    else:
        held = [] if position is None else [Held(None, float(position))]
    return _wait_for(next_orders(settings, held, _ignore))


def compare(*runs: Run | PathName, out: PathName | None = None) -> Comparison:
    """Set runs side by side, and test each against the first. `out` names the page to write."""
    compared = comparison.compare([Path(run).expanduser() for run in runs])
    page = Path(out).expanduser() if out else _new_folder() / "comparison.html"
    compared.write_page(page)
    return Comparison.of(compared.result, page)


def _bars(tape: Tape) -> pl.DataFrame:
    """Prices are joined by ratio at each roll, and the last contract's are left as they are."""
    bars, joined = tape.bars, np.cumprod(tape.bars.roll_ratio)
    times = local_times(bars.time_ms, tape.instrument.hours.zone)
    prices = {x: getattr(bars, x) * (joined / joined[-1]) for x in ("open", "high", "low", "close")}
    others = {x: getattr(bars, x) for x in ("volume", "funding_rate", "carry")}
    time = times.dt.date() if bars.interval_ms >= DAY_MS else times
    return pl.DataFrame({"time": time, "market": tape.instrument.name, **prices, **others})


def _wait_for(work: Coroutine[Any, Any, Result]) -> Result:
    """A notebook's event loop is already running, so there the work gets a thread and a loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        loop = runner.get_loop()

        def run() -> Result:
            with runner:
                return runner.run(work)

        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(run).result()
            except KeyboardInterrupt:
                with suppress(RuntimeError):  # it may just have ended
                    loop.call_soon_threadsafe(lambda: [x.cancel() for x in asyncio.all_tasks(loop)])
                raise
    return asyncio.run(work)


@cache
def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="tillerd-")


def _new_folder() -> Path:
    return Path(mkdtemp(dir=_scratch().name))


def _ignore(*_: object) -> None:
    """There is no terminal to show progress in."""
