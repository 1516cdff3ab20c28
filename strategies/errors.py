"""The one error that this package raises for a user's mistake, in settings or in code."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager


class StrategyError(Exception):
    """Unusable settings, data, bundle or plug-in. The message names the cause and the fix."""


@contextmanager
def user_code(owner: type | str) -> Iterator[None]:
    """Turn an error in a user's class or file into a message that starts with their own line."""
    try:
        yield
    except StrategyError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(owner, str):
            file = owner
        elif owner.__module__.startswith("strategies."):
            raise
        else:
            file = getattr(sys.modules.get(owner.__module__), "__file__", owner.__module__)
        raise StrategyError(_explain(error, file)) from error


def _explain(error: BaseException, file: str) -> str:
    kind = type(error).__name__
    if isinstance(error, SyntaxError) and error.lineno:
        line = (error.text or "").strip()
        return f"{error.filename}, line {error.lineno}:\n    {line}\n{kind}: {error.msg}"
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename == file]
    if not frames:
        return f"{file}: {kind}: {error}"
    last = frames[-1]
    return f"{file}, line {last.lineno}, in {last.name}:\n    {last.line}\n{kind}: {error}"
