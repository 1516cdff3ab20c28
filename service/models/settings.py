"""A book's `retrain` table."""

from pydantic import Field

from service.sections import Section


class RetrainSettings(Section):
    """RRL retrains by its own schedule. LSTM-DDPG retrains only when `every_days` is set."""

    every_days: int | None = Field(None, ge=1)
    """Trading days between retrains."""
    window_days: int | None = Field(None, ge=1)
    """Trading days to train on. By default 30 for RRL; else 3,000 of daily bars or 60 of finer."""
    holdout_bars: int = Field(120, ge=20)
    """The newest bars, kept from an LSTM-DDPG candidate, on which it meets the serving model."""
    max_turnover: float = Field(1.0, gt=0)
    """Reject a candidate whose target moves by more than this per bar, on average."""
    checks: bool = True
    """False promotes every finite candidate, as the published methods do."""
    max_age_days: float | None = Field(None, gt=0)
    """Take no new risk with a model this many calendar days old. By default 5 x every_days + 10."""
    deadline_s: float = Field(3600, gt=0)
    """Kill a retrain that takes longer than this."""
