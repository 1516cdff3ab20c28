"""Recurrent reinforcement learning as a strategy: one small model per rolling window."""

from dataclasses import replace

import numpy as np

from strategies.bundle import Model
from strategies.cards import describe, misfit, open_model
from strategies.features import return_deviation
from strategies.policy import Prices, Progress, Schedule, TrainingSet
from strategies.rollout import targets
from strategies.rrl.inputs import input_names, inputs_of, learnable, without_outliers
from strategies.rrl.policy import RrlPolicy
from strategies.rrl.settings import RrlSettings
from strategies.settings import Options
from strategies.training import check_training_set, payoffs_of

_MIN_BARS = 10


class Rrl:
    name = "rrl"
    learns = True

    def __init__(self, preset: str, options: Options) -> None:
        self.preset = preset
        self.settings = RrlSettings.of(preset, options)
        self.schedule = Schedule(self.settings.window_days, self.settings.every_days)

    def train(self, data: TrainingSet, seed: int, progress: Progress | None = None) -> Model:
        from strategies.rrl import trainer  # Only training pays for numba.

        settings = self.settings
        bars = len(data.prices) if data.validation_start is None else data.validation_start
        check_training_set(data, seed, bars, _MIN_BARS)
        deviation = return_deviation(data.prices.close[:bars])
        # Earlier returns count as zero, so a window may be shorter than the lags.
        padded = Prices(
            *(np.pad(c, (settings.lags, 0), "edge") for c in vars(data.prices).values())
        )
        inputs = inputs_of(padded.close[: settings.lags + bars - 1], settings, deviation)
        inputs = inputs * learnable(settings, bars)
        payoffs = payoffs_of(data[:bars], settings.fill).in_units_of(deviation)
        payoffs = replace(payoffs, returns=without_outliers(payoffs.returns, settings))
        problem = (inputs, payoffs, settings, seed)
        weights, size, figures = trainer.fit(*problem), 1.0, {}
        if settings.stand_aside:
            figures = {"cross_validated_t": trainer.evidence(*problem)}
            size = trainer.earned_size(weights, inputs, figures["cross_validated_t"])
        if progress:
            progress(1, 1)
        card = describe(
            self.name,
            self.preset,
            settings,
            data,
            seed=seed,
            training_bars=bars,
            features=input_names(settings),
            scaling={"log_return": deviation},
            targets=targets(RrlPolicy(settings, deviation, weights, size), padded),
            fill=settings.fill,
        )
        card = card.model_copy(update={"validation": card.validation | figures})
        return Model(card, {"weights": weights, "size": np.array([size])})

    def policy(self, model: Model | None) -> RrlPolicy:
        model, settings = open_model(model, self.name, RrlSettings)
        shapes = {"weights": (len(input_names(settings)) + 2,), "size": (1,)}
        deviation = model.card.scaling.get("log_return", 0.0)
        if {name: part.shape for name, part in model.weights.items()} != shapes or deviation <= 0:
            raise misfit(model)
        weights = model.weights
        return RrlPolicy(settings, deviation, weights["weights"], float(weights["size"][0]))
