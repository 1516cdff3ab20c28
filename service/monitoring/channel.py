"""One Apprise service with a queue of its own, so that a dead one holds up no other."""

import asyncio
import logging
from collections import deque
from typing import NamedTuple

import apprise
import structlog
from prometheus_client import Counter

from adapters.support.waiting import Backoff
from service.errors import UserError

_MAX_WAITING = 50
_SPACING_S = 2
_LONGEST_RETRY_S = 300
_TIMEOUT_S = 15

_log = structlog.stdlib.get_logger(__name__)
# Its warnings quote URLs and replies, and in these a token is often just part of the path.
logging.getLogger("apprise").setLevel(logging.CRITICAL)


class Note(NamedTuple):
    title: str
    body: str
    grave: bool


class Channel:
    def __init__(self, number: int, url: str, outcomes: Counter) -> None:
        service = apprise.Apprise.instantiate(url)
        if service is None:
            raise UserError(
                f"URL {number} in `urls` under [notify] is not one that Apprise knows. "
                "`apprise --details` lists the forms."
            )
        if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
            # Else a message over the service's limit would be refused on every retry.
            service.overflow_mode = apprise.OverflowMode.SPLIT
        self._sender = apprise.Apprise(service)
        self._number = number
        self._outcomes = outcomes
        self._waiting: deque[Note] = deque(maxlen=_MAX_WAITING)
        self._has_notes = asyncio.Event()
        self._delivery: asyncio.Task[bool] | None = None

    def put(self, note: Note) -> None:
        if len(self._waiting) == _MAX_WAITING:
            self._outcomes.labels("dropped").inc()
        self._waiting.append(note)
        self._has_notes.set()

    async def run(self) -> None:
        pauses_s = Backoff(_SPACING_S, _LONGEST_RETRY_S)
        while True:
            await self._has_notes.wait()
            # A thread cannot be cancelled, so a stop waits for it and does not send it all again.
            self._delivery = asyncio.create_task(self._send_waiting())
            if await asyncio.shield(self._delivery):
                pauses_s.reset()
            await asyncio.sleep(pauses_s.next())

    async def flush(self) -> None:
        if self._delivery:
            await self._delivery
        if self._waiting:
            await self._send_waiting()

    async def _send_waiting(self) -> bool:
        """Send all that waits as one message, so that a burst meets no service's rate limit."""
        notes = list(self._waiting)
        self._waiting.clear()
        self._has_notes.clear()
        sent = await asyncio.to_thread(self._send, notes)
        self._outcomes.labels("sent" if sent else "failed").inc()
        if not sent:
            _log.warning("notification-failed", url_number=self._number)
            notes += self._waiting
            self._waiting.clear()
            for note in notes:
                self.put(note)
        return sent

    def _send(self, notes: list[Note]) -> bool:
        grave = [note for note in notes if note.grave]
        title = (grave or notes)[0].title
        result = self._sender.notify(
            title=title if len(notes) == 1 else f"{title} (and {len(notes) - 1} more)",
            body="\n".join(note.body for note in notes),
            notify_type=apprise.NotifyType.FAILURE if grave else apprise.NotifyType.INFO,
            body_format=apprise.NotifyFormat.TEXT,
            timeout=_TIMEOUT_S,
        )
        return bool(result)
