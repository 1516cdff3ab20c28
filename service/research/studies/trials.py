"""One strategy with one seed on one market, scored by the trader that the daemon runs."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

from adapters.bars import Bars
from adapters.costs import CostSchedule
from adapters.hours import day_date
from adapters.market import Instrument
from adapters.replay import Tape
from service.loops.replay import ReplayBook, replay
from service.models.settings import RetrainSettings
from service.plan import BookPlan
from service.research.record import read_run
from service.research.studies.outcomes import Outcome, Variant, condense
from service.research.studies.workbench import Workbench, fingerprint
from service.research.summary import PLAIN_FILE_NOTE
from service.run import RunPlan
from service.trading.settings import RiskSettings
from service.training import train_on
from strategies.bundle import Model
from strategies.policy import Floats, Integers, Strategy

Name = TypeVar("Name")

_CALENDAR = ("hours", "expiries")  # In a key, the trading days and the rolls stand for these.
_QUICK_NOTE = "This is the quick form, with less training or fewer days. Do not quote it."


@dataclass(frozen=True)
class Market:
    name: str
    tape: Tape

    @property
    def bars(self) -> Bars:
        return self.tape.bars

    @property
    def instrument(self) -> Instrument:
        return self.tape.instrument

    @property
    def days(self) -> Integers:
        return self.tape.trading_days

    @property
    def cost_model(self) -> str:
        costs = self.instrument.costs
        first, last = (costs.on(int(day)) for day in self.days[[0, -1]])
        return last.describe(self.instrument.currency) + ("" if first == last else " at the end")

    @cached_property
    def key(self) -> str:
        terms = {
            name: term for name, term in vars(self.instrument).items() if name not in _CALENDAR
        }
        return fingerprint(*vars(self.bars).values(), self.days, self.tape.roll_exits, terms)

    def notices(self, quick: bool) -> list[str]:
        plain_file = not self.instrument.currency
        return [_QUICK_NOTE] * quick + [PLAIN_FILE_NOTE] * plain_file + list(self.tape.notes)

    def since(self, day: date | None) -> Self:
        return self._changed(bars=self.bars[self.tape.first_on(day) :])

    def costing(self, costs: CostSchedule) -> Self:
        return self._changed(instrument=replace(self.instrument, costs=costs))

    def forecasting(self, forecasts: Floats) -> Self:
        """Put forecasts where `strategies.baselines.forecasts` looks for them."""
        return self._changed(bars=replace(self.bars, volume=forecasts))

    def _changed(self, **changes: Any) -> Self:
        return replace(self, tape=replace(self.tape, **changes))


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
            tape.instrument,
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
        book = ReplayBook(plan, tape, tape.first_on(day_date(self.periods.test)))
        run_plan = RunPlan(fill=self.fill, risk=RiskSettings(kill_switches=False))
        with closing(replay(run_plan, [book])) as journal:
            track = read_run(journal).total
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
