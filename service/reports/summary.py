"""The figures of a run, as `summary.json` holds them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from adapters.times.intervals import format_interval
from service.events import EventKind
from service.journal.terms import BookTerms
from service.reports.formats import how_often, stamps
from service.reports.record import BookRecord, RecordedEvent, RunRecord, Track
from service.reports.verdict import Summary, reach_verdict
from service.status import Switch
from service.trading.switches import NEEDS_RESUME
from strategies.evaluation.performance import Curve, calendar_periods
from strategies.evaluation.significance import weigh_evidence

IN_SAMPLE = "in-sample"
PLAIN_FILE_NOTE = (
    "No instrument was named, so the file's prices were traded as they stand. An index cannot "
    "itself be traded: its future or fund has other prices, costs and lot sizes."
)
_INCIDENTS: dict[str, str] = {
    EventKind.SWITCH_ON: "The {} switch held back new risk",
    EventKind.MODEL_REJECTED: "A model was rejected",
    EventKind.RETRAIN_FAILED: "A retrain failed",
    EventKind.RETRAIN_LATE: "A retrain was late",
    EventKind.ORDER_REFUSED: "An order was refused",
    EventKind.FAULT: "Trading met a fault",
}


def summarise(run: RunRecord) -> Summary:
    """Return the whole account's figures. With several books, `books` holds those of each."""
    facts = {key: run.facts.get(key) for key in ("name", "mode", "venue")}
    summary = _summarise(run.total, run.books, run.events) | facts
    if len(run.books) > 1:
        summary["books"] = {
            name: _summarise(book.track, [book], events) | facts
            for book, (name, events) in zip(run.books, run.events_by_book.items(), strict=True)
        }
    return summary


def is_halt(event: RecordedEvent) -> bool:
    halting = event.subject in NEEDS_RESUME or event.subject == Switch.DAILY_LOSS
    return halting and event.kind == EventKind.SWITCH_ON


def finest_terms(books: Sequence[BookRecord]) -> BookTerms:
    """Return the terms whose zone and interval label the times of these books together."""
    return min((book.terms for book in books), key=lambda terms: terms.interval_ms)


def _summarise(
    track: Track, books: Sequence[BookRecord], events: Sequence[RecordedEvent]
) -> Summary:
    curve, clock = track.curve, finest_terms(books)
    span = stamps(track.time_ms[:: max(1, len(track.time_ms) - 1)], clock.zone, clock.interval_ms)
    variants = max(book.terms.variants_tried for book in books)
    evidence = weigh_evidence(
        curve.daily_returns, track.buy_and_hold.daily_returns, curve.days_a_year, variants
    )
    summary = {
        "bars": sum(len(book.close) for book in books),
        "orders": track.orders,
        **asdict(curve.performance()),
        **trading_figures(track),
        **_halts(events, clock, name_books=len(books) > 1),
        "ruined": _ruin(track, clock),
        "first_time": span.first(),
        "last_time": span.last(),
        "days": len(curve.days),
        "days_a_year": curve.days_a_year,
        "capital": curve.capital,
        "profit": curve.profit,
        "retrains": sum(event.kind == EventKind.MODEL_PROMOTED for event in events),
        **_terms(books),
        **_notices(books, events),
        "buy_and_hold": asdict(track.buy_and_hold.performance()),
        "evidence": evidence and asdict(evidence),
        "years": _years(curve, track.buy_and_hold),
    }
    return summary | {"verdict": asdict(reach_verdict(summary, evidence))}


def trading_figures(track: Track) -> Summary:
    curve = track.curve
    fees, slippage, traded = (float(track.fills[key].sum()) for key in ("fee", "slippage", "value"))
    before_costs = curve.profit + fees + slippage
    equity_years = float(curve.sized_on.mean()) * len(curve.days) if len(curve.days) else 0.0
    return {
        "costs": fees + slippage,
        "fees": fees,
        "slippage": slippage,
        "funding": track.funding,
        "break_even_bps": before_costs / traded * 1e4 if traded and before_costs > 0 else None,
        "paid_bps": (fees + slippage) / traded * 1e4 if traded else None,
        "half_step_bps": track.half_step_bps,
        "turnover": traded / equity_years * curve.days_a_year if equity_years > 0 else None,
        "mean_exposure": float(np.abs(track.exposure()).mean()) if len(curve.equity) else 0.0,
    }


def _ruin(track: Track, clock: BookTerms) -> str | None:
    """Return when the equity was first gone."""
    times_ms = track.time_ms[track.curve.equity <= 0][:1]
    return next(iter(stamps(times_ms, clock.zone, clock.interval_ms)), None)


def _halts(events: Sequence[RecordedEvent], clock: BookTerms, *, name_books: bool) -> Summary:
    halts: list[dict[str, Any]] = []
    still_on = {}
    times = stamps([event.time_ms for event in events], clock.zone, clock.interval_ms)
    for event, time in zip(events, times, strict=True):
        key = (event.book, event.subject)
        if is_halt(event) and key not in still_on:
            still_on[key] = {
                "time": time,
                "book": event.book if name_books else None,
                "switch": event.subject,
                "reason": event.detail,
                "cleared": None,
            }
            halts.append(still_on[key])
        elif event.kind == EventKind.SWITCH_OFF and key in still_on:
            still_on.pop(key)["cleared"] = time
    latched = (halt for halt in still_on.values() if halt["switch"] in NEEDS_RESUME)
    reasons = (f"{halt['switch']}: {halt['reason']}" for halt in latched)
    return {"halted": next(reasons, None), "halts": halts}


def _terms(books: Sequence[BookRecord]) -> Summary:
    def listed(values: list[str]) -> str:
        return "; ".join(dict.fromkeys(filter(None, values)))

    terms = [book.terms for book in books]
    return {
        "strategy": listed([term.strategy for term in terms]),
        "instrument": listed([term.instrument for term in terms]),
        "interval": listed([format_interval(term.interval_ms) for term in terms]),
        "currency": listed([term.currency for term in terms]),
        "cost_model": listed([term.costs for term in terms]),
        "fill": listed([term.fill for term in terms]),
        "kill_switches": all(term.max_drawdown is not None for term in terms),
        "seeds": sorted({book.terms.seed for book in books if _learns(book)}),
    }


def _learns(book: BookRecord) -> bool:
    """A fixed rule is journaled under its own name, and a model under its id."""
    return not book.model.is_in([book.terms.strategy, ""]).all()


def _notices(books: Sequence[BookRecord], events: Sequence[RecordedEvent]) -> Summary:
    """Keep the latest notice on each subject, since a daemon repeats them at every start."""
    latest = {(e.book, e.subject): e for e in events if e.kind == EventKind.NOTICE}
    in_sample: list[str] = []
    notices: list[str] = []
    for event in latest.values():
        text = f"{event.book}: {event.detail}" if event.book and len(books) > 1 else event.detail
        (in_sample if event.subject == IN_SAMPLE else notices).append(text)
    notices += _incidents(events)
    if any(book.terms.plain_file for book in books):
        notices.append(PLAIN_FILE_NOTE)
    return {"in_sample": in_sample, "notices": notices}


def _incidents(events: Sequence[RecordedEvent]) -> list[str]:
    """Tell what else kept the strategy from trading as it was meant to."""
    by_kind = defaultdict(list)
    for event in events:
        if event.kind in _INCIDENTS and not is_halt(event):
            by_kind[_INCIDENTS[event.kind].format(event.subject)].append(event.detail)
    return [
        f"{what} {how_often(len(details))}. The last: {details[-1]}"
        for what, details in by_kind.items()
    ]


def _years(curve: Curve, buy_and_hold: Curve) -> list[Summary]:
    years = []
    for year, chosen in calendar_periods(curve.days, "Y").items():
        own, market = (whole.on(chosen).performance() for whole in (curve, buy_and_hold))
        years.append(
            {
                "year": int(year),
                "days": int(chosen.sum()),
                "return": own.total_return,
                "sharpe": own.sharpe,
                "max_drawdown": own.max_drawdown,
                "buy_and_hold": market.total_return,
            }
        )
    return years
