"""The two switches that pause a market's ordering: too many orders, and too many refusals."""

from collections import deque

from adapters.support.waiting import Backoff, loop_s
from adapters.times.hours import MINUTE_MS
from service.config.schema import RiskSettings
from service.risk.switches import Switches
from service.status import Switch

_MINUTE_S = 60
_LONGEST_PAUSE_S = 900


class OrderLimits:
    """Each clears by itself after a pause, which doubles for as long as the trouble comes back."""

    def __init__(
        self, switches: Switches, risk: RiskSettings, interval_ms: int, first_pause_s: float
    ) -> None:
        self._switches = switches
        self._most_refused = risk.max_refused_orders
        self._refused = 0
        allowed = risk.max_orders_per_minute + 2 * (MINUTE_MS // interval_ms)
        self._sent_s: deque[float] = deque(maxlen=allowed)
        self._pauses_s = {
            Switch.REFUSED_ORDERS: Backoff(first_pause_s, _LONGEST_PAUSE_S),
            Switch.ORDER_RATE: Backoff(_MINUTE_S, _LONGEST_PAUSE_S),
        }
        self._until_s = dict.fromkeys(self._pauses_s, loop_s() + first_pause_s)

    def take_turn(self) -> bool:
        """Count one more order, if this minute has room for it. If it has not, pause."""
        sent_s, now_s = self._sent_s, loop_s()
        if len(sent_s) == sent_s.maxlen and now_s - sent_s[0] < _MINUTE_S:
            self._pause(
                Switch.ORDER_RATE, f"More than {len(sent_s)} orders were wanted in a minute."
            )
            return False
        if now_s > self._until_s[Switch.ORDER_RATE] + _LONGEST_PAUSE_S:
            self._pauses_s[Switch.ORDER_RATE].reset()
        sent_s.append(now_s)
        return True

    def count_outcome(self, status: str, failure: str) -> None:
        """A rejection whose code we do not know ends as absent, so that counts too."""
        if status in ("filled", "cancelled"):
            self._refused = 0
            self._pauses_s[Switch.REFUSED_ORDERS].reset()
        elif failure:
            self._refused += 1
            if self._refused >= self._most_refused:
                reason = f"{self._refused} orders in a row were not taken: {failure}"
                self._pause(Switch.REFUSED_ORDERS, reason)
                self._refused = 0

    def lift_pauses(self) -> None:
        """Call it only while our records agree with the venue's."""
        for switch, until_s in self._until_s.items():
            if loop_s() >= until_s:
                self._switches.clear(switch, "The pause is over.")

    def _pause(self, switch: Switch, reason: str) -> None:
        if switch not in self._switches.in_force:
            self._until_s[switch] = loop_s() + self._pauses_s[switch].next()
            self._switches.latch(switch, reason)
