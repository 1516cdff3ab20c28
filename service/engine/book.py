"""One book: an instrument, the strategy that directs it, and its share of the equity."""

import math
from collections import deque
from collections.abc import Sequence
from decimal import Decimal

from adapters.bars import Bar
from adapters.ports import Broker
from adapters.times.hours import DAY_MS
from adapters.times.wall_clock import utc_moment
from service.config.specs import BookPlan
from service.events import EventKind
from service.execution.paper import PaperAccount, PaperBroker
from service.journal.writer import Page
from service.models.registry import ModelKeeper
from service.models.store import ModelStore
from service.status import Switch
from service.trading.portfolio import Portfolio
from service.trading.sizing import FEW_LOTS
from service.trading.trader import Trader

RECENT_BARS = 1024  # kept in memory, or the policy's lookback where that is more
DRIFT_BARS = 100  # over which inputs and turnover are compared with the model's training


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
        self.recent_targets: deque[float] = deque(maxlen=DRIFT_BARS)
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
        self.recent_targets.append(trader.state.previous_target)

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
