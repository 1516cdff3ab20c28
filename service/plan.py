"""What one book is to do, with every name already resolved."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from adapters.market import Instrument
from service.models.settings import RetrainSettings
from strategies.bundle import Model
from strategies.policy import Strategy

DEFAULT_BAND = Decimal("0.05")
_DEFAULT_CAPITAL = Decimal(1_000_000)
_DEFAULT_LOTS = 20


@dataclass(frozen=True)
class BookPlan:
    instrument: Instrument
    interval_ms: int
    strategy: Strategy
    name: str = "main"
    preset: str = "default"
    options: dict[str, Any] = field(default_factory=dict)
    model: Model | None = None  # without one, a learner trains on the bars before its start
    seed: int = 0
    capital: Decimal | None = None
    leverage: Decimal = Decimal(1)
    band: Decimal = DEFAULT_BAND
    retrain: RetrainSettings = field(default_factory=RetrainSettings)
    fixed_capital: bool = False  # size on the capital, as the papers do, and not on present equity
    plain_file: bool = False
    variants_tried: int = 1

    def default_capital(self, price: Decimal) -> Decimal:
        instrument = self.instrument
        lot = max(instrument.lot_step, instrument.min_quantity)
        return max(_DEFAULT_CAPITAL, _DEFAULT_LOTS * lot * instrument.multiplier * price)
