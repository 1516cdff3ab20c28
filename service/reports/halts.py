"""When trading was halted, and the part of a run that came before a halt that never cleared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from service.events import REMOVED, RESTORED, EventKind
from service.reports.record import RecordedEvent, Track
from service.status import NEEDS_RESUME, Switch

_DUST = 0.01  # of equity: what a flattened account may be left with


@dataclass
class Halt:
    time_ms: int
    book: str | None  # None for the whole account
    switch: str
    reason: str
    cleared_ms: int | None = None

    @property
    def awaits_resume(self) -> bool:
        return self.cleared_ms is None and self.switch in NEEDS_RESUME


def is_halt(event: RecordedEvent) -> bool:
    halting = event.subject in NEEDS_RESUME or event.subject == Switch.DAILY_LOSS
    return halting and event.kind == EventKind.SWITCH_ON


def halts_in(events: Sequence[RecordedEvent]) -> list[Halt]:
    halts: list[Halt] = []
    still_on: dict[tuple[str | None, str], Halt] = {}
    for event in events:
        key = (event.book, event.subject)
        if is_halt(event) and key not in still_on:
            still_on[key] = Halt(event.time_ms, event.book, event.subject, event.detail)
            halts.append(still_on[key])
        elif event.kind == EventKind.SWITCH_OFF and key in still_on:
            still_on.pop(key).cleared_ms = event.time_ms
        elif event.kind == EventKind.BOOK_CHANGED and event.subject in (REMOVED, RESTORED):
            for halt in (each for each in still_on.values() if each.book == event.book):
                halt.cleared_ms = event.time_ms if event.subject == REMOVED else None
    return halts


def final_halt(halts: Sequence[Halt], books: Sequence[str]) -> Halt | None:
    """Return the halt since which none of these books has been allowed to trade."""
    running = set(books)
    for halt in halts:
        if halt.awaits_resume:
            running -= running if halt.book is None else {halt.book}
            if not running:
                return halt
    return None


def until_flat(track: Track, halt: Halt) -> Track:
    """Return the track without the idle bars after the halt, which would dilute its figures.

    It ends on the bar that closed the position, so the cost of getting out counts. A position
    that was kept is not idle, and nothing is cut.
    """
    exposed = np.flatnonzero(np.abs(track.exposure()) >= _DUST)
    halted_rows = int(track.time_ms.searchsorted(halt.time_ms, side="right"))
    end = max(halted_rows, int(exposed[-1]) + 2 if len(exposed) else 1)
    if end >= len(track.time_ms):
        return track
    curve = track.curve.first(end)
    # Whatever dust or a late fee did afterwards is still part of the result.
    equity = np.append(curve.equity[:-1], track.curve.equity[-1])
    if curve.added is not None and track.curve.added is not None:
        equity[-1] -= track.curve.added[-1] - curve.added[-1]
    return replace(
        track,
        time_ms=track.time_ms[:end],
        curve=replace(curve, equity=equity),
        buy_and_hold=track.buy_and_hold.first(end),
        rivals={name: rival.first(end) for name, rival in track.rivals.items()},
        held_value=track.held_value[:end],
    )
