"""A book as `tillerd status` and the metrics show it."""

import numpy as np

from adapters.bars import Bars
from adapters.market import ZERO
from adapters.times.hours import DAY_MS
from service.engine.book import DRIFT_BARS, Book
from service.models.windows import adjusted_prices
from service.status import BookStatus, ModelStatus
from strategies.features import return_deviation
from strategies.objectives import turnover


def book_status(book: Book, wall_ms: int) -> BookStatus:
    plan, trader = book.plan, book.trader
    ledger, state, execution = trader.ledger, trader.state, trader.execution
    instrument, price, equity = plan.instrument, state.price, trader.losses.marks.equity
    value = ledger.position * ledger.multiplier * (price or ZERO)
    stops = [record.order.reference_price for record in trader.protection.stops()]
    slippage = trader.sizer.costs.slippage_points * ledger.multiplier * ledger.traded_quantity
    closed_ms, last_day = book.bar_closed_wall_ms, instrument.hours.last_known_day()
    return BookStatus(
        name=plan.name,
        instrument=instrument.name,
        symbol=ledger.symbol or instrument.name,
        strategy=plan.strategy.name,
        currency=instrument.currency,
        interval_s=plan.interval_ms / 1000,
        risk=trader.losses.status(),
        model=_model_status(book),
        target=state.decision.target if state.decision else None,
        exposure=float(value / equity) if equity > 0 else 0.0,
        position=float(ledger.position),
        dust=float(ledger.position)
        if price and trader.sizer.is_dust(ledger.position, price)
        else 0.0,
        price=float(price) if price else None,
        stop_price=float(stops[-1]) if stops else None,
        market_open=book.market_open,
        last_bar_ms=book.recent[-1].time_ms if book.recent else None,
        bar_age_s=None if closed_ms is None else max(0, wall_ms - closed_ms) / 1000,
        bars_overdue=book.bars_overdue,
        decisions=state.decisions,
        orders=dict(execution.state.outcomes),
        unknown_orders=sum(r.status == "pending" for r in execution.working.values()),
        fills=ledger.fills,
        fees=float(ledger.fees),
        slippage=float(ledger.slippage),
        expected_slippage=float(slippage),
        funding=float(ledger.funding),
        traded_value=float(ledger.traded_value),
        errors=book.errors + execution.failed_requests,
        calendar_days_left=last_day and last_day - book.page.clock() // DAY_MS,
    )


def _model_status(book: Book) -> ModelStatus:
    keeper = book.keeper
    card = keeper.model.card if keeper.model else None
    age_ms = book.page.clock() - keeper.state.lineage[-1].checked_until_ms if card else None
    targets = np.array(book.recent_targets)
    return ModelStatus(
        id=keeper.label if keeper.policy else None,
        age_s=None if age_ms is None else max(0, age_ms) / 1000,
        age_limit_s=keeper.max_age_days and keeper.max_age_days * DAY_MS / 1000,
        retraining=keeper.retraining,
        retrains=dict(keeper.state.outcomes),
        last_retrain_s=keeper.last_retrain_s,
        input_drift=_input_drift(book, card.return_deviation) if card else None,
        expected_turnover=card.turnover if card else None,
        realised_turnover=turnover(targets) if len(targets) > 1 else None,
    )


def _input_drift(book: Book, trained_deviation: float) -> float | None:
    if len(book.recent) < DRIFT_BARS or not trained_deviation:
        return None
    bars = Bars.from_rows(book.plan.interval_ms, list(book.recent)[-DRIFT_BARS:])
    return return_deviation(adjusted_prices(bars).close) / trained_deviation
