"""Moving a position to where it is wanted, one order at a time, within the switches and caps."""

from decimal import Decimal

from adapters.market import ZERO, Order, Quote
from service.trading.backing import Backing
from service.trading.decisions import DecisionLog, TraderState
from service.trading.execution import Execution
from service.trading.ledger import Ledger
from service.trading.sizing import Sizer
from service.trading.switches import Effect, Switches

_MOVED_PRICE = Decimal("0.005")


class Steering:
    """Its orders are stamped with `quoted_ms`, the time of the quote that they are sized at."""

    def __init__(
        self,
        state: TraderState,
        log: DecisionLog,
        ledger: Ledger,
        switches: Switches,
        sizer: Sizer,
        execution: Execution,
        backing: Backing,
        *,
        fixed_capital: Decimal | None,
    ) -> None:
        self._state = state
        self._log = log
        self._ledger = ledger
        self._switches = switches
        self._sizer = sizer
        self._execution = execution
        self._backing = backing
        self._fixed_capital = fixed_capital

    def sizing_equity(self, price: Decimal) -> Decimal:
        return self._fixed_capital or self._ledger.equity(price) * self._backing.share

    async def close(self, held: Decimal, quote: Quote, quoted_ms: int, reason: str) -> bool:
        """Reduce to nothing, past every latch and rate limit. Say whether that worked."""
        while quantity := self._sizer.next_quantity(held, ZERO, quote.bid or quote.mark):
            if not await self._order(quantity, held, quote, quoted_ms, reason):
                return False
            held += quantity
        return True

    async def rebalance(self, quote: Quote, quoted_ms: int) -> None:
        """Trade towards the decision. It stays due unless it was traded as far as it can be."""
        state, ledger, sizer = self._state, self._ledger, self._sizer
        limits: list[str] = []
        equity = self.sizing_equity(quote.mark)
        wanted, reason = self._wanted(equity, quote, limits)
        state.rolled_position = None
        finished = True
        while finished and wanted != (held := ledger.position):
            allowed = self._allowed(wanted, held, equity, quote, limits)
            quantity = sizer.next_quantity(held, allowed, quote.bid or quote.mark)
            if not quantity and allowed != held:
                limits.append("minimum-size")
            if not (quantity and self._execution.within_rate()):
                break
            slippage = ledger.slippage
            if not await self._order(quantity, held, quote, quoted_ms, reason):
                limits.append("unfilled")
                finished = False
            elif abs(allowed - held - quantity) < sizer.lot_step:
                break
            else:  # the rest waits for a fresh price if this one is old, or was shown wrong
                gain = (slippage - ledger.slippage) / (abs(quantity) * ledger.multiplier)
                finished = gain <= _MOVED_PRICE * quote.mark and self._execution.is_fresh(quoted_ms)
                equity = self.sizing_equity(quote.mark)
        if finished and not self._switches.in_force:  # else the rest waits for the switch to clear
            state.due = False
        self._log.note_limits(limits)

    def _wanted(self, equity: Decimal, quote: Quote, limits: list[str]) -> tuple[Decimal, str]:
        state, sizer = self._state, self._sizer
        held, reason = self._ledger.position, "target"
        if state.rolled_position is not None:
            held, reason = state.rolled_position, "roll"
        wanted = held
        if state.due and state.decision and state.decision.target is not None:
            wanted = sizer.wanted(state.decision.target, held, equity, quote, limits)
        reduces = wanted < held if held > ZERO else wanted > held
        if held and not reduces and sizer.has_drifted(held, equity, quote.mark):
            return sizer.capped(held, equity, quote, limits), "trim"
        return wanted, reason

    def _allowed(
        self, wanted: Decimal, held: Decimal, equity: Decimal, quote: Quote, limits: list[str]
    ) -> Decimal:
        """Apply the switches and the caps. It runs before each order, as both may have moved."""
        effect = self._switches.effect
        if effect:
            if effect >= Effect.STOP_ORDERING:
                return held
            if wanted * held <= ZERO:
                return ZERO
            if abs(wanted) > abs(held):
                return held
        allowed = self._sizer.capped(wanted, equity, quote, limits)
        if (cash := self._backing.free_cash) is not None and allowed > held and quote.ask:
            affordable = held + max(cash, ZERO) / self._sizer.reserved_per_unit(quote.ask)
            if affordable < allowed:
                limits.append("cash")
                return affordable
        # The cap on a larger position is no reason to shrink the present one.
        if allowed != wanted and wanted * held > ZERO and abs(allowed) < abs(held) < abs(wanted):
            return held
        return allowed

    async def _order(
        self, quantity: Decimal, held: Decimal, quote: Quote, quoted_ms: int, reason: str
    ) -> bool:
        """Send one order, and say whether it filled in full."""
        buys = quantity > ZERO
        touch = quote.ask if buys else quote.bid
        if touch is None:
            return False
        execution, backing, decision_ms = self._execution, self._backing, self._state.decision_ms
        reduces = quantity <= -held if buys else -quantity <= held
        order = Order(
            execution.new_id(decision_ms),
            self._ledger.symbol,
            quoted_ms,
            quantity,
            touch,
            self._sizer.limit_price(quantity, touch),
            reduces,
        )
        if buys and backing.free_cash is not None:
            backing.free_cash -= quantity * self._sizer.reserved_per_unit(touch)
        return (await execution.send(order, decision_ms, reason)).status == "filled"
