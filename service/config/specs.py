"""What one book is to do, with every name already resolved."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from adapters.market import Instrument
from adapters.times.hours import DAY_MS
from adapters.times.intervals import format_interval
from service.config.schema import DEFAULT_BAND, RetrainSettings
from service.errors import UserError
from strategies.bundle import Model
from strategies.policy import Policy, Strategy

_DEFAULT_CAPITAL = Decimal(1_000_000)
_DEFAULT_LOTS = 20
# For a learner with no schedule of its own: trading days to train on, and the fewest that will do.
_DAILY_WINDOW_DAYS = 3000, 750
_INTRADAY_WINDOW_DAYS = 60, 30


class Retraining(NamedTuple):
    """In trading days."""

    every_days: int | None  # None trains only a first model
    window_days: int
    fewest_days: int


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
    has_opens: bool = True
    variants_tried: int = 1

    @property
    def schedule(self) -> Retraining:
        own, settings = self.strategy.schedule, self.retrain
        if not self.strategy.learns:
            return Retraining(None, 0, 0)
        if own:
            window_days = settings.window_days or own.window_days
            return Retraining(settings.every_days or own.every_days, window_days, window_days)
        usual, fewest = _DAILY_WINDOW_DAYS if self.interval_ms >= DAY_MS else _INTRADAY_WINDOW_DAYS
        window_days = settings.window_days or usual
        return Retraining(settings.every_days, window_days, min(window_days, fewest))

    def policy_of(self, model: Model | None) -> Policy:
        """Refuse a model of another strategy, or of another bar interval."""
        policy = self.strategy.policy(model)
        if model and model.card.interval_ms != self.interval_ms:
            raise UserError(
                f"Model {model.id} was trained on {format_interval(model.card.interval_ms)} bars, "
                f"and these are {format_interval(self.interval_ms)} bars. Train one on these."
            )
        return policy

    def default_capital(self, price: Decimal) -> Decimal:
        lot_value = self.instrument.smallest_lot * self.instrument.multiplier * price
        return max(_DEFAULT_CAPITAL, _DEFAULT_LOTS * lot_value)
