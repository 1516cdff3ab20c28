"""The settings of recurrent reinforcement learning."""

from pydantic import Field

from strategies.objectives import Ratio
from strategies.settings import Options, Settings
from strategies.training import Fill


class RrlSettings(Settings):
    lags: int = Field(10, ge=1, le=500)
    """How many past returns a decision reads: M in the source."""
    objective: Ratio = "sortino"
    """The ratio of net returns that training maximises."""
    iterations: int = Field(200, ge=1, le=100_000)
    """Adam steps in one fit: N in the source."""
    learning_rate: float = Field(0.02, gt=0, le=1)
    """The size of an Adam step."""
    weight_decay: float = Field(0.01, ge=0, le=1000)
    """The penalty on the squared weights."""
    fill: Fill = "next-open"
    """The price at which training supposes that an order fills."""
    window_days: int = Field(30, ge=1, le=10_000)
    """Trading days in one training window."""
    every_days: int = Field(10, ge=1, le=10_000)
    """Trading days between retrains."""

    @classmethod
    def paper(cls) -> Options:
        return {"weight_decay": 0.0, "fill": "close"}
