"""The chosen settings as a user needs them: a `tillerd replay` command, and a book's TOML."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from service.research.sweeps.plan import Plan
from strategies.settings import Options


def replay_command(plan: Plan, options: Options, trials: int) -> str:
    """It repeats the test's run with seed 0, and writes its report."""
    book, settings = plan.book, plan.settings
    first_day, last_day = plan.dates(plan.test)
    stated = book.model_dump(exclude_defaults=True, exclude={"file", "options", "read", "retrain"})
    stated |= vars(book.read) | settings.risk.model_dump(exclude_defaults=True)
    stated |= {"periods": ",".join(book.periods or ()), "contracts": settings.contracts_file}
    stated |= {"retrain_days": book.retrain.every_days}
    stated |= {"fx": settings.replay.fx, "currency": settings.replay.currency}
    words = ["tillerd", "replay", str(book.file)]
    if stated.pop("kill_switches", None) is False:
        words.append("--no-kill-switches")
    for name, value in stated.items():
        words += [] if value in (None, "") else [f"--{name.replace('_', '-')}", str(value)]
    for name, value in (book.options | dict(options)).items():
        words += ["--set", f"{name}={_toml(value)}"]
    words += ["--from", first_day, "--to", last_day, "--variants-tried", str(trials)]
    return shlex.join([*words, "--out", f"runs/{book.strategy}-swept"])


def book_toml(plan: Plan, options: Options, trials: int) -> str:
    """The lines that make a book trade as the winner did."""
    book = plan.book
    kept = {"strategy", "preset", "periods", "leverage", "target_volatility", "band", "retrain"}
    stated = book.model_dump(exclude_defaults=True, include=kept)
    stated |= {"options": book.options | dict(options), "variants_tried": trials}
    return "\n".join(["[[books]]", *_pairs(stated)])


def _pairs(table: Mapping[str, Any]) -> list[str]:
    def key(name: str) -> str:
        return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _toml(name)

    return [f"{key(name)} = {_toml(value)}" for name, value in table.items()]


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pairs(value))} }}" if value else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else str(value)
