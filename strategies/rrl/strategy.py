"""Recurrent reinforcement learning as a strategy: one small model per rolling window."""

from strategies.bundle import Model
from strategies.features import return_deviation
from strategies.policy import Progress, Schedule, TrainingSet
from strategies.rollout import targets
from strategies.rrl.policy import RrlPolicy, lagged_returns
from strategies.rrl.settings import RrlSettings
from strategies.settings import Options
from strategies.training import check_training_set, describe, holding_returns, misfit, open_model

_MIN_DECISIONS = 5


class Rrl:
    name = "rrl"
    learns = True

    def __init__(self, preset: str, options: Options) -> None:
        self.preset = preset
        self.settings = RrlSettings.of(preset, options)
        self.schedule = Schedule(self.settings.window_days, self.settings.every_days)

    def train(self, data: TrainingSet, seed: int, progress: Progress | None = None) -> Model:
        from strategies.rrl.trainer import fit  # Only training pays for numba.

        settings, lags = self.settings, self.settings.lags
        bars = len(data.prices) if data.validation_start is None else data.validation_start
        check_training_set(data, seed, bars, lags + 1 + _MIN_DECISIONS)
        prices = data.prices[:bars]
        deviation = return_deviation(prices.close)
        inputs = lagged_returns(prices.close[:-1], lags, deviation)
        returns = holding_returns(prices[lags:], settings.fill)
        weights = fit(inputs, returns, data.cost_rate[lags : bars - 1], settings, seed)
        if progress:
            progress(1, 1)
        card = describe(
            self.name,
            self.preset,
            settings,
            data,
            seed=seed,
            training_bars=bars,
            features=["log_return"],
            scaling={"log_return": deviation},
            targets=targets(RrlPolicy(weights, deviation), data.prices),
            fill=settings.fill,
        )
        return Model(card, {"weights": weights})

    def policy(self, model: Model | None) -> RrlPolicy:
        model, settings = open_model(model, self.name, RrlSettings)
        weights = model.weights.get("weights")
        deviation = model.card.scaling.get("log_return", 0.0)
        if weights is None or weights.shape != (settings.lags + 2,) or deviation <= 0:
            raise misfit(model)
        return RrlPolicy(weights, deviation)
