"""The switch that stops a book from sending too many orders in a minute."""

from collections import deque

from adapters.times.hours import MINUTE_MS
from service.config.schema import RiskSettings
from service.status import Switch
from service.trading.switches import Switches


class OrderRate:
    def __init__(self, switches: Switches, risk: RiskSettings, interval_ms: int) -> None:
        self._switches = switches
        allowed = risk.max_orders_per_minute + 2 * (MINUTE_MS // interval_ms)
        self.sent_ms: deque[int] = deque(maxlen=allowed)

    def has_room(self, now_ms: int) -> bool:
        """Say whether this minute has room for one more order. If it has not, latch."""
        sent_ms = self.sent_ms
        if sent_ms and now_ms < sent_ms[-1]:  # the clock was set back
            sent_ms.clear()
        if len(sent_ms) == sent_ms.maxlen and now_ms - sent_ms[0] < MINUTE_MS:
            reason = f"More than {len(sent_ms)} orders were wanted within a minute."
            self._switches.latch(Switch.ORDER_RATE, reason)
            sent_ms.clear()
            return False
        return True
