"""The error that the service raises for a user's mistake, and how a command ends after one."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from adapters.errors import InputError, VenueError
from strategies.errors import StrategyError

MISTAKE_EXIT_CODE = 2


class UserError(Exception):
    """The command cannot go on. The message names the cause and the fix."""


@contextmanager
def exit_with_message() -> Iterator[None]:
    try:
        yield
    except (UserError, InputError, StrategyError) as error:
        print(f"tillerd: {error}", file=sys.stderr)
        sys.exit(MISTAKE_EXIT_CODE)
    except (VenueError, OSError) as error:  # these may pass, so a supervisor should try again
        print(f"tillerd: {error}", file=sys.stderr)
        sys.exit(1)
