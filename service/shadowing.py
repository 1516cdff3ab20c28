"""Our top-level packages have common names, which a user's own modules may hide."""

from importlib.util import find_spec
from pathlib import Path


def hidden_package() -> str | None:
    """Say what is in the way, if anything. This must import neither package."""
    for name in ("strategies", "adapters"):
        spec, ours = find_spec(name), Path(__file__).resolve().parents[1] / name / "__init__.py"
        if spec and not (spec.origin and Path(spec.origin).resolve() == ours):
            place = next(iter(spec.submodule_search_locations or ()), spec.origin)
            return (
                f"{place} hides tillerd's own package `{name}`. Rename it, such as to "
                f"`my_{name}`, or take its folder off Python's path."
            )
    return None
