"""A progress bar on standard error, drawn only for a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes the steps done and the steps in all."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task, told_quarters = bar.add_task(escape(label), total=None), 0

        def advance(done: int, total: int) -> None:
            nonlocal told_quarters
            bar.update(task, completed=done, total=total)
            if bar.disable and total > done and (quarters := 4 * done // total) > told_quarters:
                told_quarters = quarters
                console.print(f"{label}: {done / total:.0%}", markup=False, highlight=False)

        yield advance
