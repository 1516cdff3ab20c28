"""Whether the daemon is alive and ready, as told to systemd, /healthz and /readyz."""

import asyncio
import time
from collections.abc import Callable

from service.control.commands import Control
from service.monitoring.summary import headline
from service.monitoring.systemd import notify_systemd, under_systemd

_TICK_S = 0.25
_TICKS_PER_REPORT = 4


class Vitals:
    def __init__(self, control: Control, stall_s: float) -> None:
        self._control = control
        self._stall_s = stall_s
        self._last_beat_s = time.monotonic()

    @property
    def heartbeat_age_s(self) -> float:
        return time.monotonic() - self._last_beat_s

    def heartbeat(self, idle_s: float) -> None:
        self._last_beat_s = time.monotonic() - idle_s
        if idle_s <= self._stall_s:
            notify_systemd("WATCHDOG=1")

    def healthy(self) -> bool:
        return self.heartbeat_age_s <= self._stall_s

    def ready(self) -> bool:
        return self.healthy() and self._control.status().ready

    async def watch(self, observe_lag: Callable[[float], None]) -> None:
        """Measure how late the event loop wakes us, and keep systemd informed."""
        while True:
            if under_systemd():
                self._report()
            for _ in range(_TICKS_PER_REPORT):
                due_s = time.monotonic() + _TICK_S
                await asyncio.sleep(_TICK_S)
                observe_lag(max(0.0, time.monotonic() - due_s))

    def _report(self) -> None:
        status = self._control.status()
        notify_systemd(f"STATUS={headline(status)}", *(["READY=1"] if status.ready else []))
