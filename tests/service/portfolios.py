"""Made-up markets for a portfolio, as tapes and as files."""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import polars as pl

from adapters.bars import Bars
from adapters.files.tape import Tape
from adapters.market import CostSchedule, Instrument
from adapters.times.hours import DAY_MS
from service.config.schema import RiskSettings
from service.config.specs import BookPlan, ReplayBook, RunPlan
from service.engine.backtest.driver import replay
from service.journal.reading import read_markets
from service.journal.tables import read_table
from strategies.catalog import load_strategy
from tests.service.support import START_MS

NO_LIMITS = RiskSettings(kill_switches=False)


def walks(markets, days, seed=0, volatility=0.2, correlation=0.0):
    """Closes that begin near 100, with a row for each market. A year has 365 of these days."""
    random = np.random.default_rng(seed)
    common, own = random.standard_normal(days), random.standard_normal((markets, days))
    scores = correlation**0.5 * common + (1 - correlation) ** 0.5 * own
    return 100 * np.exp(np.cumsum(scores * np.reshape(volatility, (-1, 1)) / 365**0.5, axis=1))


def tape(name, closes, first_day=0, zone_ms=0, targets=0.0, cost_bps=1, **terms):
    """Daily closes alone, where NaN is a day with no bar. `targets` are for `Dictated`."""
    time_ms = START_MS - zone_ms + DAY_MS * np.arange(first_day, first_day + len(closes))
    ones = np.ones(len(closes))
    bars = Bars(DAY_MS, time_ms, *[np.asarray(closes, float)] * 4, ones + targets, ones, 0 * ones)
    costs = CostSchedule.flat(Decimal(cost_bps))
    future = Instrument(name, "USD", lot_step=Decimal(1), costs=costs)
    return Tape(replace(future, **terms), bars[~np.isnan(closes)])


def tapes_of(closes, **terms):
    return [tape(f"M{place}", own, **terms) for place, own in enumerate(closes)]


def plan_of(tapes, strategy="buy-and-hold", capital=10**7, leverage=5, **terms):
    strategy = load_strategy(strategy) if isinstance(strategy, str) else strategy
    terms = {"target_volatility": 0.1, "capital": Decimal(capital)} | terms
    instruments = tuple(each.instrument for each in tapes)
    return BookPlan(instruments, DAY_MS, strategy, leverage=Decimal(leverage), **terms)


def backtest(tapes, *plan, risk=NO_LIMITS, **terms):
    return replay(RunPlan(risk=risk), [ReplayBook.of_many(plan_of(tapes, *plan, **terms), tapes)])


def decisions(journal):
    """With each one's market `name`, `day`, `close` and `exposure`, for a multiplier of 1."""
    names = {market.id: market.terms.name for market in read_markets(journal)}
    closes = read_table(journal, "bars", ("market", "time_ms", "close"))
    return (
        read_table(journal, "decisions")
        .join(closes, on=["market", "time_ms"], maintain_order="left")
        .with_columns(
            name=pl.col("market").replace_strict(names),
            day=(pl.col("time_ms") - START_MS + DAY_MS // 2) // DAY_MS,
            exposure=pl.col("position") * pl.col("close") / pl.col("equity"),
        )
    )


def by_day(table, column):
    """A row for each day, and a column for each market in the book's order."""
    wide = table.pivot("name", index="day", values=column).sort("day")
    return wide.drop("day").to_numpy()


def returns_of(table):
    equity = table.group_by("day").agg(pl.col("equity").last()).sort("day")["equity"]
    return equity.pct_change().to_numpy()[1:]
