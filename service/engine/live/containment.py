"""Lets one part of a book's cycle fail alone, and tells of each kind of failure once a minute."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from adapters.errors import VenueError
from adapters.support.waiting import loop_s
from service.engine.book import Book
from service.events import EventKind

_REPEAT_S = 60

_log = structlog.get_logger()


class Containment:
    def __init__(self, book: Book) -> None:
        self._book = book
        self._told_s: dict[str, float] = {}

    @contextmanager
    def __call__(self, doing: str) -> Iterator[None]:
        try:
            yield
        except VenueError as error:
            self.note(doing, error)
        except Exception as error:
            self._book.errors += 1
            if self._is_news(f"{doing} {type(error)}"):
                _log.exception("fault", book=self._book.plan.name, doing=doing)
                detail = f"A fault came up while {doing}: {error}"
                self._book.page.event(EventKind.FAULT, type(error).__name__, detail)

    def note(self, doing: str, error: VenueError) -> None:
        self._book.errors += 1
        if self._is_news(doing):
            _log.warning("venue-error", book=self._book.plan.name, doing=doing, error=str(error))

    def _is_news(self, fault: str) -> bool:
        now_s = loop_s()
        if now_s - self._told_s.get(fault, -math.inf) < _REPEAT_S:
            return False
        self._told_s[fault] = now_s
        return True
