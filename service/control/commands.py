"""What an operator can ask of a daemon, from the command line or over MQTT."""

from dataclasses import dataclass
from typing import Literal, Protocol

from service.status import Status


@dataclass(frozen=True)
class Command:
    action: Literal["halt", "hold", "resume", "promote", "rollback", "transfer", "capital"]
    issued_ms: int  # on the wall clock. A resume clears no switch that latched after this.
    book: str | None = None  # None for every book and the account
    model: str | None = None  # the id to promote
    reason: str = ""
    amount: float = 0.0  # the new capital, or a transfer, which is positive for a deposit


@dataclass(frozen=True)
class Reply:
    ok: bool
    message: str


class Control(Protocol):
    """The running daemon, as monitoring sees it. Call it on the event loop only."""

    def status(self) -> Status: ...

    def obey(self, command: Command) -> Reply:
        """Latch or clear at once, and journal it. Any orders follow in the trading loop."""
