"""The settings of the order path."""

from decimal import Decimal

from pydantic import Field

from service.sections import Section


class RiskSettings(Section):
    """They hold for each book and, where there are several, for the account."""

    kill_switches: bool = True
    """False turns off the drawdown and daily-loss switches. Live mode refuses that."""
    max_drawdown: Decimal = Field(Decimal("0.2"), gt=0, lt=1)
    """Flatten, until `tillerd resume`, at this fall from the peak of equity."""
    max_daily_loss: Decimal = Field(Decimal("0.05"), gt=0, le=1)
    """Flatten, until the next trading day, at this loss within one."""
    stale_bars: float = Field(3, gt=1)
    """Take no new risk when the open market has given no bar for this many intervals."""
    max_refused_orders: int = Field(5, ge=1)
    """Stop ordering after this many refusals in a row."""
    max_orders_per_minute: int = Field(30, ge=1)
    """Stop ordering past this many orders a minute in one book, beyond two for each bar."""


class ExecutionSettings(Section):
    collar_bps: Decimal = Field(Decimal(30), gt=0, le=1000)
    """In live mode, how far past the bid or ask an order may fill."""
    order_deadline_s: float = Field(5, gt=0, le=60)
    """Cancel what is left of an order after this long."""
    mark_interval_s: float = Field(5, gt=0, le=60)
    """How often equity is marked, and an unfinished trade is tried again."""
    confirm_delay_s: float = Field(1, gt=0, le=30)
    """The wait before a second reading confirms a breach, a price jump or a position."""
    reconcile_interval_s: float = Field(30, gt=0, le=600)
    """How often position, orders and funding are compared with the venue's."""
