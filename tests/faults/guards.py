"""Take out each guard in turn, in a copy of the source, and see a schedule or a scene fail."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[2]
GUARDS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_SEARCH = "from tests.faults.schedule import first_failure; print(first_failure({}) or '')"
# `service` is imported first, since pytest puts the unchanged source at the head of the path.
_SCENES = "import service, pytest; pytest.main(['-qx', '--tb=no', '-pno:cacheprovider', {!r}])"


def sources_without(guard):
    """Return the changed source of each file, by its path under service/."""
    sources = {}
    for name, old, new in GUARDS[guard]:
        source = sources.get(name) or (ROOT / "service" / name).read_text(encoding="utf-8")
        assert source.count(old) == 1, f"{guard}: {name} has {source.count(old)} of {old!r}"
        sources[name] = source.replace(old, new)
    return sources


def first_failure_without(guard, seeds):
    return _run_without(guard, _SEARCH.format(seeds))


def first_scene_to_fail_without(guard):
    report = _run_without(guard, _SCENES.format(str(ROOT / "tests/service/trading")))
    return next(iter(re.findall(r"^FAILED \S*?::(\w+)", report, re.MULTILINE)), "")


def _run_without(guard, script):
    with TemporaryDirectory() as folder:
        service = shutil.copytree(ROOT / "service", Path(folder, "service"))
        for name, source in sources_without(guard).items():
            (service / name).write_text(source, encoding="utf-8")
        return subprocess.check_output(
            [sys.executable, "-c", script],
            cwd=folder,  # which comes before PYTHONPATH
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            text=True,
        ).strip()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.guards", description=__doc__)
    parser.add_argument("guards", nargs="*", default=list(GUARDS), help="by default, all")
    parser.add_argument("--count", type=int, default=100, help="schedules to try before the scenes")
    options, unnoticed = parser.parse_args(), []
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        seeds = range(options.count)
        faults = pool.map(
            lambda name: first_failure_without(name, seeds) or first_scene_to_fail_without(name),
            options.guards,
        )
        for guard, fault in zip(options.guards, faults, strict=True):
            print(f"{guard}: {': '.join(fault.split(': ')[:2]) or 'NOT MISSED'}", flush=True)
            unnoticed += [] if fault else [guard]
    if unnoticed:
        sys.exit(f"The simulation passed without: {'; '.join(unnoticed)}")
    print(f"{len(options.guards)} guards, each missed")


if __name__ == "__main__":
    main()
