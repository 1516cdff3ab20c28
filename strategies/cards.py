"""How a learner writes a model's card, and reads its settings back."""

import hashlib
from typing import TypeVar

import numpy as np

from strategies.bundle import Card, Model
from strategies.errors import StrategyError
from strategies.features import return_deviation
from strategies.objectives import sharpe, sortino, turnover
from strategies.policy import Floats, TrainingSet
from strategies.settings import Settings
from strategies.training import MIN_HELD_OUT_BARS, Fill, held_out_net_returns

AnySettings = TypeVar("AnySettings", bound=Settings)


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
    trained_targets, validation = targets[: len(targets) - held_out_bars], {}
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
        turnover=turnover(trained_targets),
        typical_forecast=float(np.abs(trained_targets).mean()),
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
        "turnover": turnover(targets),
        "mean_exposure": float(np.abs(targets).mean()),
    }


def _fingerprint(data: TrainingSet) -> str:
    digest = hashlib.sha256()
    *bars, carry = vars(data.prices).values()
    for column in (data.time_ms, data.cost_rate, *bars):
        digest.update(column.tobytes())
    # Each of these counts only where it applies, so that it changes no other model's id.
    if carry.any():
        digest.update(b"carry" + carry.tobytes())
    if data.funding_rate is not None:
        digest.update(bytes([data.funding_is_assumed]) + data.funding_rate.tobytes())
    if data.long_only:
        digest.update(b"long only")
    return digest.hexdigest()
