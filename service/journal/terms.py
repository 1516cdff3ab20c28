"""What a book was set up with: enough to report on it and to audit it from the journal alone."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class BookTerms:
    name: str
    instrument: str
    currency: str  # empty for a plain file
    multiplier: str  # decimal text, as are lot_step and capital
    lot_step: str
    capital: str
    interval_ms: int
    zone: str  # in which to show its bars
    strategy: str
    preset: str
    seed: int
    costs: str  # in words, such as "5 bp per side"
    fill: str  # "next-open", "next-close" for bars without opens, "close" or "live"
    max_drawdown: float | None  # None when the kill switches are off
    plain_file: bool  # no instrument was named, so this may be an index that cannot be traded
    variants_tried: int = 1  # for the deflated Sharpe ratio
    options: dict[str, Any] = field(default_factory=dict)  # the strategy's changed settings
