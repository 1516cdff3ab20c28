"""The daemon's last sign of life, from which the next start knows for how long none ran."""

import asyncio
from dataclasses import dataclass

from adapters.support.waiting import loop_s
from adapters.times.wall_clock import iso_time
from service.events import EventKind, EventLog
from service.execution.tasks import next_beat_s


@dataclass
class Uptime:
    alive_ms: int | None = None


async def keep_uptime(log: EventLog, period_s: float) -> None:
    """Run until cancelled. The time reaches the disk with whatever is committed next."""
    uptime = log.track("uptime", Uptime())
    if (since_ms := uptime.alive_ms) is not None and since_ms < log.clock():
        detail = f"No daemon ran from {iso_time(since_ms)} to {iso_time(log.clock())}."
        log.event(EventKind.DOWNTIME, str(since_ms), detail)
    try:
        while True:
            uptime.alive_ms = log.clock()
            await asyncio.sleep(next_beat_s(period_s) - loop_s())
    finally:
        uptime.alive_ms = log.clock()
