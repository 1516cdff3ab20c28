"""Trains the members of a model side by side, and keeps the best checkpoint of each."""

from collections.abc import Callable
from functools import partial

import numpy as np

from strategies.bundle import Weights
from strategies.errors import StrategyError
from strategies.features import in_batches
from strategies.lstm_ddpg.actions import one_thread
from strategies.lstm_ddpg.observations import Observer
from strategies.lstm_ddpg.policy import LstmDdpgPolicy
from strategies.lstm_ddpg.trainer import Checkpoint, Lesson, train_agent
from strategies.objectives import sharpe
from strategies.parallel import fan_out
from strategies.policy import Progress, TrainingSet
from strategies.rollout import targets
from strategies.training import held_out_net_returns, holding_returns


def train_ensemble(
    observer: Observer, data: TrainingSet, training_bars: int, seed: int, progress: Progress
) -> Weights:
    members, epochs = observer.settings.members, observer.settings.epochs
    train = partial(_train_member, observer, data, training_bars, seed)
    progress(0, members * epochs)
    if members == 1:
        return _stack([train(0, lambda epoch: progress(epoch, epochs))[1]])
    trained = {}
    for member, checkpoint in fan_out(train, range(members)):
        trained[member] = checkpoint
        progress(len(trained) * epochs, members * epochs)
    return _stack([trained[member] for member in range(members)])


def _train_member(
    observer: Observer,
    data: TrainingSet,
    training_bars: int,
    seed: int,
    member: int,
    after_epoch: Callable[[int], None] = lambda _: None,
) -> tuple[int, Checkpoint]:
    lesson = _lesson(observer, data, training_bars)
    random = np.random.default_rng([seed, member])
    best_score = -np.inf
    with one_thread():
        for epoch, checkpoint in enumerate(train_agent(lesson, observer.settings, random), 1):
            if not np.isfinite(checkpoint.actor).all():
                raise StrategyError("Training diverged. Lower the learning rates.")
            score = _validation_sharpe(checkpoint, observer, data, training_bars)
            if score >= best_score:
                best, best_score = checkpoint, score
            after_epoch(epoch)
    return member, best


def _lesson(observer: Observer, data: TrainingSet, training_bars: int) -> Lesson:
    prices, first = data.prices[:training_bars], observer.lookback_bars - 1
    volatility = observer.volatility(prices)[:-1]
    return Lesson(
        windows=in_batches(observer.observe, prices, observer.lookback_bars),
        returns=holding_returns(prices[first:], observer.settings.fill) / volatility,
        cost_rate=data.cost_rate[first : training_bars - 1] / volatility,
    )


def _validation_sharpe(
    checkpoint: Checkpoint, observer: Observer, data: TrainingSet, start: int
) -> float:
    if len(data.prices) - start <= 2:
        return 0.0  # Nothing to choose on: the last checkpoint wins the tie.
    policy = LstmDdpgPolicy(observer, _stack([checkpoint]))
    held = targets(policy, data.prices[start - policy.lookback_bars :])
    return sharpe(held_out_net_returns(held, data, start, observer.settings.fill))


def _stack(checkpoints: list[Checkpoint]) -> Weights:
    return {
        "lstm": np.stack([checkpoint.lstm for checkpoint in checkpoints]),
        "actor": np.stack([checkpoint.actor for checkpoint in checkpoints]),
    }
