"""Loading the settings: the TOML file, then `TILLERD_*` variables and the secrets directory."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, SecretStr, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    NestedSecretsSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from service.errors import UserError
from service.settings import Settings
from service.state_folder import beside, read_config

Table = TypeVar("Table", bound=BaseModel)

_PREFIX = "TILLERD_"
_SECRETS_VARIABLES = ("TILLERD_SECRETS_DIR", "CREDENTIALS_DIRECTORY")
_OTHER_VARIABLES = ("CONFIG", "SECRETS_DIR")
_FRACTION_OPTIONS = ("max-drawdown", "max-daily-loss", "band")


class _Layered(Settings, BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=_PREFIX, env_nested_delimiter="__", env_ignore_empty=True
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
            for prefix in (_PREFIX, f"secrets_{_PREFIX}")
        )
        return env_settings, *secrets, init_settings


def load_settings(path: Path) -> Settings:
    tables = read_config(path)
    _refuse_secrets_in_file(tables, path)
    _refuse_unknown_names(tables, path)
    secrets_dir = next(filter(None, map(os.environ.get, _SECRETS_VARIABLES)), None)
    try:
        return _anchored(_Layered(_secrets_dir=secrets_dir, **tables), path)
    except ValidationError as error:
        raise UserError(f"{path}: {' '.join(map(_explain, error.errors()[:5]))}") from None
    except (SettingsError, OSError) as error:
        raise UserError(f"Cannot read the {_PREFIX} variables or secrets: {error}.") from None


def settings_from_options(**tables: Any) -> Settings:
    """Build a replay's settings from options, where None means unsaid. No variable has a say."""
    try:
        return Settings.model_validate(_without_nones({"mode": "replay", **tables}))
    except ValidationError as error:
        problem = error.errors()[0]
        option = str(problem["loc"][-1]).replace("_", "-") if problem["loc"] else ""
        hint = " Write 20% as 0.2." if option in _FRACTION_OPTIONS else ""
        raise UserError(f"--{option}: {problem['msg']}.{hint}") from None


def _without_nones(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nones(item) for key, item in value.items() if item is not None}
    return [_without_nones(item) for item in value] if isinstance(value, list) else value


def _refuse_secrets_in_file(tables: Mapping[str, Any], path: Path) -> None:
    for name, table in tables.items():
        fields = _fields_at((name,))
        for key in table if isinstance(table, dict) else ():
            if key.lower() in fields and SecretStr in get_args(fields[key.lower()].annotation):
                variable = f"{_PREFIX}{name}__{key}".upper()
                raise UserError(
                    f"{path} holds a secret, `{key}` under [{name}]. Remove it, and set {variable} "
                    "or put a file of that name in the secrets directory."
                )


def _refuse_unknown_names(tables: Mapping[str, Any], path: Path) -> None:
    """The library would pass over a misspelt variable, and take `_name` keys as its own options."""
    if unknown := [key for key in tables if key not in Settings.model_fields]:
        raise UserError(f"{path}: {_unknown((unknown[0],))}")
    known = {name.upper() for name in Settings.model_fields}.union(_OTHER_VARIABLES)
    for variable in os.environ:
        first, _, rest = variable.upper().removeprefix(_PREFIX).partition("__")
        is_setting = first in known and not (rest and first == "BOOKS")
        if variable.upper().startswith(_PREFIX) and not is_setting:
            raise UserError(
                f"The variable {variable} names no setting. A table and its key are joined by two "
                f"underscores, as in {_PREFIX}VENUE__API_KEY. Books are set in the file."
            )


def _explain(problem: ErrorDetails) -> str:
    place = problem["loc"]
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return _unknown(place)
    message = problem["msg"].removeprefix("Value error, ")
    return f"`{_dotted(place)}`: {message}." if place else f"{message}."


def _unknown(place: tuple[int | str, ...]) -> str:
    names = [field.alias or name for name, field in _fields_at(place[:-1]).items()]
    close = difflib.get_close_matches(str(place[-1]).lower(), names, n=1)
    return f"`{_dotted(place)}` is no setting." + (f" Did you mean `{close[0]}`?" if close else "")


def _dotted(place: tuple[int | str, ...]) -> str:
    return "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in place).lstrip(".")


def _fields_at(place: tuple[int | str, ...]) -> Mapping[str, Any]:
    fields: Mapping[str, Any] = Settings.model_fields
    for name in (part for part in place if isinstance(part, str)):
        kind = fields[name].annotation if name in fields else None
        fields = getattr(next(iter(get_args(kind)), kind), "model_fields", {})
    return fields


def _anchored(table: Table, config: Path) -> Table:
    def anchor(value: object) -> object:
        if isinstance(value, list):
            return [anchor(item) for item in value]
        if isinstance(value, BaseModel):
            return _anchored(value, config)
        return beside(config, value) if isinstance(value, Path) else value

    return table.model_copy(update={name: anchor(value) for name, value in table})
