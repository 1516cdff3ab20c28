"""Compiles a loop with numba. Only trainers and long backtests import this."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any], *, exact: bool = False, **options: Any) -> Any:
    """An `exact` loop rounds as the interpreter does, to the last bit.

    Numba caches beside the source or, where that is read-only, in the user's cache folder.
    """
    options |= {"error_model": "numpy", "fastmath": False if exact else {"contract"}}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # Neither can be written to, so each process compiles for itself.
        return numba.njit(function, **options)
