"""Finds a strategy by its name, importing only that one."""

from importlib.metadata import EntryPoint, entry_points

from strategies.errors import StrategyError
from strategies.policy import Strategy
from strategies.settings import Options

ENTRY_POINT_GROUP = "tillerd.strategies"

# Each names a callable (preset, options) -> Strategy, as a plug-in's entry point does.
BUILT_IN = {
    "lstm-ddpg": "strategies.lstm_ddpg.strategy:LstmDdpg",
    "rrl": "strategies.rrl.strategy:Rrl",
    "momentum": "strategies.baselines.rules:Momentum",
    "buy-and-hold": "strategies.baselines.rules:BuyAndHold",
}


def strategy_names() -> list[str]:
    """The built-in names, then those of installed plug-ins."""
    return [*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names - set(BUILT_IN))]


def load_strategy(name: str, preset: str = "default", options: Options | None = None) -> Strategy:
    """Build a strategy from a preset, with `options` overriding single settings."""
    entry = _find(name)
    try:
        build = entry.load()
    except (ImportError, AttributeError) as error:
        raise StrategyError(
            f"The strategy {name!r} cannot be loaded from {entry.value}: {error}. Reinstall it."
        ) from error
    strategy: Strategy = build(preset, dict(options or {}))
    return strategy


def _find(name: str) -> EntryPoint:
    if name in BUILT_IN:
        return EntryPoint(name, BUILT_IN[name], ENTRY_POINT_GROUP)
    for entry in entry_points(group=ENTRY_POINT_GROUP, name=name):
        return entry
    raise StrategyError(
        f"There is no strategy {name!r}. Use one of: {', '.join(strategy_names())}."
    )
