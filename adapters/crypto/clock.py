"""The exchange's clock, carried forward on the monotonic one so that local steps cannot move it."""

import time

from adapters.times.wall_clock import wall_ms

_SLOW_READING_MS = 100


def monotonic_ms() -> int:
    return time.monotonic_ns() // 1_000_000


class VenueClock:
    """It errs behind, so no bar looks closed early and no request outlives its window."""

    def __init__(self) -> None:
        self._offset_ms: int | None = None
        self.skew_ms = 0  # the local clock minus the exchange's

    def now_ms(self) -> int:
        if self._offset_ms is None:
            return wall_ms()
        return monotonic_ms() + self._offset_ms

    def set(self, venue_ms: int, uncertainty_ms: int) -> None:
        """Take a reading that has just arrived, and may be up to `uncertainty_ms` old."""
        agrees = self._offset_ms is not None and 0 <= self.now_ms() - venue_ms <= uncertainty_ms
        if not (agrees and uncertainty_ms > _SLOW_READING_MS):
            self._offset_ms = venue_ms - monotonic_ms()
        self.skew_ms = wall_ms() - self.now_ms()
