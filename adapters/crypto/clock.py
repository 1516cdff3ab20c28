"""The exchange's clock, carried forward on the loop's so that local steps cannot move it."""

from adapters.support.waiting import loop_s
from adapters.times.wall_clock import wall_ms

_SLOW_READING_MS = 100


def loop_ms() -> int:
    return int(loop_s() * 1000)


class VenueClock:
    """It errs behind, so no bar looks closed early and no request outlives its window."""

    def __init__(self) -> None:
        self._offset_ms: int | None = None

    @property
    def skew_ms(self) -> int:
        """The local clock minus the exchange's."""
        return 0 if self._offset_ms is None else wall_ms() - self.now_ms()

    def now_ms(self) -> int:
        if self._offset_ms is None:
            return wall_ms()
        return loop_ms() + self._offset_ms

    def set(self, venue_ms: int, uncertainty_ms: int) -> None:
        """Take a reading that has just arrived, and may be up to `uncertainty_ms` old."""
        agrees = self._offset_ms is not None and 0 <= self.now_ms() - venue_ms <= uncertainty_ms
        if not (agrees and uncertainty_ms > _SLOW_READING_MS):
            self._offset_ms = venue_ms - loop_ms()
