"""The journal's rows that change after they are first written."""

from dataclasses import dataclass, field
from decimal import Decimal

from adapters.market import ZERO, Order


@dataclass(slots=True)
class Decision:
    time_ms: int
    trading_day: int
    model: str
    target: float | None
    position: Decimal
    equity: Decimal
    limits: str = ""


@dataclass(slots=True)
class OrderRecord:
    order: Order
    decision_ms: int
    reason: str
    status: str = "pending"
    booked: Decimal = ZERO
    fill_ids: list[str] = field(default_factory=list)
    owed: bool = False  # the venue has reported more filled than it has shown fills for
    cancelling: bool = False
