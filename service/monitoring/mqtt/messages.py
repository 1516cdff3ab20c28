"""The messages that a daemon publishes. docs/mqtt.md is their reference."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, NamedTuple

from pydantic_core import to_json

from adapters.mqtt.broker import topic
from adapters.times.wall_clock import wall_ms
from service.events import Event, EventKind
from service.status import BookStatus, Status

VERSION = 1


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False


def offline(root: str) -> Message:
    payload = to_json({"version": VERSION, "online": False})
    return Message(topic(root, "status"), payload, retain=True)


def of_event(root: str, event: Event) -> Message:
    fields = {"time_ms": event.time_ms, "book": event.book}
    if event.book and event.kind in (EventKind.TARGET, EventKind.FILL):
        name = topic(root, "books", event.book, event.kind)
    else:
        name = topic(root, "events", event.kind)
        fields |= {"kind": event.kind, "subject": event.subject, "detail": event.detail}
    return Message(name, _encode(fields | dict(event.values or {})))


def of_status(root: str, status: Status, lifetime_ms: int) -> Iterator[Message]:
    """Yield the state as it is now, which replaces whatever a subscriber has missed."""
    expiry = {"expires_ms": wall_ms() + lifetime_ms}
    payload = _encode({"online": True, **expiry, **asdict(status)})
    yield Message(topic(root, "status"), payload, retain=True)
    if not status.ready:  # until then, a book's position is not yet known
        return
    books = set()
    for book in status.books:
        stamp = {"time_ms": status.time_ms, "mode": status.mode, "book": book.name, **expiry}
        market = ("markets", book.instrument) if book.is_one_of_many else ()
        payload = _encode(stamp | _position(status, book))
        yield Message(topic(root, "books", book.name, *market, "position"), payload, retain=True)
        if book.name not in books:
            books.add(book.name)
            payload = _encode(stamp | _equity(book))
            yield Message(topic(root, "books", book.name, "equity"), payload, retain=True)


def _position(status: Status, book: BookStatus) -> dict[str, Any]:
    return {
        "symbol": book.symbol,
        "position": book.position,
        "target": book.target,
        "price": book.price,
        "switches": sorted(status.risk.switches | book.risk.switches),
    }


def _equity(book: BookStatus) -> dict[str, Any]:
    return {"equity": book.risk.equity, "currency": book.currency, "drawdown": book.risk.drawdown}


def _encode(fields: dict[str, Any]) -> bytes:
    return to_json({"version": VERSION, "sent_ms": wall_ms(), **fields}, inf_nan_mode="null")
