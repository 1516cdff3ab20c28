"""Finding a daemon's state from its configuration, quickly: `halt` must not wait on an import."""

import os
import tomllib
from pathlib import Path
from typing import Any

from service.errors import UserError
from service.journal.database import JOURNAL_NAME

DEFAULT_STATE_DIR = Path("tillerd-state")
STATUS_NAME = "status.json"
MAX_CONFIG_BYTES = 2**20


def read_config(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise UserError(
            f"Cannot read the configuration {path}: {error.strerror}. `tillerd init` writes one."
        ) from None
    if len(content) > MAX_CONFIG_BYTES:
        raise UserError(f"{path} is over 1 MiB, which is too large for a configuration.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML in UTF-8: {error}.") from None


def beside(config: Path, path: Path) -> Path:
    """A relative path counts from the configuration, wherever the command is run."""
    return config.parent / path.expanduser()


def state_folder(config: Path) -> Path:
    stated = read_config(config).get("state_dir", DEFAULT_STATE_DIR)
    return beside(config, Path(os.environ.get("TILLERD_STATE_DIR") or str(stated)))


def used_state_folder(config: Path) -> Path:
    folder = state_folder(config)
    if not (folder / JOURNAL_NAME).exists():
        raise UserError(
            f"No daemon has run on {folder}, the state folder of {config}. "
            "Start one with `tillerd run`, or name another --config."
        )
    return folder
