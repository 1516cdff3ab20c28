"""Writing a result's files, each whole or not at all."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from adapters.support.disk import replacing
from service.errors import UserError


def to_json(result: Mapping[str, Any]) -> str:
    return json.dumps(result, indent=2, allow_nan=False) + "\n"


def write_text(path: Path, text: str) -> None:
    with writing(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a draft of the file, and explain a failure to write it."""
    try:
        with replacing(path) as draft:
            if not path.parent.stat().st_mode & 0o077:  # a state folder keeps its files private
                draft.touch(mode=0o600)
            yield draft
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error}. Free space or fix permissions.") from error
