"""A book's latest decision: what the policy wanted, and what held it back."""

from dataclasses import dataclass
from decimal import Decimal

from adapters.bars import Bar
from service.events import EventKind
from service.journal.rows import Decision
from service.journal.writer import Page
from service.status import Switch
from service.trading.ledger import Ledger
from service.trading.switches import Switches


@dataclass(slots=True)
class TraderState:
    decision: Decision | None = None
    decisions: int = 0
    previous_target: float = 0.0  # the last finite one: the policy's only memory
    due: bool = False  # the decision has not been traded in full
    price: Decimal | None = None
    rolled_position: Decimal | None = None  # what was held before a roll that is under way

    @property
    def decision_ms(self) -> int:
        return self.decision.time_ms if self.decision else 0


class DecisionLog:
    def __init__(self, page: Page, state: TraderState, ledger: Ledger, switches: Switches) -> None:
        self._page = page
        self._state = state
        self._ledger = ledger
        self._switches = switches

    def add(self, bar: Bar, trading_day: int, model: str, target: float, price: Decimal) -> None:
        """Journal a policy's target for a closed bar, valuing the position at `price`."""
        state, ledger, switches = self._state, self._ledger, self._switches
        usable = -1.0 <= target <= 1.0  # which NaN is not
        if usable:
            state.previous_target = target
            if switches.own:
                switches.clear(Switch.MODEL_OUTPUT)
        else:
            switches.latch(Switch.MODEL_OUTPUT, f"Model {model} gave {target} as its target.")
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
        self._page.save_decision(decision)
        if switches.in_force:
            self.note_limits([])
        if self._page.journal.listeners:
            self._announce(decision, bar)

    def restate(self, price: Decimal) -> None:
        """Count a trade at the bar's own close into the decision's position and equity."""
        if decision := self._state.decision:
            decision.position, decision.equity = self._ledger.position, self._ledger.equity(price)
            self._page.save_decision(decision)

    def note_limits(self, limits: list[str]) -> None:
        """Add these, and the switches in force, to what kept the position from the target."""
        decision, in_force = self._state.decision, self._switches.in_force
        if decision and (limits or in_force):
            if decision.limits or in_force or len(limits) > 1:
                known = decision.limits.split(",") if decision.limits else ()
                limits = list(dict.fromkeys((*known, *in_force, *limits)))
            if (noted := ",".join(limits)) != decision.limits:
                decision.limits = noted
                self._page.save_decision(decision)

    def _announce(self, decision: Decision, bar: Bar) -> None:
        self._page.announce(
            EventKind.TARGET,
            bar_ms=bar.time_ms,
            target=decision.target,
            close=bar.close,
            position=decision.position,
            equity=decision.equity,
            model=decision.model,
        )
