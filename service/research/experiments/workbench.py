"""Runs jobs on all cores, and keeps each result so that an interruption loses little."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from service.reports.output import write_text
from strategies.catalog import source_files
from strategies.parallel import fan_out
from strategies.policy import Progress

JOBS_FOLDER = "jobs"
_OUR_PACKAGES = ("adapters", "service", "strategies")


class Job(Protocol):
    @property
    def key(self) -> str:
        """A `fingerprint` of everything that the result depends on, but for our own code."""

    def run(self) -> Any:
        """Return what JSON can hold."""


def fingerprint(*facts: object) -> str:
    """Digest arrays by their bytes, and anything else by its repr."""
    digest = hashlib.sha256()
    for fact in facts:
        digest.update(fact.tobytes() if hasattr(fact, "tobytes") else repr(fact).encode())
    return digest.hexdigest()[:24]


def code_fingerprint(strategy_name: str | None = None) -> str:
    """Digest our own source and, given a loaded plug-in's name, its source too."""
    return fingerprint(_our_code(), _digest(source_files(strategy_name) if strategy_name else []))


@cache
def _our_code() -> str:
    specs = filter(None, map(find_spec, _OUR_PACKAGES))
    roots = [Path(root) for spec in specs for root in spec.submodule_search_locations or ()]
    return _digest(file for root in roots for file in sorted(root.rglob("*.py")))


def _digest(files: Iterable[Path]) -> str:
    return fingerprint(*(memoryview(file.read_bytes()) for file in files))


@dataclass
class Workbench:
    folder: Path
    progress_bar: Callable[[str], AbstractContextManager[Progress]]
    workers: int | None = None
    ray_address: str | None = None
    cpu_s: float = 0.0  # that the results so far took, whenever they were computed

    def complete(self, description: str, jobs: Sequence[Job]) -> list[Any]:
        """Return each job's result, running only those that the folder does not hold."""
        (self.folder / JOBS_FOLDER).mkdir(parents=True, exist_ok=True)
        keys = [fingerprint(_our_code(), job.key) for job in jobs]
        unique = dict(zip(keys, jobs, strict=True))
        done = {key: kept for key in unique if (kept := self._kept(key))}
        waiting = [(key, job) for key, job in unique.items() if key not in done]
        with self.progress_bar(description) as progress:
            progress(len(done), len(unique))
            for key, finished in fan_out(_run, waiting, self.ray_address, self.workers):
                write_text(self._path(key), json.dumps(finished))
                done[key] = finished
                progress(len(done), len(unique))
        self.cpu_s += sum(finished["cpu_s"] for finished in done.values())
        return [done[key]["result"] for key in keys]

    def _path(self, key: str) -> Path:
        return self.folder / JOBS_FOLDER / f"{key}.json"

    def _kept(self, key: str) -> Any:
        try:
            return json.loads(self._path(key).read_bytes())
        except (FileNotFoundError, ValueError):  # A power cut can leave a file empty.
            return None


def _run(keyed: tuple[str, Job]) -> tuple[str, dict[str, Any]]:
    key, job = keyed
    started_s = time.process_time()
    result = job.run()
    return key, {"result": result, "cpu_s": time.process_time() - started_s}
