"""One strategy with one seed on one market, scored by the trader that the daemon runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

from adapters.times.hours import day_date
from service.config.schema import RetrainSettings, RiskSettings
from service.config.specs import BookPlan, ReplayBook, RunPlan
from service.models.training import train_on
from service.research.experiments.market import Market, recorded_replay
from service.research.experiments.outcomes import Outcome, Variant, condense
from service.research.experiments.workbench import Workbench, fingerprint
from strategies.bundle import Model
from strategies.policy import Strategy

Name = TypeVar("Name")


class Periods(NamedTuple):
    """The first trading day of each. A strategy that retrains as it goes needs only the last."""

    training: int
    validation: int
    test: int


@dataclass(frozen=True)
class Trial:
    """It trades as the sources do: on fixed capital, with no band, checks or kill switches."""

    market: Market
    strategy: Strategy
    seed: int
    periods: Periods
    capital: Decimal | None = None
    fill: str = "close"

    @property
    def key(self) -> str:
        recipe = self.strategy.name, vars(self.strategy)
        return fingerprint(
            self.market.key, recipe, self.seed, self.periods, self.capital, self.fill
        )

    def run(self) -> dict[str, Any]:
        tape = self.market.tape
        plan = BookPlan(
            (tape.instrument,),
            tape.bars.interval_ms,
            self.strategy,
            preset="paper",
            model=self._model(),
            seed=self.seed,
            capital=self.capital,
            band=Decimal(0),
            retrain=RetrainSettings(checks=False),
            fixed_capital=True,
        )
        book = ReplayBook.of(plan, tape, tape.first_on(day_date(self.periods.test)))
        run_plan = RunPlan(fill=self.fill, risk=RiskSettings(kill_switches=False))
        track = recorded_replay(run_plan, book).total
        return condense(replace(track, curve=replace(track.curve, fixed_capital=True)))

    def _model(self) -> Model | None:
        if self.strategy.schedule or not self.strategy.learns:
            return None
        training, validation, test = map(day_date, self.periods)
        return train_on(
            self.market.tape,
            self.strategy,
            self.seed,
            lambda *_: None,
            first_day=training,
            train_until=validation - timedelta(days=1),
            validate_until=test - timedelta(days=1),
        )


def run_variants(
    planned: Mapping[Name, Sequence[Trial]], workbench: Workbench
) -> dict[Name, Variant]:
    jobs = [trial for trials in planned.values() for trial in trials]
    results = iter(workbench.complete("Training and trading", jobs))
    return {
        name: Variant(str(name), [Outcome.of(next(results)) for _ in trials])
        for name, trials in planned.items()
    }
