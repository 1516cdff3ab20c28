"""One book: an instrument, the strategy that directs it, and its share of the equity."""

import math
from collections import deque
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from adapters.bars import Bar, Bars
from adapters.hours import DAY_MS
from adapters.market import ZERO
from adapters.moments import utc_moment
from adapters.paper import PaperAccount, PaperBroker
from adapters.ports import Broker
from service.events import EventKind
from service.journal.writer import Page
from service.models.keeper import ModelKeeper
from service.models.store import ModelStore
from service.models.windows import adjusted_prices
from service.plan import BookPlan
from service.status import BookStatus, ModelStatus, Switch
from service.trading.portfolio import Portfolio
from service.trading.sizing import FEW_LOTS
from service.trading.trader import Trader
from strategies.features import return_deviation

RECENT_BARS = 1024  # kept in memory, or the policy's lookback where that is more
_DRIFT_BARS = 100


class Book:
    def __init__(
        self,
        plan: BookPlan,
        capital: Decimal,
        page: Page,
        portfolio: Portfolio,
        store: ModelStore | None,
        broker: Broker | None,
    ) -> None:
        """Without a broker, the book trades on paper."""
        self.plan = plan
        self.page = page
        self.paper = None
        if broker is None:
            broker = self.paper = PaperBroker(plan.instrument, page.track("paper", PaperAccount()))
        self.trader = Trader(plan, capital, page, broker, portfolio)
        self.keeper = ModelKeeper(plan, page, store)
        lookback = self.keeper.policy.lookback_bars if self.keeper.policy else 0
        self.recent: deque[Bar] = deque(maxlen=max(RECENT_BARS, lookback))
        self._recent_targets: deque[float] = deque(maxlen=_DRIFT_BARS)
        # Kept up by whichever loop drives the book.
        self.errors = 0
        self.market_open = True
        self.bars_overdue = 0.0
        self.bar_closed_wall_ms: int | None = None

    def observe(self, bar: Bar) -> None:
        """Journal a closed bar, and charge a paper position its funding."""
        self.page.bars.append(bar)
        self.recent.append(bar)
        if bar.funding_rate and self.paper:
            self.paper.settle_funding(bar, bar.time_ms + self.plan.interval_ms)

    def decide(
        self, bar: Bar, trading_day: int, signal: Sequence[float] | None, price: Decimal
    ) -> None:
        """Take the policy's second step. No signal counts as a missing model output."""
        trader, keeper = self.trader, self.keeper
        if not trader.state.decisions:
            self._give_notices(bar, price)
        if bar.time_ms > keeper.expires_ms:
            reason = f"Model {keeper.label} is more than {keeper.max_age_days:g} days old."
            trader.switches.latch(Switch.OLD_MODEL, reason)
        elif trader.switches.own:
            trader.switches.clear(Switch.OLD_MODEL)
        target = math.nan
        if signal is not None and keeper.policy:
            target = keeper.policy.target(signal, trader.state.previous_target)
        trader.log.add(bar, trading_day, keeper.label, target, price)
        self._recent_targets.append(trader.state.previous_target)

    def few_lots_warning(self, price: Decimal) -> str | None:
        instrument, capital = self.plan.instrument, self.trader.losses.capital
        lots = self.trader.sizer.full_size(capital, price) / instrument.smallest_lot
        if lots >= FEW_LOTS:
            return None
        return (
            f"The capital buys only {lots:.1f} lots of {instrument.name}, so the position follows "
            f"its target coarsely or not at all. {FEW_LOTS} lots need a capital of "
            f"{capital * FEW_LOTS / lots:,.0f}."
        )

    def status(self, wall_ms: int) -> BookStatus:
        plan, trader = self.plan, self.trader
        ledger, state, execution = trader.ledger, trader.state, trader.execution
        instrument, price, equity = plan.instrument, state.price, trader.losses.marks.equity
        value = ledger.position * ledger.multiplier * (price or ZERO)
        stops = [record.order.reference_price for record in trader.protection.stops()]
        slippage = trader.sizer.costs.slippage_points * ledger.multiplier * ledger.traded_quantity
        closed_ms, last_day = self.bar_closed_wall_ms, instrument.hours.last_known_day()
        return BookStatus(
            name=plan.name,
            instrument=instrument.name,
            symbol=ledger.symbol or instrument.name,
            strategy=plan.strategy.name,
            currency=instrument.currency,
            interval_s=plan.interval_ms / 1000,
            risk=trader.losses.status(),
            model=self._model_status(),
            target=state.decision.target if state.decision else None,
            exposure=float(value / equity) if equity > 0 else 0.0,
            position=float(ledger.position),
            dust=float(ledger.position)
            if price and trader.sizer.is_dust(ledger.position, price)
            else 0.0,
            price=float(price) if price else None,
            stop_price=float(stops[-1]) if stops else None,
            market_open=self.market_open,
            last_bar_ms=self.recent[-1].time_ms if self.recent else None,
            bar_age_s=None if closed_ms is None else max(0, wall_ms - closed_ms) / 1000,
            bars_overdue=self.bars_overdue,
            decisions=state.decisions,
            orders=dict(execution.state.outcomes),
            unknown_orders=sum(r.status == "pending" for r in execution.working.values()),
            fills=ledger.fills,
            fees=float(ledger.fees),
            slippage=float(ledger.slippage),
            expected_slippage=float(slippage),
            funding=float(ledger.funding),
            traded_value=float(ledger.traded_value),
            errors=self.errors + execution.failed_requests,
            calendar_days_left=last_day and last_day - self.page.clock() // DAY_MS,
        )

    def _model_status(self) -> ModelStatus:
        keeper = self.keeper
        card = keeper.model.card if keeper.model else None
        age_ms = self.page.clock() - keeper.state.lineage[-1].checked_until_ms if card else None
        moves = np.abs(np.diff(self._recent_targets))
        return ModelStatus(
            id=keeper.label if keeper.policy else None,
            age_s=None if age_ms is None else max(0, age_ms) / 1000,
            age_limit_s=keeper.max_age_days and keeper.max_age_days * DAY_MS / 1000,
            retraining=keeper.retraining,
            retrains=dict(keeper.state.outcomes),
            last_retrain_s=keeper.last_retrain_s,
            input_drift=self._input_drift(card.return_deviation) if card else None,
            expected_turnover=card.turnover if card else None,
            realised_turnover=float(moves.mean()) if len(moves) else None,
        )

    def _input_drift(self, trained_deviation: float) -> float | None:
        if len(self.recent) < _DRIFT_BARS or not trained_deviation:
            return None
        bars = Bars.from_rows(self.plan.interval_ms, list(self.recent)[-_DRIFT_BARS:])
        return return_deviation(adjusted_prices(bars).close) / trained_deviation

    def _give_notices(self, first_bar: Bar, price: Decimal) -> None:
        plan = self.plan
        if plan.model and first_bar.time_ms <= plan.model.card.last_seen_ms:
            noon_ms = plan.model.card.last_seen_ms + (DAY_MS // 2) * (plan.interval_ms >= DAY_MS)
            self.page.event(
                EventKind.NOTICE,
                "in-sample",
                f"IN SAMPLE: model {plan.model.id} was trained or chosen on bars up to "
                f"{utc_moment(noon_ms):%Y-%m-%d}, and this run begins no "
                "later. Its result is no evidence of an edge. Start after that date with --from.",
            )
        if warning := self.few_lots_warning(price):
            self.page.event(EventKind.NOTICE, "few-lots", warning)
