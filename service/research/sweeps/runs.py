"""One choice of settings, traded over one stretch of bars as `tillerd replay` would trade it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from adapters.files.tape import Tape
from service.config.resolving import book_plan
from service.config.schema import BookSettings, RiskSettings
from service.config.specs import ReplayBook, RunPlan
from service.errors import UserError
from service.models.windows import adjusted_prices
from service.reports.halts import is_halt
from service.reports.record import RunRecord, Track
from service.research.experiments.market import recorded_replay
from service.research.experiments.outcomes import condense
from service.research.experiments.workbench import fingerprint
from service.research.sweeps.plan import Plan
from strategies.errors import StrategyError
from strategies.evaluation.performance import Curve
from strategies.settings import Options


@dataclass(frozen=True)
class Run:
    """Its tape ends where it does, so no run of the search so much as holds a bar of the test."""

    key: str
    book: BookSettings
    risk: RiskSettings
    tape: Tape
    start: int

    @classmethod
    def of(cls, plan: Plan, options: Options, bars: slice, seed: int) -> Self:
        tape = replace(plan.market.tape, bars=plan.market.bars[: bars.stop])
        changes = {"options": plan.book.options | dict(options), "seed": seed}
        key = fingerprint(plan.terms, options, bars, seed)
        return cls(key, plan.book.model_copy(update=changes), plan.settings.risk, tape, bars.start)

    def run(self) -> dict[str, Any]:
        """Return what `Outcome.of` takes, or else a `failure`."""
        try:
            record = self._replay()
        except (StrategyError, UserError) as error:
            return {"failure": str(error)}
        if not len(record.total.time_ms):
            why = record.events[-1].detail if record.events else ""
            return {"failure": f"It never had a model to trade with. {why}".strip()}
        track = self._flat_until_ready(record.total)
        outcome = condense(track)
        outcome["trading"] |= {
            # An outcome keeps only days, between whose closes a deeper fall can hide.
            "max_drawdown": track.curve.performance().max_drawdown,
            "market_max_drawdown": track.buy_and_hold.performance().max_drawdown,
            "halts": sum(map(is_halt, record.events)),
        }
        return outcome

    def _replay(self) -> RunRecord:
        plan = book_plan(self.book, self.tape.instrument, self.tape.bars.interval_ms)
        return recorded_replay(RunPlan(risk=self.risk), ReplayBook.of(plan, self.tape, self.start))

    def _flat_until_ready(self, track: Track) -> Track:
        """Settings that need more history sit out the first bars: all are scored on the same."""
        time_ms, days = self.tape.bars.time_ms[self.start :], self.tape.trading_days[self.start :]
        close, capital = adjusted_prices(self.tape.bars).close[self.start :], track.curve.capital
        waited = len(time_ms) - len(track.time_ms), 0
        return replace(
            track,
            time_ms=time_ms,
            curve=Curve(capital, np.pad(track.curve.equity, waited, constant_values=capital), days),
            buy_and_hold=Curve.holding(capital, close, days),
            held_value=np.pad(track.held_value, waited),
        )
