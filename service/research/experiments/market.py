"""The bars that an experiment trades, and a replay over them."""

from contextlib import closing
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any, Self

from adapters.bars import Bars
from adapters.files.tape import Tape
from adapters.market import CostSchedule, Instrument
from service.config.specs import ReplayBook, RunPlan
from service.engine.backtest.driver import replay
from service.reports.record import RunRecord, read_run
from service.reports.summary import INDEX_NOTE
from service.research.experiments.workbench import fingerprint
from strategies.policy import Floats, Integers

_CALENDAR = ("hours", "expiries")  # In a key, the trading days and the rolls stand for these.
QUICK_NOTE = "This is the quick form, with less training or fewer days. Do not quote it."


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
        return [QUICK_NOTE] * quick + [INDEX_NOTE] * self.tape.is_index + list(self.tape.notes)

    def since(self, day: date | None) -> Self:
        return self._changed(bars=self.bars[self.tape.first_on(day) :])

    def costing(self, costs: CostSchedule) -> Self:
        return self._changed(instrument=replace(self.instrument, costs=costs))

    def forecasting(self, forecasts: Floats) -> Self:
        """Put forecasts where `strategies.baselines.forecasts` looks for them."""
        return self._changed(bars=replace(self.bars, volume=forecasts))

    def _changed(self, **changes: Any) -> Self:
        return replace(self, tape=replace(self.tape, **changes))


def recorded_replay(run_plan: RunPlan, book: ReplayBook) -> RunRecord:
    with closing(replay(run_plan, [book], in_columns=True)) as journal:
        return read_run(journal)
