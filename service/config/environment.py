"""Settings from `TILLERD_*` variables and from the secrets directory, laid over the file's."""

import os
from collections.abc import Mapping
from typing import Any

from pydantic_settings import (
    BaseSettings,
    NestedSecretsSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from service.config.schema import VARIABLE_PREFIX, Settings
from service.errors import UserError

_SECRETS_VARIABLES = ("TILLERD_SECRETS_DIR", "CREDENTIALS_DIRECTORY")
_OTHER_VARIABLES = ("CONFIG", "SECRETS_DIR")


class _Layered(Settings, BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=VARIABLE_PREFIX, env_nested_delimiter="__", env_ignore_empty=True
    )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # systemd's `LoadCredential=secrets:FOLDER` puts that name before each file's.
        secrets = (
            NestedSecretsSettingsSource(
                file_secret_settings, secrets_dir_missing="error", secrets_prefix=prefix
            )
            for prefix in (VARIABLE_PREFIX, f"secrets_{VARIABLE_PREFIX}")
        )
        return env_settings, *secrets, init_settings


def with_environment(tables: Mapping[str, Any]) -> Settings:
    _refuse_unknown_variables()
    secrets_dir = next(filter(None, map(os.environ.get, _SECRETS_VARIABLES)), None)
    try:
        return _Layered(_secrets_dir=secrets_dir, **tables)
    except RecursionError:
        raise UserError(f"A {VARIABLE_PREFIX} variable or secret is nested too deeply.") from None
    except (SettingsError, OSError, UnicodeDecodeError) as error:
        raise UserError(
            f"Cannot read the {VARIABLE_PREFIX} variables or secrets: {str(error)[:300]}."
        ) from None


def _refuse_unknown_variables() -> None:
    """The library would pass over a misspelt one."""
    known = {name.upper() for name in Settings.model_fields}.union(_OTHER_VARIABLES)
    for variable in os.environ:
        first, _, rest = variable.upper().removeprefix(VARIABLE_PREFIX).partition("__")
        is_setting = first in known and not (rest and first == "BOOKS") and "__" not in rest
        if variable.upper().startswith(VARIABLE_PREFIX) and not is_setting:
            raise UserError(
                f"The variable {variable[:80]} names no setting. A table and its key are joined "
                f"by two underscores, as in {VARIABLE_PREFIX}VENUE__API_KEY. "
                "Books are set in the file."
            )
