"""Where a study or a sweep does its work."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from service.reports.progress import progress_bar

if TYPE_CHECKING:
    from service.research.experiments.workbench import Workbench


@contextmanager
def open_workbench(
    folder: Path, workers: int | None, ray_address: str | None
) -> Iterator["Workbench"]:
    """Keep standard output for the result: Ray tells of a lost node there, until it is left."""
    from service.research.experiments.workbench import Workbench

    with redirect_stdout(sys.stderr):
        try:
            yield Workbench(folder, progress_bar, workers, ray_address)
        finally:
            if ray_address and (ray := sys.modules.get("ray")):
                ray.shutdown()
