"""The two jobs of the portfolio study: forecasting walk-forward, and trading those forecasts.

A forecast depends only on bars, so it is made once and then traded on many terms.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from enum import StrEnum
from functools import cached_property
from statistics import median
from typing import Any, NamedTuple, Self

import numpy as np

from adapters.files.tape import Tape
from adapters.market import CostSchedule
from service.config.schema import RiskSettings
from service.config.specs import ReplayBook, RunPlan
from service.engine.backtest.driver import replay
from service.models.windows import MarketWindow, adjusted_prices, train_model
from service.reports.attribution import Attribution
from service.reports.record import read_run
from service.research.experiments.market import Market
from service.research.experiments.outcomes import condense
from service.research.experiments.workbench import fingerprint
from strategies.baselines.forecasts import FollowForecast
from strategies.bundle import Model
from strategies.policy import Floats, Strategy
from strategies.pooling import FEWEST_TRAINING_BARS
from strategies.rollout import targets
from strategies.signals import typical_forecast

# Every strategy enters a market on the same bar, by which the slowest has read its window.
HISTORY_BARS = 400


class Training(StrEnum):
    POOLED = "pooled"
    HELD_OUT = "held-out markets"  # each half of the markets is traded by the other half's model
    EACH = "one for each market"


class Fold(NamedTuple):
    first_day: date
    last_day: date


@dataclass(frozen=True)
class Universe:
    book: ReplayBook  # its strategy and its starts play no part
    folds: Sequence[Fold]

    @cached_property
    def key(self) -> str:
        markets = (Market("", tape).key for tape in self.book.tapes)
        rates = map(self.book.fx_rates, range(len(self.book.tapes)))
        return fingerprint(*markets, *rates, self.folds)

    def rows(self, tape: Tape, fold: Fold) -> slice:
        end = len(tape.until(fold.last_day).bars)
        return slice(min(max(tape.first_on(fold.first_day), HISTORY_BARS), end), end)


@dataclass(frozen=True)
class Forecasting:
    """One fold's forecasts for every market, by models that saw only earlier bars."""

    universe: Universe
    strategy: Strategy
    training: Training
    seed: int
    fold: Fold

    @property
    def key(self) -> str:
        recipe = self.strategy.name, vars(self.strategy)
        return fingerprint(self.universe.key, recipe, self.training, self.seed, self.fold)

    def run(self) -> dict[str, Any]:
        """Forecasts are in multiples of their model's typical one, and 0 where there is none."""
        tapes = self.universe.book.tapes
        rows = [self.universe.rows(tape, self.fold) for tape in tapes]
        forecasts = [np.zeros(span.stop - span.start) for span in rows]
        typical = []
        for model, traded in self._models():
            policy = self.strategy.policy(model)
            typical.append(typical_forecast(policy, model))
            for market in traded:
                if len(forecasts[market]):
                    first = rows[market].start - policy.lookback_bars + 1
                    prices = adjusted_prices(tapes[market].bars[first : rows[market].stop])
                    held = np.nan_to_num(targets(policy, prices))
                    forecasts[market] = held / typical[-1]
        markets = [each.round(9).tolist() for each in forecasts]
        return {"markets": markets, "typical": median(typical or [1.0])}

    def _models(self) -> Iterator[tuple[Model | None, Sequence[int]]]:
        """Yield each model with the markets that it trades."""
        tapes = self.universe.book.tapes
        if not self.strategy.learns:
            yield None, range(len(tapes))
            return
        seen = [tape.until(self.fold.first_day - timedelta(days=1)) for tape in tapes]
        for fitted, traded in self._groups():
            windows = [MarketWindow(seen[x].bars, seen[x].instrument) for x in fitted]
            if any(len(each.bars) >= FEWEST_TRAINING_BARS for each in windows):
                yield train_model(self.strategy, windows, self.seed, pooled=True), traded

    def _groups(self) -> list[tuple[list[int], list[int]]]:
        """Pair the markets that a model is fitted to with those that it trades."""
        instruments = self.universe.book.plan.instruments
        markets = list(range(len(instruments)))
        if self.training is Training.POOLED:
            return [(markets, markets)]
        if self.training is Training.EACH:
            return [([market], [market]) for market in markets]
        markets.sort(key=lambda x: (instruments[x].asset_class, instruments[x].name))
        return [(markets[::2], markets[1::2]), (markets[1::2], markets[::2])]


@dataclass(frozen=True)
class Terms:
    capital: int = 100_000_000
    cost_multiple: int = 1
    delay_bars: int = 0


class _Recorded(FollowForecast):
    def __init__(self, typical: float) -> None:
        self.typical_forecast = typical


class Forecasts(NamedTuple):
    markets: Sequence[Floats]  # over all the folds, in multiples of the typical forecast
    typical: float  # of the first fold. It turns them back into targets, which the band is set in.

    @classmethod
    def of(cls, folds: Sequence[dict[str, Any]]) -> Self:
        parts = zip(*(fold["markets"] for fold in folds), strict=True)
        return cls([np.concatenate(own) for own in parts], folds[0]["typical"])


@dataclass(frozen=True)
class Trading:
    """One backtest of the whole test period, on compounding equity with no kill switches."""

    universe: Universe
    forecasts: Forecasts
    terms: Terms

    @property
    def key(self) -> str:
        markets, typical = self.forecasts
        return fingerprint(self.universe.key, *markets, typical, self.terms)

    def run(self) -> dict[str, Any]:
        book, folds = self.universe.book, self.universe.folds
        test = Fold(folds[0].first_day, folds[-1].last_day)
        tapes = tuple(map(self._tape, book.tapes, self.forecasts.markets))
        plan = replace(
            book.plan,
            instruments=tuple(tape.instrument for tape in tapes),
            strategy=_Recorded(self.forecasts.typical),
            capital=Decimal(self.terms.capital),
        )
        starts = tuple(self.universe.rows(tape, test).start for tape in tapes)
        run_plan = RunPlan(risk=RiskSettings(kill_switches=False))
        book = replace(book, plan=plan, tapes=tapes, starts=starts)
        with closing(replay(run_plan, [book])) as journal:
            (record,) = read_run(journal).books
        parts, condensed = Attribution.of(record, record.track), condense(record.track)
        ratios = [each["sharpe"] for each in parts.by_market().values() if each["orders"]]
        condensed["trading"] |= {
            "gross_cap_share": parts.gross_cap_share,
            "median_market_sharpe": median(ratios) if ratios else None,
        }
        classes = {name: parts.returns_of(own).tolist() for name, own in parts.classes.items()}
        return condensed | {"asset_classes": classes}

    def _tape(self, tape: Tape, forecasts: Floats) -> Tape:
        bars, terms = len(tape.bars), self.terms
        recorded = np.pad(forecasts, (bars - len(forecasts) + terms.delay_bars, 0))[:bars]
        market = Market("", tape).forecasting((recorded * self.forecasts.typical).clip(-1, 1))
        return market.costing(_multiplied(tape.instrument.costs, terms.cost_multiple)).tape


def _multiplied(schedule: CostSchedule, multiple: int) -> CostSchedule:
    entries = (
        replace(costs, **{name: cost * multiple for name, cost in vars(costs).items() if cost})
        for costs in schedule.entries
    )
    return replace(schedule, entries=tuple(entries))
