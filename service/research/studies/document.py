"""A finished study: its verdict, claims, tables and charts, for a page, JSON and the terminal."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from html import escape
from itertools import cycle
from typing import Any

import numpy as np

from service.reports import charts
from service.reports.formats import percent, ratio
from service.reports.tables import Table
from service.reports.verdict import Verdict, explain_costs, explain_evidence, verdict_on
from service.research.experiments.comparing import Claim, claims_table, figure_cell, variants_table
from service.research.experiments.outcomes import Variant
from strategies.evaluation.performance import calendar_periods
from strategies.evaluation.significance import weigh_evidence


@dataclass(frozen=True)
class Section:
    key: str  # in the JSON
    title: str
    text: str
    variants: Sequence[Variant]
    columns: Sequence[str]
    chart: charts.Figure | None = None

    def table(self, most_columns: int | None = None) -> Table:
        return variants_table(self.variants, self.columns[:most_columns])


@dataclass(frozen=True)
class Study:
    title: str
    period: str
    subject: Variant  # which the verdict is on
    variants_tried: int
    fills: str  # a sentence on its fills
    claims: Sequence[Claim]
    sections: Sequence[Section]
    method: Sequence[str]
    notices: Sequence[str]
    subject_name: str = "the source's method"
    rivals: Sequence[Variant] = ()  # that it has to beat, in place of buy and hold

    @property
    def benchmark(self) -> Variant:
        return self.rivals[-1] if self.rivals else self.subject.buy_and_hold("buy and hold")

    def verdict(self) -> Verdict:
        middle = self.subject.middle
        figures, curve, market = middle.figures, middle.curve, middle.market
        ratios = [outcome.figures["sharpe"] for outcome in self.subject.outcomes]
        rivals = {rival.label: rival.middle.curve.daily_returns for rival in self.rivals}
        evidence = weigh_evidence(
            curve.daily_returns,
            market.daily_returns,
            curve.days_a_year,
            self.variants_tried,
            rivals,
        )
        seeds = (
            f"Over {len(ratios)} seeds, {self.subject_name} has Sharpe ratios from "
            f"{ratio(min(ratios))} to {ratio(max(ratios))}. The verdict is on the middle one."
        )
        reasons = [
            seeds if ratios[1:] else f"This is one seed of {self.subject_name}. Others can differ.",
            f"It returned {percent(figures['total_return'])} after costs, against "
            f"{percent(self.benchmark.middle.figures['total_return'])} for {self.benchmark.label}, "
            "with a mean exposure of "
            f"{percent(figures['mean_exposure'], 0)} and a turnover of "
            f"{figures['turnover']:,.0f} times its capital a year.",
            *explain_evidence(evidence),
            *explain_costs(figures),
            self.fills,
        ]
        return verdict_on(evidence, figures, reasons)

    def claims_table(self) -> Table:
        return claims_table(self.claims)

    def years_table(self) -> Table:
        sides, rows = (self.subject, self.benchmark), []
        for year, chosen in calendar_periods(self.subject.days, "Y").items():
            parts = [side.on(chosen) for side in sides]
            cells = [figure_cell(part, key) for part in parts for key in ("total_return", "sharpe")]
            rows.append([year, str(chosen.sum()), *cells])
        other = self.benchmark.label.capitalize()
        return Table(["Year", "Days", "Return", "Sharpe", other, "Its Sharpe"], rows)

    def as_json(self) -> dict[str, Any]:
        return {
            "title": self.title,
            "period": self.period,
            "verdict": asdict(self.verdict()),
            "claims": [asdict(claim) for claim in self.claims],
            "results": {
                section.key: {variant.label: variant.spreads() for variant in section.variants}
                for section in self.sections
            },
            "method": list(self.method),
            "notices": list(self.notices),
        }


def dates(variant: Variant) -> list[str]:
    return [str(day) for day in variant.days.astype("datetime64[D]")]


def profit_panel(variants: Sequence[Variant], *, bands: bool = True) -> charts.Panels:
    """Each variant's median profit to date, inside the range of its seeds."""
    colours, traces = cycle(charts.PALETTE), []
    for variant in variants:
        colour = charts.MARKET if variant.is_market else next(colours)
        paths = np.stack(
            [each.curve.equity[1:] / each.curve.capital - 1 for each in variant.outcomes]
        )
        days = dates(variant)
        drawn = [charts.line(escape(variant.label), days, np.median(paths, axis=0), colour)]
        if bands and len(paths) > 1:
            drawn = charts.band(days, paths.min(axis=0), paths.max(axis=0), colour) + drawn
        traces += [trace | {"legendgroup": variant.label} for trace in drawn]
    panels = charts.Panels()
    detail = "median and range" if bands else "median"
    panels.add(f"Profit as a share of the capital: {detail} over seeds", 260, ".2~%", traces)
    return panels
