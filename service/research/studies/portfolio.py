"""Both learners against the rules that they have to beat, walk-forward on many markets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from adapters.times.hours import DAY_MS, day_date
from service.config.specs import ReplayBook
from service.errors import UserError
from service.reports.formats import percent
from service.research.experiments.comparing import Claim, ask
from service.research.experiments.market import QUICK_NOTE
from service.research.experiments.outcomes import Outcome, Variant
from service.research.experiments.workbench import Workbench
from service.research.studies.document import Section, Study, dates, profit_panel
from service.research.studies.portfolio_trials import (
    Fold,
    Forecasting,
    Forecasts,
    Terms,
    Trading,
    Training,
    Universe,
)
from strategies.catalog import load_strategy
from strategies.policy import Strategy
from strategies.pooling import FEWEST_TRAINING_BARS

EARLIER_VARIANTS = 17  # from which the pooled recipes were chosen; docs/results.md lists them
BOOK: dict[str, Any] = {"strategy": "buy-and-hold", "target_volatility": 0.1, "leverage": 5}
_FOLDS, _QUICK_FOLDS = 4, 2
_LEARNERS = {"rrl": "RRL", "lstm-ddpg": "LSTM-DDPG"}
_RULES = {"trend": "trend", "momentum-12m": "12-month momentum", "buy-and-hold": "equal-risk long"}
_LSTM: dict[Training, dict[str, int]] = {
    Training.POOLED: {},
    Training.HELD_OUT: {"members": 1},
    # One market has about a fiftieth of the pool's decisions, and there is a model for each.
    Training.EACH: {"members": 1, "max_updates": 100, "batch_size": 128},
}
_QUICK_LSTM = _LSTM[Training.EACH] | {"max_updates": 30}
_BASE = Terms()
_STRESSES = {"doubled costs": Terms(cost_multiple=2), "a day later": Terms(delay_bars=1)}
_CAPITALS = {f"{each:,}": Terms(capital=each) for each in (100_000, 500_000, 10_000_000)}
_COLUMNS = ("sharpe", "volatility", "max_drawdown", "annual_return", "mean_exposure", "turnover")


class Entrant(NamedTuple):
    strategy: str
    training: Training = Training.POOLED

    @property
    def is_network(self) -> bool:
        return self.strategy == "lstm-ddpg"

    @property
    def label(self) -> str:
        return _RULES.get(self.strategy) or f"{_LEARNERS[self.strategy]}, {self.training}"


_TREND, _MOMENTUM, _LONG = map(Entrant, _RULES)
_MAIN = (*map(Entrant, _LEARNERS), _TREND, _MOMENTUM, _LONG)
_ONE_SEED = tuple(Entrant(x, how) for how in (Training.HELD_OUT, Training.EACH) for x in _LEARNERS)
Results = Mapping[tuple[Entrant, Terms], Sequence[dict[str, Any]]]  # one for each seed


@dataclass(frozen=True)
class Plan:
    universe: Universe
    seeds: int
    quick: bool

    @classmethod
    def of(cls, book: ReplayBook, train_until: date | None, seeds: int, quick: bool) -> "Plan":
        """By default the later half of the calendar years is the test."""
        if len(book.tapes) < 2 or book.plan.interval_ms != DAY_MS:
            raise UserError("The portfolio study needs daily bars of two or more markets.")
        tapes = (
            replace(x, bars=x.bars[row:]) for x, row in zip(book.tapes, book.starts, strict=True)
        )
        book = ReplayBook.of_many(book.plan, tapes, fx=book.fx)
        ends = [day_date(int(day)) for tape in book.tapes for day in tape.trading_days[[0, -1]]]
        first, last = min(ends), max(ends)
        train_until = train_until or date((first.year + last.year) // 2, 12, 31)
        if max(len(tape.until(train_until).bars) for tape in book.tapes) < FEWEST_TRAINING_BARS:
            raise UserError(
                f"No market has the {FEWEST_TRAINING_BARS} bars that training needs by "
                f"{train_until}. Give a longer file, or a later --train-until."
            )
        start = train_until + timedelta(days=1)
        if (last - start).days < 90:
            raise UserError(f"The test needs three months of bars after {train_until}.")
        years = ceil((last.year - start.year + 1) / (_QUICK_FOLDS if quick else _FOLDS))
        starts = [start, *(date(x, 1, 1) for x in range(start.year + years, last.year + 1, years))]
        lasts = [*(day - timedelta(days=1) for day in starts[1:]), last]
        return cls(Universe(book, list(map(Fold, starts, lasts))), seeds, quick)

    def strategy(self, entrant: Entrant) -> Strategy:
        options = _QUICK_LSTM if self.quick else _LSTM[entrant.training]
        return load_strategy(entrant.strategy, options=options if entrant.is_network else {})

    def seeds_of(self, entrant: Entrant) -> range:
        """Pooled RRL has no randomness."""
        return range(self.seeds if entrant == Entrant("lstm-ddpg") else 1)


def run_study(plan: Plan, workbench: Workbench) -> Study:
    results = _trade(plan, _forecast(plan, workbench), workbench)
    variants = {entrant: _variant(results, entrant) for entrant in (*_MAIN, *_ONE_SEED)}
    subject, book = variants[Entrant("lstm-ddpg")], plan.universe.book
    days = dates(subject)
    return Study(
        title=f"One policy for {len(book.tapes)} markets",
        period=f"Walk-forward from {days[0]} to {days[-1]}",
        subject=subject,
        subject_name="pooled LSTM-DDPG",
        rivals=[variants[_TREND], variants[_LONG]],
        variants_tried=EARLIER_VARIANTS + len(_ONE_SEED),
        fills="Orders filled at the next bar's " + ("open." if book.plan.has_opens else "close."),
        claims=_claims(variants),
        sections=_sections(plan, variants, results),
        method=_method(plan),
        notices=[QUICK_NOTE] * plan.quick,
    )


def _forecast(plan: Plan, workbench: Workbench) -> dict[Entrant, list[Forecasts]]:
    """Return each entrant's forecasts, by seed."""
    entrants, folds = (*_MAIN, *_ONE_SEED), plan.universe.folds
    jobs = [
        Forecasting(plan.universe, plan.strategy(entrant), entrant.training, seed, fold)
        for entrant in entrants
        for seed in plan.seeds_of(entrant)
        for fold in folds
    ]
    results = iter(workbench.complete("Training", jobs))
    return {
        entrant: [Forecasts.of([next(results) for _ in folds]) for _ in plan.seeds_of(entrant)]
        for entrant in entrants
    }


def _trade(
    plan: Plan, forecasts: Mapping[Entrant, list[Forecasts]], workbench: Workbench
) -> Results:
    others = (*_STRESSES.values(), *_CAPITALS.values())
    cases = [(entrant, _BASE) for entrant in forecasts]
    cases += [(entrant, terms) for entrant in _MAIN if entrant != _MOMENTUM for terms in others]
    jobs = [Trading(plan.universe, each, terms) for x, terms in cases for each in forecasts[x]]
    results = iter(workbench.complete("Trading", jobs))
    return {(x, terms): [next(results) for _ in forecasts[x]] for x, terms in cases}


def _variant(results: Results, entrant: Entrant, terms: Terms = _BASE) -> Variant:
    outcomes = [Outcome.of(each) for each in results[entrant, terms]]
    return Variant(entrant.label, outcomes, is_market=entrant == _LONG)


def _claims(variants: Mapping[Entrant, Variant]) -> list[Claim]:
    claims = [ask(f"Does {each.label} make money?", each) for each in variants.values()]
    for name in _LEARNERS:
        pooled, held_out, each = (variants[Entrant(name, how)] for how in Training)
        pairs = [(pooled, variants[rule]) for rule in (_TREND, _MOMENTUM, _LONG)]
        pairs += [(pooled, each), (held_out, each)]
        claims += [ask(f"Does {a.label} beat {b.label}?", a, b) for a, b in pairs]
    return claims


def _sections(plan: Plan, variants: Mapping[Entrant, Variant], results: Results) -> list[Section]:
    main = [variants[entrant] for entrant in _MAIN]

    def on_terms(named: Mapping[str, Terms]) -> list[Variant]:
        return [
            _variant(results, entrant, terms).named(f"{entrant.label}: {name}")
            for name, terms in named.items()
            for entrant in _MAIN
            if (entrant, terms) in results
        ]

    periods = [
        each.on(_within(each, fold)).named(f"{each.label}: {fold.first_day} to {fold.last_day}")
        for fold in plan.universe.folds
        for each in main
        if _within(each, fold).any()
    ]
    return [
        Section(
            "strategies",
            "Every strategy",
            "A cell is the median of the seeds, with their range. Exposure is gross.",
            list(variants.values()),
            (*_COLUMNS, "gross_cap_share", "median_market_sharpe"),
            profit_panel(main).figure(),
        ),
        Section("periods", "By period", "Each period has its own models.", periods, _COLUMNS[:4]),
        Section(
            "asset_classes",
            "By asset class",
            "What each class added to the portfolio's daily returns.",
            _by_class(results),
            _COLUMNS[:2],
        ),
        Section(
            "stresses",
            "Doubled costs, and a day's more delay",
            "The models are the same, and were not trained for these terms.",
            on_terms(_STRESSES),
            _COLUMNS,
        ),
        Section(
            "capital",
            "Less capital",
            "Positions are whole lots. Costs do not grow with the size of an order.",
            on_terms(_CAPITALS),
            _COLUMNS,
        ),
    ]


def _within(variant: Variant, fold: Fold) -> NDArray[np.bool_]:
    days = variant.days.astype("datetime64[D]")
    return (days >= np.datetime64(fold.first_day)) & (days <= np.datetime64(fold.last_day))


def _by_class(results: Results) -> list[Variant]:
    def part(result: dict[str, Any], name: str) -> Outcome:
        outcome = Outcome.of(result | {"returns": result["asset_classes"][name]})
        return replace(outcome, trading={})

    return [
        Variant(f"{entrant.label}: {name}", [part(x, name) for x in results[entrant, _BASE]])
        for name in results[_LONG, _BASE][0]["asset_classes"]
        for entrant in _MAIN
    ]


def _method(plan: Plan) -> list[str]:
    book, folds = plan.universe.book.plan, plan.universe.folds
    return [
        f"Models are trained anew on {', '.join(str(fold.first_day) for fold in folds)}, each time "
        "on all earlier bars. The trader then follows their forecasts in one unbroken backtest.",
        f"The book has a capital of {_BASE.capital:,}, a target volatility of "
        f"{percent(book.target_volatility, 0)} and a gross cap of {book.leverage} "
        "times equity. It pays for rolls, and the kill switches are off.",
        "With held-out markets, each half of the markets is traded by a model of the other half. "
        "That LSTM-DDPG has one member.",
        f"A market has a model of its own once it has {FEWEST_TRAINING_BARS} bars. That LSTM-DDPG "
        f"has one member and {_LSTM[Training.EACH]['max_updates']} small updates.",
        "Only pooled LSTM-DDPG is run with several seeds. RRL's training has no randomness.",
        f"The verdict counts the {EARLIER_VARIANTS} variants from which the recipes were chosen. "
        "They were compared on futures from 1985 to 2000, and 2001 to 2016 has been seen since.",
    ]
