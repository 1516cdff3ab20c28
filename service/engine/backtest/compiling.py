"""Running the loop on arrays: compiled by numba, or as plain Python where that is quicker.

Both run the same source and give the same numbers. Loading the compiled loop takes as long as
Python needs for some tens of thousands of bars, so a small backtest never imports numba.
"""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cache
from operator import attrgetter
from pathlib import Path
from types import FunctionType
from typing import Any, Self, get_args, get_type_hints

import numpy as np
from numpy.typing import NDArray

from service.engine.backtest import loop
from service.execution import paper, planning
from service.portfolio import account, allocation, sizing
from service.risk import caps, loss_limits, switches
from strategies.policy import Progress

Records = NDArray[np.void]
COMPILE_FROM_BARS = 30_000

_CORE = (account, sizing, allocation, caps, loss_limits, switches, planning, paper, loop)
_KINDS = [get_args(hint)[0] for hint in get_type_hints(loop.Backtest).values()]
# The core allocates nothing, so it needs no counts of references. A call would copy every array's
# address, so all is inlined. Numba compiles a function again for each caller with other options.
_OPTIONS: dict[str, Any] = {"_nrt": False, "forceinline": True}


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


class LoopRunner:
    """Plays runs of bars. It takes and returns the arrays by their names in `loop.Backtest`."""

    _bars_so_far = 0  # in this process, where a study runs many small backtests

    def __init__(self, *, compiled: bool) -> None:
        self._compiled = compiled
        self.on_compiling: Progress = lambda _done, _total: None  # if the cache has no loop

    @classmethod
    def for_bars(cls, bars: int) -> Self:
        """Return whichever is quicker for a backtest of that many bars."""
        LoopRunner._bars_so_far += bars
        return cls(compiled=LoopRunner._bars_so_far >= COMPILE_FROM_BARS)

    def play(self, **arrays: Records) -> dict[str, Records]:
        """The logs of fills and notes grow as needed, and come back cut to their entries."""
        markets, bars = len(arrays["cursors"]), len(arrays["bars"])
        arrays["fills"] = np.zeros(bars + loop.FILLS_PER_STEP * markets, dtype_of(loop.FillRow))
        arrays["notes"] = np.zeros(2 * loop.NOTES_PER_STEP * markets, dtype_of(loop.Note))
        play = self._compiled_play if self._compiled else _interpreted_play
        while not play([arrays[name] for name in loop.Backtest._fields]):
            for log, room in ("fills", loop.FILLS_PER_STEP), ("notes", loop.NOTES_PER_STEP):
                if arrays["tally"][log][0] + room * markets > len(arrays[log]):
                    arrays[log] = np.resize(arrays[log], 4 * len(arrays[log]))
        return arrays | {log: arrays[log][: arrays["tally"][log][0]] for log in ("fills", "notes")}

    def _compiled_play(self, arrays: Sequence[Records]) -> bool:
        from numba.core import event

        on_compiling = self.on_compiling

        class Announcer(event.Listener):  # type: ignore[misc]
            done = 0

            def on_start(self, started: Any) -> None:
                on_compiling(self.done, len(_core_functions()))

            def on_end(self, ended: Any) -> None:
                self.done += ended.data["dispatcher"].py_func in _core_functions()

        with event.install_listener("numba:compile", Announcer()):
            return bool(_entry()(loop.Backtest._make(arrays)))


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


@cache
def _core_functions() -> list[Callable[..., Any]]:
    return [
        function
        for module in _CORE
        for _, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__
    ]


@cache
def _entry() -> Any:
    from numba.extending import register_jitable

    from strategies.compiled import compiled

    for function in _core_functions():
        register_jitable(error_model="numpy", **_OPTIONS)(function)
    files = [__file__, *map(inspect.getfile, _CORE)]
    sources = b"".join(Path(file).read_bytes() for file in files)
    # Numba's cache watches only the loop's own file, so its name has to stand for the others.
    play = FunctionType(loop.play.__code__, vars(loop))
    play.__qualname__ = f"play_{hashlib.sha256(sources).hexdigest()[:16]}"
    return compiled(play, exact=True, no_cfunc_wrapper=True, **_OPTIONS)
