"""The comparison in a Stanford CS221 report on RRL, its sensitivity plots, and its open caveats."""

from collections.abc import Sequence
from heapq import nlargest

import numpy as np

from adapters.support.wording import counted
from adapters.times.intervals import format_interval
from service.reports import charts
from service.reports.formats import money, percent, ratio
from service.research.experiments.comparing import Claim, ask
from service.research.experiments.outcomes import Variant
from service.research.experiments.workbench import Workbench
from service.research.studies.document import Section, Study, dates, profit_panel
from service.research.studies.rrl_trials import (
    COMBINED,
    CONTRACTS,
    FOREST,
    IMPACT_BPS,
    LSTM,
    METHODS,
    MOMENTUM,
    ORACLE,
    RRL,
    SCHEDULE,
    SENSITIVITY,
    Key,
    Plan,
)
from service.research.studies.trials import run_variants
from strategies.evaluation.performance import calendar_periods

Results = dict[Key, Variant]

_STRESSED_SHARE = 0.2
_FEWEST_DAYS_IN_A_MONTH = 10
_COLUMNS = ("profit", "daily_profit", "sharpe", "sortino", "trades_a_day", "contracts_a_trade")
_COST_COLUMNS = ("profit", "total_return", "sharpe", "paid_bps", "trades_a_day")
_PART_COLUMNS = ("profit", "total_return", "sharpe", "max_drawdown")
_SETTINGS = {
    "lags": ("M", "how many past returns a decision reads"),
    "contracts": ("mu", "how many contracts a full position holds"),
    "window_days": ("Training days", "the length of each training window"),
    "iterations": ("Iterations", "the gradient steps in each fit"),
}


def run_study(plan: Plan, workbench: Workbench) -> Study:
    results = run_variants(plan.trials(workbench), workbench)
    rrl = results["close", RRL].named(RRL)
    at_next_open = results["next-open", RRL].middle.figures
    settings_tried = sum(len(values) - 1 for values in SENSITIVITY.values())
    return Study(
        title=f"RRL on {plan.market.name}",
        period=f"Tested from {dates(rrl)[0]} to {dates(rrl)[-1]}, {counted(plan.seeds, 'seed')}",
        subject=rrl,
        variants_tried=len(METHODS) - 1 + settings_tried,  # Nobody could choose the oracle.
        fills=(
            "As in the source, orders filled at the close that was decided on. At the next open, "
            f"the middle Sharpe ratio is {ratio(at_next_open['sharpe'])}."
        ),
        claims=_claims(results),
        sections=[
            _comparison(results, plan),
            *(_sensitivity(results, setting) for setting in SENSITIVITY),
            *_caveats(results),
            _stressed_months(results),
        ],
        method=_method(plan),
        notices=plan.market.notices(plan.quick),
    )


def _claims(results: Results) -> list[Claim]:
    rrl = results["close", RRL]
    return [
        ask("Does RRL make money if trained and traded at no cost?", results["costs", "0"]),
        ask("Does it make money at these costs?", rrl),
        ask("And with orders filled at the next open?", results["next-open", RRL]),
        ask("Does it beat the random forest?", rrl, results["close", FOREST]),
        ask("Does it beat the LSTM classifier?", rrl, results["close", LSTM]),
        ask("Does it beat momentum?", rrl, results["close", MOMENTUM]),
        ask("Does it beat buy and hold?", rrl, rrl.buy_and_hold()),
        ask("Does the LSTM's forecast help it?", results["close", COMBINED], rrl),
    ]


def _rows(results: Results, experiment: str, label: str = "{}") -> list[Variant]:
    return [
        variant.named(label.format(value))
        for (name, value), variant in results.items()
        if name == experiment
    ]


def _comparison(results: Results, plan: Plan) -> Section:
    *rivals, oracle = _rows(results, "close")
    market = oracle.buy_and_hold()
    panels = profit_panel([market, *rivals])
    growth = np.cumsum(oracle.returns[0])
    trace = charts.area(ORACLE, dates(oracle), growth, charts.TEAL)
    panels.add("The oracle, which reads the future, on a scale of its own", 80, ",.0%", [trace])
    capital = money(float(plan.capital(CONTRACTS)), plan.market.instrument.currency)
    text = (
        f"Orders fill at the close, as in the source. Profits are after costs, on a capital of "
        f"{capital}. A cell is the median over seeds, above their range."
    )
    rows = [*rivals, oracle, market]
    return Section("comparison", "The methods compared", text, rows, _COLUMNS, panels.figure())


def _sensitivity(results: Results, setting: str) -> Section:
    symbol, meaning = _SETTINGS[setting]
    rows = _on_shared_days(_rows(results, setting, f"{symbol} = {{}}"))
    text = f"RRL with one change: {meaning}. From {dates(rows[0])[0]}."
    chart = profit_panel(rows, bands=False).figure()
    return Section(setting, f"Sensitivity: {symbol}", text, rows, _PART_COLUMNS, chart)


def _on_shared_days(variants: Sequence[Variant]) -> list[Variant]:
    first_day = max(variant.days[0] for variant in variants)
    return [variant.on(variant.days >= first_day) for variant in variants]


def _caveats(results: Results) -> list[Section]:
    costs = _rows(results, "costs", "{} bp per side")
    return [
        Section(
            "next_open",
            "Orders filled at the next open",
            "The same decisions as in the first table, filled at the first price that follows.",
            _rows(results, "next-open"),
            _COLUMNS,
        ),
        Section(
            "costs",
            "A range of costs",
            "RRL, trained and traded at each cost.",
            costs,
            _COST_COLUMNS,
            profit_panel(costs, bands=False).figure(),
        ),
        Section(
            "impact",
            "Slippage that grows with size",
            f"RRL when each contract in an order moves the price a further {IMPACT_BPS} bp. That "
            "figure is an assumption, and training counts it for one contract only.",
            _rows(results, "impact", "mu = {}"),
            _COST_COLUMNS,
        ),
    ]


def _stressed_months(results: Results) -> Section:
    *methods, _ = _rows(results, "close")
    market = methods[0].buy_and_hold()
    months = calendar_periods(market.days, "M")

    def roughness(month: str) -> tuple[bool, float]:
        returns = market.returns[0, months[month]]
        return len(returns) >= _FEWEST_DAYS_IN_A_MONTH, float(np.mean(returns**2))

    wanted = max(1, round(_STRESSED_SHARE * len(months)))
    roughest = sorted(nlargest(wanted, months, key=roughness))
    stressed = np.any([months[month] for month in roughest], axis=0)
    rows = [variant.on(stressed) for variant in (*methods, market)]
    if len(roughest) > 1:
        rows += [methods[0].on(months[month]).named(f"RRL in {month}") for month in roughest]
    if not stressed.all():
        rows.append(methods[0].on(~stressed).named("RRL in the other months"))
    text = (
        f"The fifth of the months in which the market's daily moves were largest: "
        f"{', '.join(roughest)}, or {counted(int(stressed.sum()), 'day')} in all."
    )
    return Section("stressed_months", "The stressed months", text, rows, _PART_COLUMNS)


def _method(plan: Plan) -> list[str]:
    move = plan.move
    down, flat, up = (percent(float(np.mean(plan.oracle == each)), 0) for each in (-1, 0, 1))
    horizon = format_interval(move.horizon_bars * plan.market.bars.interval_ms)
    return [
        "The source is a Stanford CS221 report on Hang Seng futures, after Moody and Saffell. "
        "RRL uses the paper preset.",
        f"Every learner trains on {SCHEDULE.window_days} trading days and trades the next "
        f"{SCHEDULE.every_days}, then moves on. All results are from the days that it traded.",
        f"A move is {move.threshold_points:g} points or more in the next {horizon}: here {down} "
        f"of bars lead down, {flat} flat and {up} up. The classifiers and the oracle hold fully "
        "short, nothing or fully long, as they forecast.",
        "The source's forest read the order book. This one reads bars: returns, volatility, the "
        "last bar's shape and its volume. Both classifiers weigh their classes equally.",
        "As an input to RRL, each forecast is one made out of sample; the first window has none.",
        f"Costs: {plan.market.cost_model}. A trade is an order that filled, and a reversal is two.",
        f"Positions are fractions of a fixed capital that buys {CONTRACTS} contracts at the start, "
        "so a loss can exceed it. The kill switches were off. Buy and hold pays no costs.",
    ]
