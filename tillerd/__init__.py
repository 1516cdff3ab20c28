"""tillerd from Python: read prices, train, backtest, and look at the result. See docs/python.md."""

from importlib.util import find_spec

try:
    from service.shadowing import hidden_package
except ImportError:
    raise ImportError(
        f"{getattr(find_spec('service'), 'origin', None) or 'A folder named service'} hides "
        "tillerd's own package `service`. Rename it, or take its folder off Python's path."
    ) from None
if _obstacle := hidden_package():
    raise ImportError(_obstacle)

from adapters.errors import InputError
from service.api.functions import compare, read_prices, replay, signal, train
from service.api.results import Comparison, Run, load_run
from service.engine.backtest.next_open import NextOrder, Signal
from service.errors import UserError
from service.models.training import TrainedModel
from strategies.errors import StrategyError

__all__ = [
    "Comparison",
    "InputError",
    "NextOrder",
    "Run",
    "Signal",
    "StrategyError",
    "TrainedModel",
    "UserError",
    "compare",
    "load_run",
    "read_prices",
    "replay",
    "signal",
    "train",
]
