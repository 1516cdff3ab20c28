"""The venue's time, and the time by which a new trading day may lift the daily loss limit."""

from adapters.ports import Venue
from adapters.support.waiting import loop_s
from service.journal.writer import Clock

_DRIFT_MS = 5000


class VenueClock:
    def __init__(self, local_ms: Clock, venue: Venue) -> None:
        self._local_ms = local_ms
        self._venue = venue
        self._anchor = self.now_ms(), loop_s()

    def now_ms(self) -> int:
        return self._local_ms() - self._venue.clock_skew_ms

    def age_s(self, time_ms: int) -> float:
        """Return how long ago a timestamp of the venue's was. It also vouches for our clock."""
        if time_ms > self._elapsed_ms() + _DRIFT_MS:  # time has leapt for the market too
            self._anchor = self.now_ms(), loop_s()
        return (self.now_ms() - time_ms) / 1000

    def trusted_ms(self) -> int:
        """Return the time, but leave out a step forward until the market's own data shows it."""
        now_ms, elapsed_ms = self.now_ms(), self._elapsed_ms()
        if now_ms > elapsed_ms + _DRIFT_MS:
            return elapsed_ms
        self._anchor = now_ms, loop_s()
        return now_ms

    def _elapsed_ms(self) -> int:
        anchor_ms, anchor_s = self._anchor
        return anchor_ms + round(1000 * (loop_s() - anchor_s))
