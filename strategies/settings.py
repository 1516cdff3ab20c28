"""The base of every strategy's settings, and how a preset and options become settings."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from strategies.errors import StrategyError

PRESETS = ("default", "paper")
Options = Mapping[str, Any]


class Settings(BaseModel):
    """Frozen and range-checked. A field's default is its value in the default preset."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def paper(cls) -> Options:
        """Where the method's source differs from the defaults."""
        return {}

    @classmethod
    def of(cls, preset: str, options: Options) -> Self:
        if preset not in PRESETS:
            raise StrategyError(f"There is no preset {preset!r}. Use one of: {', '.join(PRESETS)}.")
        if unknown := sorted(set(options) - set(cls.model_fields)):
            known = ", ".join(cls.model_fields) or "none"
            raise StrategyError(f"There is no option {unknown[0]!r}. The options are: {known}.")
        try:
            return cls.model_validate({**(cls.paper() if preset == "paper" else {}), **options})
        except ValidationError as error:
            fault = error.errors()[0]
            raise StrategyError(
                f"The option {fault['loc'][0]} cannot be {fault['input']!r}. {fault['msg']}."
            ) from None
