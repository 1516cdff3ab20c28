"""The runs that the RRL study needs, each a small change to its source's setup."""

import math
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property

import numpy as np

from adapters.market import BASIS_POINT, CostSchedule, to_decimal
from adapters.times.hours import DAY_MS, day_date
from service.errors import UserError
from service.models.windows import adjusted_prices
from service.research.experiments.market import Market
from service.research.experiments.workbench import Workbench, fingerprint
from service.research.studies.trials import Periods, Trial
from strategies.baselines.forecasts import FollowForecast, RrlWithForecast
from strategies.baselines.moves import WINDOW_BARS, Classifier, Move, forecast
from strategies.catalog import load_strategy
from strategies.evaluation.splits import walk_forward
from strategies.policy import Floats, Schedule, Strategy

SCHEDULE = Schedule(window_days=30, every_days=10)
CONTRACTS = 10  # mu. The source does not state it, but trades eight at a time.
IMPACT_BPS = Decimal("0.05")  # for each contract in an order
QUICK_DAYS = 100
SOURCE_THRESHOLD_POINTS, SOURCE_THRESHOLD_BPS = 10.0, 4.0

RRL, ORACLE, MOMENTUM = "RRL", "Oracle", "Momentum"
FOREST, LSTM, COMBINED = "Random forest", "LSTM classifier", "RRL with the LSTM's forecast"
METHODS = (RRL, COMBINED, FOREST, LSTM, MOMENTUM, ORACLE)
SENSITIVITY = {
    "lags": (5, 10, 20, 50),
    "contracts": (1, 5, CONTRACTS, 20),
    "window_days": (10, 20, 30, 60),
    "iterations": (20, 50, 200, 1000),
}
COSTS_BPS = ("0", "0.1", "0.3", "1", "2")
IMPACT_CONTRACTS = (1, CONTRACTS, 50)

Key = tuple[str, object]  # an experiment, and the method or value tried in it


@dataclass(frozen=True)
class Plan:
    market: Market
    move: Move
    seeds: int
    quick: bool

    @classmethod
    def of(
        cls,
        market: Market,
        threshold_points: float | None,
        horizon_ms: int,
        seeds: int,
        quick: bool,
    ) -> "Plan":
        if market.bars.interval_ms >= DAY_MS:
            raise UserError(f"This study needs intraday bars, and {market.name} has none.")
        if threshold_points is not None and not 0 < threshold_points < math.inf:
            raise UserError("--threshold-points must be a number above zero.")
        if quick:
            market = market.since(day_date(int(np.unique(market.days)[-QUICK_DAYS:][0])))
        horizon_bars = math.ceil(horizon_ms / market.bars.interval_ms)
        move = Move(threshold_points or _usual_threshold(market), horizon_bars)
        plan = cls(market, move, seeds, quick)
        plan._check()
        return plan

    def _check(self) -> None:
        name, days = self.market.name, len(self._days)
        if days < (fewest_days := SCHEDULE.window_days + SCHEDULE.every_days):
            raise UserError(f"This study needs {fewest_days} trading days, and {name} has {days}.")
        windows = (
            train.stop - train.start for train, _ in walk_forward(self.market.days, SCHEDULE)
        )
        if min(windows) < 4 * WINDOW_BARS + self.move.horizon_bars:
            raise UserError(
                f"{SCHEDULE.window_days} trading days of {name} hold too few bars to learn from. "
                "Give finer bars or a shorter --horizon."
            )
        if not self.oracle.any():
            raise UserError(
                f"{name} never moves {self.move.threshold_points:g} points within the horizon. "
                "Lower --threshold-points."
            )

    @cached_property
    def oracle(self) -> Floats:
        return self.move.classes(adjusted_prices(self.market.bars).close)

    @cached_property
    def _days(self) -> list[int]:
        days: list[int] = np.unique(self.market.days).tolist()
        return days

    @cached_property
    def _first_price(self) -> Decimal:
        first_bar = np.searchsorted(self.market.days, self._days[SCHEDULE.window_days])
        return to_decimal(float(self.market.bars.close[first_bar - 1]))

    def capital(self, contracts: int) -> Decimal:
        """Return what buys so many contracts at the start, with half a lot to spare for costs."""
        instrument = self.market.instrument
        return (contracts + instrument.lot_step / 2) * self._first_price * instrument.multiplier

    def trials(self, workbench: Workbench) -> dict[Key, list[Trial]]:
        methods = self._methods(workbench)
        planned: dict[Key, list[Trial]] = {}
        for name, trials in methods.items():
            planned["close", name] = trials
            planned["next-open", name] = [replace(trial, fill="next-open") for trial in trials]
        for setting, values in SENSITIVITY.items():
            for value in filter(lambda value: self._fits(setting, value), values):
                planned[setting, value] = self._rrl(self.market, **{setting: value})
        for bps in COSTS_BPS:
            planned["costs", bps] = self._rrl(self.market.costing(CostSchedule.flat(Decimal(bps))))
        for contracts in IMPACT_CONTRACTS:
            planned["impact", contracts] = self._rrl(self._with_impact(), contracts)
        return planned

    def _fits(self, setting: str, value: int) -> bool:
        """Leave out a window that a short file, or one of coarse bars, cannot fill."""
        return setting != "window_days" or (
            value + SCHEDULE.every_days <= len(self._days)
            and value * len(self.market.days) / len(self._days) >= WINDOW_BARS
        )

    def _methods(self, workbench: Workbench) -> dict[str, list[Trial]]:
        seeds = range(self.seeds)
        jobs = [
            _Forecast(self.market, self.move, m, seed) for m in (LSTM, FOREST) for seed in seeds
        ]
        forecasts = [np.array(row, dtype=float) for row in workbench.complete("Forecasts", jobs)]

        def on(rows: list[Floats], strategy: Strategy) -> list[Trial]:
            markets = (self.market.forecasting(row) for row in rows)
            return [self._trial(market, strategy, seed) for seed, market in enumerate(markets)]

        return {
            RRL: self._rrl(self.market),
            COMBINED: on(forecasts[: self.seeds], RrlWithForecast({})),
            FOREST: on(forecasts[self.seeds :], FollowForecast()),
            LSTM: on(forecasts[: self.seeds], FollowForecast()),
            MOMENTUM: [self._trial(self.market, load_strategy("momentum"), 0)],
            ORACLE: on([self.oracle], FollowForecast()),
        }

    def _rrl(self, market: Market, contracts: int = CONTRACTS, **options: int) -> list[Trial]:
        strategy = load_strategy("rrl", "paper", options)
        return [self._trial(market, strategy, seed, contracts) for seed in range(self.seeds)]

    def _trial(
        self, market: Market, strategy: Strategy, seed: int, contracts: int = CONTRACTS
    ) -> Trial:
        history_days = max(SCHEDULE.window_days, (strategy.schedule or SCHEDULE).window_days)
        test_day = self._days[history_days]
        periods = Periods(self._days[0], test_day, test_day)
        return Trial(market, strategy, seed, periods, self.capital(contracts))

    def _with_impact(self) -> Market:
        schedule = self.market.instrument.costs
        points = IMPACT_BPS * BASIS_POINT * self._first_price
        entries = tuple(
            replace(each, impact_points_per_contract=points) for each in schedule.entries
        )
        return self.market.costing(replace(schedule, entries=entries))


def _usual_threshold(market: Market) -> float:
    """Return the source's 10 points of the Hang Seng, or a like share of any other price."""
    if market.instrument.name in ("HSI", "MHI"):
        return SOURCE_THRESHOLD_POINTS
    return float(f"{market.bars.close[0] * SOURCE_THRESHOLD_BPS / 1e4:.2g}")


@dataclass(frozen=True)
class _Forecast:
    market: Market
    move: Move
    method: str
    seed: int

    @property
    def key(self) -> str:
        return fingerprint(self.market.key, self.move, self.method, self.seed)

    def run(self) -> list[int]:
        splits = walk_forward(self.market.days, SCHEDULE)
        classes = forecast(
            self._classifier(), adjusted_prices(self.market.bars), self.move, splits, self.seed
        )
        return [int(each) for each in classes]

    def _classifier(self) -> Classifier:
        """Import each library only in the worker that needs it."""
        if self.method == FOREST:
            from strategies.baselines.forest import Forest

            return Forest()
        from strategies.baselines.lstm_classifier import LstmClassifier

        return LstmClassifier()
