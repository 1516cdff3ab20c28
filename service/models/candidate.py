"""One retrain: fit a candidate to its window, and judge whether it may serve."""

from dataclasses import dataclass

import numpy as np

from adapters.bars import Bars
from adapters.market import Instrument
from service.config.schema import RetrainSettings
from service.models.windows import train_model, training_set
from strategies.bundle import Model
from strategies.objectives import turnover
from strategies.policy import Floats, Strategy, TrainingSet
from strategies.rollout import targets
from strategies.training import held_out_net_returns

_CLEARLY_WORSE_ERRORS = 2.0  # standard errors of the mean difference in net return
_STUCK_RANGE = 1e-9
_MIN_COMPARED_BARS = 20


@dataclass(frozen=True)
class Job:
    """This alone fixes a retrain, so it gives the same model wherever and whenever it runs."""

    strategy: Strategy
    instrument: Instrument
    window: Bars
    seed: int
    settings: RetrainSettings
    rival: Model | None  # the serving model, where the window leaves bars to compare them on


@dataclass(frozen=True)
class Candidate:
    model: Model
    objection: str | None


def make_candidate(job: Job) -> Candidate:
    fitted = job.window[: -job.settings.holdout_bars] if job.rival else job.window
    model = train_model(job.strategy, fitted, job.instrument, job.seed)
    return Candidate(model, _objection(job, model, training_set(job.window, job.instrument)))


def _objection(job: Job, model: Model, data: TrainingSet) -> str | None:
    held = targets(job.strategy.policy(model), data.prices)
    if not (model.is_finite and np.isfinite(held).all()):
        return "its weights or its targets are not finite"
    if not job.settings.checks or len(held) < 2:
        return None
    # Standing aside is a judgement. One position, held whatever the prices do, is a fault.
    if np.ptp(held) < _STUCK_RANGE and abs(held[0]) > _STUCK_RANGE:
        return f"its target is stuck at {held[0]:+.2f}"
    if turnover(held) > job.settings.max_turnover:
        return f"its turnover of {turnover(held):.3g} a bar is over {job.settings.max_turnover:g}"
    return _shortfall(job, job.rival, model, held, data) if job.rival else None


def _shortfall(job: Job, rival: Model, model: Model, held: Floats, data: TrainingSet) -> str | None:
    seen_ms = max(model.card.last_seen_ms, rival.card.last_seen_ms)
    rivals = targets(job.strategy.policy(rival), data.prices)
    unseen_start = int(np.searchsorted(data.time_ms, seen_ms, side="right"))
    start = max(unseen_start, len(data.prices) - min(len(held), len(rivals)) + 1)
    if len(data.prices) - start < _MIN_COMPARED_BARS:
        return None
    ours, theirs = (held_out_net_returns(t, data, start, "next-open") for t in (held, rivals))
    gain = ours - theirs
    if gain.mean() < -_CLEARLY_WORSE_ERRORS * gain.std(ddof=1) / np.sqrt(len(gain)):
        return (
            f"it earned {ours.sum():+.2%} on {len(gain)} bars that neither was fitted to, "
            f"clearly less than the serving model's {theirs.sum():+.2%}"
        )
    return None
