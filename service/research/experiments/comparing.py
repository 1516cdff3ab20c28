"""Variants side by side: in a table, and in a question that the data may decide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from service.reports.formats import MISSING, money, percent, ratio
from service.reports.tables import Table
from service.research.experiments.outcomes import Variant
from strategies.evaluation.significance import FEWEST_DAYS, Comparison, compare_sharpe

_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "total_return": ("Total return", lambda value: percent(value, 1)),
    "annual_return": ("Return a year", lambda value: percent(value, 1)),
    "median_market_sharpe": ("Median market's Sharpe", ratio),
    "gross_cap_share": ("Gross cap bound", lambda value: percent(value, 0)),
    "sharpe": ("Sharpe", ratio),
    "sortino": ("Sortino", ratio),
    "max_drawdown": ("Max drawdown", lambda value: percent(value, 1)),
    "volatility": ("Volatility", lambda value: percent(value, 1)),
    "mean_exposure": ("Mean exposure", lambda value: percent(value, 0)),
    "turnover": ("Turnover a year", lambda value: f"{value:,.0f}"),
    "profit": ("Profit", money),
    "daily_profit": ("Profit a day", money),
    "paid_bps": ("Cost, bp a side", ratio),
    "trades_a_day": ("Trades a day", lambda value: f"{value:,.1f}"),
    "contracts_a_trade": ("Contracts a trade", lambda value: f"{value:,.1f}"),
}


@dataclass(frozen=True)
class Claim:
    question: str
    answer: str  # yes, no or undecided
    lead: Comparison | None  # in the Sharpe ratio; None where the days are too few


def ask(question: str, variant: Variant, rival: Variant | None = None) -> Claim:
    """Does the variant's mean Sharpe ratio exceed the rival's, or else zero?"""
    if len(variant.days) < FEWEST_DAYS:
        return Claim(question, "undecided", None)
    other = rival.returns if rival else np.zeros(len(variant.days))
    lead = compare_sharpe(variant.returns, other, variant.middle.curve.days_a_year)
    return Claim(question, "yes" if lead.low > 0 else "no" if lead.high < 0 else "undecided", lead)


def variants_table(variants: Sequence[Variant], keys: Sequence[str]) -> Table:
    rows = [[each.label, *(figure_cell(each, key) for key in keys)] for each in variants]
    return Table(["", *(_COLUMNS[key][0] for key in keys)], rows)


def figure_cell(variant: Variant, figure: str) -> str:
    spread, show = variant.spread(figure), _COLUMNS[figure][1]
    if spread is None:
        return MISSING
    middle, low, high = (show(spread[key]) for key in ("median", "low", "high"))
    return middle if low == high else f"{middle}\n{low} to {high}"


def claims_table(claims: Sequence[Claim]) -> Table:
    rows = [[claim.question, claim.answer, _lead(claim.lead)] for claim in claims]
    return Table(["", "Answer", "Lead in Sharpe, 95% interval"], rows)


def _lead(lead: Comparison | None) -> str:
    if lead is None:
        return "too few days"
    return f"{ratio(lead.estimate)}\n{ratio(lead.low)} to {ratio(lead.high)}"
