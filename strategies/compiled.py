"""Compiles a loop with numba. Only trainers import this."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any]) -> Any:
    """Numba caches beside the source or, where that is read-only, in the user's cache folder."""
    options = {"error_model": "numpy", "fastmath": {"contract"}}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # Neither can be written to, so each process compiles for itself.
        return numba.njit(function, **options)
