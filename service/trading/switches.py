"""The kill switches of one book, or of the account: which are on, and what they allow."""

from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum

from adapters.support.wording import storable
from service.events import EventKind
from service.journal.writer import Page
from service.status import Switch


class Effect(IntEnum):
    """The strongest effect that is in force wins."""

    NONE = 0
    NO_NEW_RISK = 1
    STOP_ORDERING = 2
    FLATTEN = 3


EFFECTS = {
    Switch.DRAWDOWN: Effect.FLATTEN,
    Switch.DAILY_LOSS: Effect.FLATTEN,
    Switch.OPERATOR: Effect.FLATTEN,
    Switch.OPERATOR_HOLD: Effect.STOP_ORDERING,
    Switch.UNEXPLAINED_POSITION: Effect.STOP_ORDERING,
    Switch.REFUSED_ORDERS: Effect.STOP_ORDERING,
    Switch.ORDER_RATE: Effect.STOP_ORDERING,
    Switch.STALE_BARS: Effect.NO_NEW_RISK,
    Switch.MODEL_OUTPUT: Effect.NO_NEW_RISK,
    Switch.OLD_MODEL: Effect.NO_NEW_RISK,
    Switch.UNVALUED: Effect.NO_NEW_RISK,
    Switch.UNPROTECTED: Effect.NO_NEW_RISK,
}
NEEDS_RESUME: frozenset[Switch] = frozenset(
    switch
    for switch, effect in EFFECTS.items()
    if effect >= Effect.STOP_ORDERING and switch is not Switch.DAILY_LOSS
)


@dataclass
class Latch:
    time_ms: int
    reason: str


@dataclass
class Latches:
    on: dict[Switch, Latch] = field(default_factory=dict)


class Switches:
    def __init__(self, page: Page, account: "Switches | None" = None) -> None:
        self._page = page
        self._account = account
        self._books: list[Switches] = []
        self.own = page.track("switches", Latches()).on
        self.in_force: dict[Switch, Latch] = {}  # the account's too
        self.effect = Effect.NONE
        self.may_order, self.flattening = True, False
        if account:
            account._books.append(self)
        self._refresh()

    def latch(self, switch: Switch, reason: str) -> None:
        """A halt goes to disk at once, so that no crash undoes it. It holds even if that fails."""
        if switch not in self.own:
            self.own[switch] = Latch(self._page.clock(), storable(reason))
            self._refresh()
            self._page.event(EventKind.SWITCH_ON, switch.value, reason)
            if EFFECTS[switch] >= Effect.STOP_ORDERING:
                with suppress(Exception):
                    self._page.secure()
        elif switch in (Switch.OPERATOR, Switch.OPERATOR_HOLD):
            self.own[switch].time_ms = self._page.clock()  # it outranks a resume that is on its way

    def clear(self, switch: Switch, reason: str = "") -> None:
        if self.own.pop(switch, None):
            self._refresh()
            self._page.event(EventKind.SWITCH_OFF, switch.value, reason)

    def resume(self, issued_ms: float) -> list[Switch]:
        """Clear what waits for an operator, except what they cannot yet have seen."""
        seen = [switch for switch, latch in self.own.items() if latch.time_ms <= issued_ms]
        cleared = [switch for switch in seen if switch in NEEDS_RESUME]
        for switch in cleared:
            self.clear(switch, "The operator resumed.")
        return cleared

    def _refresh(self) -> None:
        self.in_force = (self._account.own if self._account else {}) | self.own
        self.effect = max((EFFECTS[switch] for switch in self.in_force), default=Effect.NONE)
        self.may_order = self.effect < Effect.STOP_ORDERING
        self.flattening = self.effect is Effect.FLATTEN
        for book in self._books:
            book._refresh()
