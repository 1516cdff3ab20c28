"""One book's order path, the same in every mode: target, switches, sizing, execution."""

from decimal import Decimal
from typing import TYPE_CHECKING

from adapters.market import ZERO, Quote
from adapters.ports import Broker
from service.config.specs import BookPlan
from service.events import EventKind
from service.journal.writer import Page
from service.status import Switch
from service.trading.backing import Backing
from service.trading.decisions import DecisionLog, TraderState
from service.trading.execution import Execution
from service.trading.ledger import Ledger
from service.trading.losses import LossGuard
from service.trading.protection import Protection
from service.trading.reconciliation import Reconciler
from service.trading.sizing import Sizer
from service.trading.steering import Steering
from service.trading.switches import Switches

if TYPE_CHECKING:
    from service.trading.portfolio import Portfolio


class Trader:
    def __init__(
        self, plan: BookPlan, capital: Decimal, page: Page, broker: Broker, portfolio: "Portfolio"
    ) -> None:
        instrument = plan.instrument
        self.instrument = instrument
        self.page = page
        self.broker = broker
        self._portfolio = portfolio
        self.other_equity: Decimal | None = None  # by the last mark's second reading
        self.state = page.track("trader", TraderState())
        ledger = Ledger(
            capital, instrument.multiplier, instrument.spot_asset, paid_until_ms=page.clock()
        )
        self.ledger = page.track("ledger", ledger)
        self._wanted_symbol = self.ledger.symbol
        self.switches = Switches(page, portfolio.switches)
        self.losses = LossGuard(page, self.switches, capital, portfolio.risk)
        self.sizer = Sizer(instrument, plan.leverage, plan.band, portfolio.collar)
        self.execution = Execution(
            page,
            broker,
            self.ledger,
            self.switches,
            portfolio.execution,
            portfolio.risk,
            interval_ms=plan.interval_ms,
            journal_tag=portfolio.journal_tag,
        )
        self.reconciler = Reconciler(
            page,
            broker,
            instrument,
            self.ledger,
            self.execution,
            self.switches,
            portfolio.execution.confirm_delay_s,
        )
        self.protection = Protection(
            page, instrument, self.ledger, self.losses, self.sizer, self.execution, self.switches
        )
        self.backing = Backing(broker, self.switches, self.losses, self.execution, self._claims)
        self.log = DecisionLog(page, self.state, self.ledger, self.switches)
        self._steering = Steering(
            self.state,
            self.log,
            self.ledger,
            self.switches,
            self.sizer,
            self.execution,
            self.backing,
            fixed_capital=capital if plan.fixed_capital else None,
        )

    @property
    def must_roll(self) -> bool:
        return self._wanted_symbol != self.ledger.symbol

    @property
    def knows_position(self) -> bool:
        return not (self.execution.unsettled() or self.reconciler.in_doubt)

    def start_day(self, trading_day: int) -> None:
        self._portfolio.losses.start_day(trading_day)
        self.losses.start_day(trading_day)
        self.sizer.costs = self.instrument.costs.on(trading_day)
        self._wanted_symbol = self.instrument.symbol_on(trading_day)
        if not self.ledger.symbol:
            self.ledger.symbol = self._wanted_symbol

    def mark(self, price: Decimal, other_price: Decimal | None = None) -> None:
        """Value the book and test its loss switches. `other_price` is a second reading."""
        self.state.price, other = price, None
        if other_price is not None:
            other = self.ledger.equity(other_price)
            if not self.knows_position:
                other = min(other, self.losses.marks.peak)  # no peak from what may not be held
        self.other_equity = other
        self.losses.mark(self.ledger.equity(price), other)

    def resume(self, issued_ms: float) -> list[Switch]:
        self.state.due = True
        return self.losses.resume(issued_ms)

    def wants_to_trade(self, price: Decimal) -> bool:
        return (self.state.due and self.switches.may_order) or self.is_urgent(price)

    def is_urgent(self, price: Decimal) -> bool:
        """Say whether something must be traded now, whatever the policy wants."""
        held = self.ledger.position
        if self.must_roll or self.state.rolled_position is not None:
            return True
        if not held:
            return False
        if self.switches.flattening:
            return not self.sizer.is_dust(held, price)
        return self.sizer.has_drifted(held, self._steering.sizing_equity(price), price)

    async def act(self, quote: Quote) -> None:
        """Trade towards what is wanted, as far as the switches allow. `quote` is of what we hold.

        It ends early at any order that does not fill in full: the next cycle plans afresh.
        """
        execution, ledger, switches = self.execution, self.ledger, self.switches
        state, steering, quoted_ms = self.state, self._steering, self.page.clock()
        # A flatten is begun at any price, so nothing else may follow if a resume comes meanwhile.
        only_flatten = switches.flattening
        if execution.working and not await self._may_send():
            return
        held = await self.broker.position(ledger.symbol)
        if held != ledger.position:
            await self.reconciler.explain(held, quote.mark)
        if not switches.flattening:  # which must not wait for anything more
            await self.backing.read()
        # Flattening can go on from the venue's figure alone. All else needs the two to agree.
        if switches.flattening:
            state.due, state.rolled_position = True, None
            self.log.note_limits([])
            await steering.close(self._surely_held(held), quote, quoted_ms, "flatten")
        elif (
            only_flatten or held != ledger.position or (execution.working and execution.unsettled())
        ):
            return
        elif not self.must_roll:
            await steering.rebalance(quote, quoted_ms)
        elif await steering.close(held, quote, quoted_ms, "roll") and state.rolled_position is None:
            state.rolled_position = held
        if self.must_roll:
            self.change_contract_if_flat()

    def change_contract_if_flat(self) -> None:
        ledger = self.ledger
        if not (ledger.position or self.execution.unsettled()):
            detail = f"{ledger.symbol} gave way to {self._wanted_symbol}."
            self.page.event(EventKind.ROLL, self._wanted_symbol, detail)
            ledger.symbol = self._wanted_symbol
            self.state.due = True

    async def _may_send(self) -> bool:
        """Nothing is sent across an order in flight, except a flatten once that is overdue."""
        execution = self.execution
        await execution.refresh(execution.unsettled())
        if self.switches.flattening:
            return execution.has_waited_out()
        return not execution.unsettled()

    def _surely_held(self, held: Decimal) -> Decimal:
        """The venue's figure may lag behind a sale that is already booked."""
        ours = self.ledger.position
        if held * ours > ZERO and not self.execution.unsettled():
            return min(held, ours, key=abs)
        return held

    def _claims(self) -> Decimal:
        spot = self.instrument.spot_asset is not None
        return self.losses.marks.equity if spot else self._portfolio.margined_equity()
