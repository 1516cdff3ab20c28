"""Finds a strategy by its name, importing only that one."""

import sys
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from strategies.errors import StrategyError
from strategies.files import load_file_strategy, names_a_file
from strategies.policy import Strategy
from strategies.settings import Options

ENTRY_POINT_GROUP = "tillerd.strategies"

# Each names a callable (preset, options) -> Strategy, as a plug-in's entry point does.
BUILT_IN = {
    "lstm-ddpg": "strategies.lstm_ddpg.strategy:LstmDdpg",
    "rrl": "strategies.rrl.strategy:Rrl",
    "momentum": "strategies.baselines.rules:Momentum",
    "buy-and-hold": "strategies.baselines.rules:BuyAndHold",
    "trend": "strategies.baselines.rules:Trend",
    "momentum-12m": "strategies.baselines.rules:TwelveMonthMomentum",
}


def strategy_names() -> list[str]:
    """The built-in names, then those of installed plug-ins."""
    return [*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names - set(BUILT_IN))]


def load_strategy(name: str, preset: str = "default", options: Options | None = None) -> Strategy:
    """Build a strategy from a preset, with `options` overriding single settings."""
    if names_a_file(name):
        return load_file_strategy(name, preset, options or {})
    entry = _find(name)
    try:
        build = entry.load()
    except (ImportError, AttributeError) as error:
        raise StrategyError(
            f"The strategy {name!r} cannot be loaded from {entry.value}: {error}. Reinstall it."
        ) from error
    strategy: Strategy = build(preset, dict(options or {}))
    return strategy


def source_files(name: str) -> list[Path]:
    """The code of a plug-in: its whole package, or its file and the neighbours that it imports.

    The strategy must have been loaded.
    """
    if name in BUILT_IN:
        return []
    if names_a_file(name):
        path = Path(name.rpartition(":")[0]).expanduser().resolve()
        packages = {module.partition(".")[0] for module in list(sys.modules)}
        roots = [path, *(path.parent / f"{each}{end}" for each in packages for end in ("", ".py"))]
    else:
        module = sys.modules[_find(name).module.partition(".")[0]]
        roots = [Path(root) for root in getattr(module, "__path__", None) or [str(module.__file__)]]
    return sorted({f for root in roots for f in ([root] if root.is_file() else root.rglob("*.py"))})


def _find(name: str) -> EntryPoint:
    if name in BUILT_IN:
        return EntryPoint(name, BUILT_IN[name], ENTRY_POINT_GROUP)
    for entry in entry_points(group=ENTRY_POINT_GROUP, name=name):
        return entry
    raise StrategyError(
        f"There is no strategy {name!r}. Use one of: {', '.join(strategy_names())}, "
        "or your own as path/to/file.py:Name."
    )
