"""Running the loop on arrays: compiled by numba, or as plain Python where that is quicker.

Both run the same source and give the same numbers. Loading the compiled loop takes as long as
Python needs for some tens of thousands of bars, so a small backtest never imports numba.
"""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, get_args, get_type_hints

import numpy as np
from numpy.typing import NDArray

from service.engine.backtest import loop
from service.execution import paper, planning
from service.portfolio import account, allocation, sizing
from service.risk import caps, loss_limits, switches

Records = NDArray[np.void]
COMPILE_FROM_BARS = 30_000

_CORE = (account, sizing, allocation, caps, loss_limits, switches, planning, paper, loop)
_KINDS = [get_args(hint)[0] for hint in get_type_hints(loop.Backtest).values()]


@cache
def dtype_of(kind: type) -> np.dtype[np.void]:
    return np.dtype([(each.name, each.type) for each in fields(kind)], align=True)


def pack(kind: type, records: Sequence[object]) -> Records:
    """Return dataclasses as an array with the same fields."""
    dtype = dtype_of(kind)
    return np.array(list(map(attrgetter(*dtype.names or ()), records)), dtype)


def unpack(array: Records, records: Sequence[object]) -> None:
    """Copy an array's values back into the dataclasses that it was packed from."""
    for record, values in zip(records, array.tolist(), strict=True):
        for name, value in zip(array.dtype.names or (), values, strict=True):
            setattr(record, name, value)


class Player:
    """Plays runs of bars. It takes and returns the arrays by their names in `loop.Backtest`."""

    _bars_so_far = 0  # in this process, where a study runs many small backtests

    def __init__(self, bars: int, on_compiling: Callable[[], None]) -> None:
        """`on_compiling` is called if the cache has no compiled loop, which then takes a while."""
        Player._bars_so_far += bars
        self._play: Callable[[Sequence[Records]], bool] = _interpreted_play
        if bars and Player._bars_so_far >= COMPILE_FROM_BARS:
            self._play = partial(_compiled_play, on_compiling=on_compiling)

    def play(self, **arrays: Records) -> dict[str, Records]:
        """The logs of fills and notes grow as needed, and come back cut to their entries."""
        markets, bars = len(arrays["cursors"]), len(arrays["bars"])
        arrays["fills"] = np.zeros(bars + loop.FILLS_PER_STEP * markets, dtype_of(loop.FillRow))
        arrays["notes"] = np.zeros(2 * loop.NOTES_PER_STEP * markets, dtype_of(loop.Note))
        while not self._play([arrays[name] for name in loop.Backtest._fields]):
            for log, room in ("fills", loop.FILLS_PER_STEP), ("notes", loop.NOTES_PER_STEP):
                if arrays["tally"][log][0] + room * markets > len(arrays[log]):
                    arrays[log] = np.resize(arrays[log], 4 * len(arrays[log]))
        return arrays | {log: arrays[log][: arrays["tally"][log][0]] for log in ("fills", "notes")}


def _interpreted_play(arrays: Sequence[Records]) -> bool:
    lists = [
        array.tolist() if kind is float else [kind(*values) for values in array.tolist()]
        for kind, array in zip(_KINDS, arrays, strict=True)
    ]
    finished = loop.play(loop.Backtest(*lists))
    for kind, array, records in zip(_KINDS, arrays, lists, strict=True):
        if kind is not float:
            array[:] = pack(kind, records)
    return finished


def _compiled_play(arrays: Sequence[Records], on_compiling: Callable[[], None]) -> bool:
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        def on_start(self, started: Any) -> None:
            if started.data["dispatcher"] is _entry():
                on_compiling()

        def on_end(self, ended: Any) -> None: ...

    with event.install_listener("numba:compile", Announcer()):
        return bool(_entry()(loop.Backtest._make(arrays)))


@cache
def _entry() -> Any:
    from numba.extending import register_jitable

    from strategies.compiled import compiled

    # The core allocates nothing, so it can do without counting references to its arrays.
    register = register_jitable(_nrt=False, error_model="numpy", forceinline=True)
    for module in _CORE:
        for _, function in inspect.getmembers(module, inspect.isfunction):
            if function.__module__ == module.__name__:
                register(function)
    sources = b"".join(Path(module.__file__ or "").read_bytes() for module in _CORE)
    digest = hashlib.sha256(sources).hexdigest()

    def play(test: loop.Backtest) -> bool:
        digest  # noqa: B018  Numba's cache watches one file, but its key includes the closure.
        return loop.play(test)

    return compiled(play, exact=True)
