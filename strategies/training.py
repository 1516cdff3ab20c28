"""What the learners share: checking their data, pricing a decision, and writing the card."""

import hashlib
from typing import Literal, TypeVar

import numpy as np

from strategies.bundle import Card, Model
from strategies.errors import StrategyError
from strategies.features import logs, return_deviation
from strategies.objectives import net_returns, sharpe, sortino
from strategies.policy import Floats, Prices, TrainingSet
from strategies.settings import Settings

Fill = Literal["next-open", "close"]
AnySettings = TypeVar("AnySettings", bound=Settings)
MIN_HELD_OUT_BARS = 3  # These give two returns, the fewest that have a deviation.


def check_training_set(data: TrainingSet, seed: int, training_bars: int, needed_bars: int) -> None:
    if seed < 0:
        raise StrategyError(f"A seed cannot be negative, and this one is {seed}.")
    if not 0 <= training_bars <= len(data.prices):
        raise StrategyError("The validation period starts outside the data. Move it inside.")
    if training_bars < needed_bars:
        raise StrategyError(
            f"Training needs at least {needed_bars} bars and has {training_bars}. "
            "Give it a longer period."
        )
    prices = data.prices
    if any(np.isnan(logs(c)).any() for c in (prices.open, prices.high, prices.low, prices.close)):
        raise StrategyError("Training needs prices that are positive and finite. Mend the data.")
    if not (np.isfinite(data.cost_rate) & (data.cost_rate >= 0)).all():
        raise StrategyError("Training needs costs that are finite and not negative.")


def holding_returns(prices: Prices, fill: Fill) -> Floats:
    """For each bar but the last, the market's return while the target decided there is held.

    The last holding ends at the last close, so nothing beyond `prices` is needed.
    """
    entry = prices.close[:-1]
    if fill == "next-open":
        # A bar that is only a close has no open, and a live order would fill near the last close.
        entry = np.where(prices.high[1:] > prices.low[1:], prices.open[1:], entry)
    returns: Floats = np.append(entry[1:], prices.close[-1]) / entry - 1
    return returns


def held_out_net_returns(targets: Floats, data: TrainingSet, start: int, fill: Fill) -> Floats:
    """Net returns from bar `start` on, given targets whose last belongs to the last bar."""
    held = targets[start - len(data.prices) - 1 : -1]
    returns = holding_returns(data.prices[start:], fill)
    return net_returns(held[1:], returns, data.cost_rate[start:-1], held[0])


def describe(
    strategy: str,
    preset: str,
    settings: Settings,
    data: TrainingSet,
    *,
    seed: int,
    training_bars: int,
    features: list[str],
    scaling: dict[str, float],
    targets: Floats,
    fill: Fill,
) -> Card:
    """The card of a model that gave `targets` on `data`, the last of them at the last bar."""
    held_out_bars = len(data.prices) - training_bars
    validation = {}
    if held_out_bars >= MIN_HELD_OUT_BARS:
        net = held_out_net_returns(targets, data, training_bars, fill)
        validation = _figures(net, targets[-held_out_bars:])
    return Card(
        strategy=strategy,
        preset=preset,
        settings=settings.model_dump(mode="json"),
        features=features,
        scaling=scaling,
        interval_ms=data.interval_ms,
        first_time_ms=int(data.time_ms[0]),
        last_trained_ms=int(data.time_ms[training_bars - 1]),
        last_seen_ms=int(data.time_ms[-1]),
        data_sha256=_fingerprint(data),
        seed=seed,
        validation=validation,
        return_deviation=return_deviation(data.prices.close[:training_bars]),
        turnover=_turnover(targets[: len(targets) - held_out_bars]),
    )


def open_model(
    model: Model | None, strategy: str, kind: type[AnySettings]
) -> tuple[Model, AnySettings]:
    """The model and the settings on its card, once it is known to belong to `strategy`."""
    if model is None:
        raise StrategyError(f"{strategy} needs a trained model. `tillerd train` makes one.")
    if model.card.strategy != strategy:
        raise StrategyError(
            f"The model {model.id} belongs to {model.card.strategy}, not to {strategy}. "
            "Name that strategy, or give another model."
        )
    return model, kind.of("default", model.card.settings)


def misfit(model: Model) -> StrategyError:
    return StrategyError(f"The weights of model {model.id} do not fit its card. Train again.")


def _figures(net: Floats, targets: Floats) -> dict[str, float]:
    return {
        "bars": len(net),
        "summed_return": float(net.sum()),
        "sharpe_per_bar": sharpe(net),
        "sortino_per_bar": sortino(net),
        "turnover": _turnover(targets),
        "mean_exposure": float(np.abs(targets).mean()),
    }


def _turnover(targets: Floats) -> float:
    return float(np.abs(np.diff(targets)).mean())


def _fingerprint(data: TrainingSet) -> str:
    digest = hashlib.sha256()
    for column in (data.time_ms, data.cost_rate, *vars(data.prices).values()):
        digest.update(column.tobytes())
    return digest.hexdigest()
