"""One book's order path, the same in every mode: target, switches, sizing, execution."""

from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING

from adapters.bars import Bar
from adapters.market import ZERO, Order, Quote
from adapters.ports import Broker
from service.events import EventKind
from service.journal.rows import Decision
from service.journal.writer import Page
from service.plan import BookPlan
from service.status import Switch
from service.trading.backing import Backing
from service.trading.execution import Execution
from service.trading.ledger import Ledger
from service.trading.losses import LossGuard
from service.trading.protection import Protection
from service.trading.reconciliation import Reconciler
from service.trading.sizing import Sizer
from service.trading.switches import Effect, Switches

if TYPE_CHECKING:
    from service.trading.portfolio import Portfolio

_MOVED_PRICE = Decimal("0.005")


@dataclass(slots=True)
class TraderState:
    decision: Decision | None = None
    decisions: int = 0
    previous_target: float = 0.0  # the last finite one: the policy's only memory
    due: bool = False  # the decision has not been traded in full
    price: Decimal | None = None
    rolled_position: Decimal | None = None  # what was held before a roll that is under way


class Trader:
    def __init__(
        self, plan: BookPlan, capital: Decimal, page: Page, broker: Broker, portfolio: "Portfolio"
    ) -> None:
        instrument = plan.instrument
        self.instrument = instrument
        self.page = page
        self.broker = broker
        self._portfolio = portfolio
        self._fixed_capital = capital if plan.fixed_capital else None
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

    @property
    def decision_ms(self) -> int:
        return self.state.decision.time_ms if self.state.decision else 0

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

    def decide(self, bar: Bar, trading_day: int, model: str, target: float, price: Decimal) -> None:
        """Journal a policy's target for a closed bar, valuing the position at `price`."""
        state, ledger = self.state, self.ledger
        usable = -1 <= target <= 1  # which NaN is not
        if usable:
            state.previous_target = target
            if self.switches.own:
                self.switches.clear(Switch.MODEL_OUTPUT)
        else:
            self.switches.latch(Switch.MODEL_OUTPUT, f"Model {model} gave {target} as its target.")
        state.decision = decision = Decision(
            bar.time_ms,
            trading_day,
            model,
            target if usable else None,
            ledger.position,
            ledger.equity(price),
        )
        state.decisions += 1
        state.due = usable
        self.page.save_decision(decision)
        if self.switches.effect:
            self._note_limits([])
        if self.page.journal.listeners:
            self.page.announce(
                EventKind.TARGET,
                bar_ms=bar.time_ms,
                target=decision.target,
                close=bar.close,
                position=decision.position,
                equity=decision.equity,
                model=model,
            )

    def restate(self, price: Decimal) -> None:
        """Count a trade at the bar's own close into the decision's position and equity."""
        if decision := self.state.decision:
            decision.position, decision.equity = self.ledger.position, self.ledger.equity(price)
            self.page.save_decision(decision)

    def resume(self, issued_ms: float) -> list[Switch]:
        self.state.due = True
        return self.losses.resume(issued_ms)

    def wants_to_trade(self, price: Decimal) -> bool:
        due = self.state.due and self.switches.effect < Effect.STOP_ORDERING
        return due or self.is_urgent(price)

    def is_urgent(self, price: Decimal) -> bool:
        """Say whether something must be traded now, whatever the policy wants."""
        held = self.ledger.position
        if self.must_roll or self.state.rolled_position is not None:
            return True
        if not held:
            return False
        if self.switches.effect is Effect.FLATTEN:
            return not self.sizer.is_dust(held, price)
        return self.sizer.has_drifted(held, self._sizing_equity(price), price)

    async def act(self, quote: Quote) -> None:
        """Trade towards what is wanted, as far as the switches allow. `quote` is of what we hold.

        It ends early at any order that does not fill in full: the next cycle plans afresh.
        """
        execution, ledger = self.execution, self.ledger
        # A flatten is begun at any price, so nothing else may follow if a resume comes meanwhile.
        only_flatten = self.switches.effect is Effect.FLATTEN
        if execution.working and not await self._may_send():
            return
        held = await self.broker.position(ledger.symbol)
        if held != ledger.position:
            await self.reconciler.explain(held, quote.mark)
        if self.switches.effect is not Effect.FLATTEN:  # which must not wait for anything more
            await self.backing.read()
        # Flattening can go on from the venue's figure alone. All else needs the two to agree.
        if self.switches.effect is Effect.FLATTEN:
            self.state.due, self.state.rolled_position = True, None
            self._note_limits([])
            await self._close(self._surely_held(held), quote, "flatten")
        elif (
            only_flatten or held != ledger.position or (execution.working and execution.unsettled())
        ):
            return
        elif not self.must_roll:
            await self._rebalance(quote)
        elif await self._close(held, quote, "roll") and self.state.rolled_position is None:
            self.state.rolled_position = held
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
        if self.switches.effect is Effect.FLATTEN:
            return execution.has_waited_out()
        return not execution.unsettled()

    def _surely_held(self, held: Decimal) -> Decimal:
        """The venue's figure may lag behind a sale that is already booked."""
        ours = self.ledger.position
        if held * ours > 0 and not self.execution.unsettled():
            return min(held, ours, key=abs)
        return held

    async def _close(self, held: Decimal, quote: Quote, reason: str) -> bool:
        """Reduce to nothing, past every latch and rate limit. Say whether that worked."""
        while quantity := self.sizer.next_quantity(held, ZERO, quote.mark):
            if not await self._order(quantity, held, quote, reason):
                return False
            held += quantity
        return True

    async def _rebalance(self, quote: Quote) -> None:
        state, ledger, sizer = self.state, self.ledger, self.sizer
        limits: list[str] = []
        wanted, reason = self._wanted(quote, limits)
        state.rolled_position = None
        mark_due_ms = self.page.clock() + 1000 * self._portfolio.execution.mark_interval_s
        while wanted != ledger.position:
            held, slippage = ledger.position, ledger.slippage
            allowed = self._allowed(wanted, held, quote, limits)
            quantity = sizer.next_quantity(held, allowed, quote.mark)
            if not quantity:
                if allowed != held:
                    limits.append("minimum-size")
                break
            if not self.execution.within_rate():
                break
            if not await self._order(quantity, held, quote, reason):
                self._note_limits([*limits, "unfilled"])
                return
            if abs(allowed - held - quantity) < self.instrument.lot_step:
                break
            # The rest waits for a fresh price if this one is old, or a fill has shown it wrong.
            improvement = (slippage - ledger.slippage) / (abs(quantity) * ledger.multiplier)
            if self.page.clock() > mark_due_ms or improvement > _MOVED_PRICE * quote.mark:
                self._note_limits(limits)
                return
        if not self.switches.effect:  # else the rest is traded when the switch clears
            state.due = False
        self._note_limits(limits)

    def _wanted(self, quote: Quote, limits: list[str]) -> tuple[Decimal, str]:
        state, sizer, held = self.state, self.sizer, self.ledger.position
        equity, reason = self._sizing_equity(quote.mark), "target"
        if state.rolled_position is not None:
            held, reason = state.rolled_position, "roll"
        wanted = held
        if state.due and state.decision and state.decision.target is not None:
            wanted = sizer.wanted(state.decision.target, held, equity, quote, limits)
        if held and wanted / held >= 1 and sizer.has_drifted(held, equity, quote.mark):
            return sizer.capped(held, equity, quote, limits), "trim"
        return wanted, reason

    def _allowed(self, wanted: Decimal, held: Decimal, quote: Quote, limits: list[str]) -> Decimal:
        """Apply the switches and the caps. It runs before each order, as both may have moved."""
        effect = self.switches.effect
        if effect >= Effect.STOP_ORDERING:
            return held
        if effect and wanted * held <= 0:
            return ZERO
        if effect and abs(wanted) > abs(held):
            return held
        allowed = self.sizer.capped(wanted, self._sizing_equity(quote.mark), quote, limits)
        if (cash := self.backing.free_cash) is not None and allowed > held and quote.ask:
            affordable = held + max(cash, ZERO) / self.sizer.reserved_per_unit(quote.ask)
            if affordable < allowed:
                limits.append("cash")
                return affordable
        # The cap on a larger position is no reason to shrink the present one.
        return held if wanted * held > 0 and abs(allowed) < abs(held) < abs(wanted) else allowed

    async def _order(self, quantity: Decimal, held: Decimal, quote: Quote, reason: str) -> bool:
        """Send one order, and say whether it filled in full."""
        touch = quote.ask if quantity > 0 else quote.bid
        if touch is None:
            return False
        execution, decision_ms = self.execution, self.decision_ms
        order = Order(
            execution.new_id(decision_ms),
            self.ledger.symbol,
            self.page.clock(),
            quantity,
            touch,
            self.sizer.limit_price(quantity, touch),
            quantity * held < 0 and abs(quantity) <= abs(held),
        )
        if self.backing.free_cash is not None and quantity > 0:
            self.backing.free_cash -= quantity * self.sizer.reserved_per_unit(touch)
        return (await execution.send(order, decision_ms, reason)).status == "filled"

    def _claims(self) -> Decimal:
        spot = self.instrument.spot_asset is not None
        return self.losses.marks.equity if spot else self._portfolio.margined_equity()

    def _sizing_equity(self, price: Decimal) -> Decimal:
        return self._fixed_capital or self.ledger.equity(price) * self.backing.share

    def _note_limits(self, limits: list[str]) -> None:
        decision = self.state.decision
        if decision and (limits or self.switches.in_force):
            known = decision.limits.split(",") if decision.limits else []
            noted = ",".join(dict.fromkeys([*known, *self.switches.in_force, *limits]))
            if noted != decision.limits:
                decision.limits = noted
                self.page.save_decision(decision)
