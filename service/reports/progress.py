"""Progress on standard error: a bar in a terminal, and a line at each quarter elsewhere."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int, int], None]


def progress_bar(label: str) -> AbstractContextManager[Advance]:
    """Yield a function of the steps done and the steps in all. Until it is called, a bar pulses."""
    return _bar(label) if sys.stderr.isatty() else _lines(label)


@contextmanager
def _bar(label: str) -> Iterator[Advance]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(escape(label), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def _lines(label: str) -> Iterator[Advance]:
    told_quarters = 0

    def advance(done: int, total: int) -> None:
        nonlocal told_quarters
        if total > done and (quarters := 4 * done // total) > told_quarters:
            told_quarters = quarters
            print(f"{label}: {done / total:.0%}", file=sys.stderr)

    yield advance
