"""What a loop asks of the daemon around it."""

import asyncio
from collections.abc import Awaitable, Callable

from service.engine.book import Book
from service.models.windows import History

HistorySource = Callable[[], Awaitable[History]]
# Starts the book's due retrain. A simulated clock awaits it; the wall clock goes on.
RequestRetrain = Callable[[Book, HistorySource], asyncio.Future[None]]
OnDecision = Callable[[str, float], None]  # the book, and seconds from its bar to its orders
