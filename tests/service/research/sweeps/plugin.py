"""A plug-in strategy that can be made to fail or to hang, and what a sweep of it needs."""

import os
import time
from pathlib import Path

from strategies.baselines.rules import Momentum
from strategies.errors import StrategyError
from tests.waiting import wait_for

REFUSED_WINDOW = 13


class Moody(Momentum):
    """With HANG_AFTER set, a process hangs once it has built so many, and creates HUNG_FILE.

    With WAIT_FOR_FILE set, a process builds none until that file exists.
    """

    name = "moody"
    built = 0

    def __init__(self, preset, options):
        super().__init__(preset, options)
        if awaited := os.environ.get("WAIT_FOR_FILE"):
            wait_for(Path(awaited).exists, 300)
        Moody.built += 1
        if Moody.built > int(os.environ.get("HANG_AFTER", Moody.built)):
            Path(os.environ["HUNG_FILE"]).touch()
            time.sleep(3600)

    def policy(self, model):
        if self.settings.window_bars == REFUSED_WINDOW:
            raise StrategyError("That window is unlucky.")
        return super().policy(model)


def install(folder):
    """Return a PYTHONPATH on which the plug-in is found."""
    (record := folder / "moody-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: moody\nVersion: 1\n")
    (record / "entry_points.txt").write_text(f"[tillerd.strategies]\nmoody = {__name__}:Moody\n")
    return os.pathsep.join(map(str, [folder, Path(__file__).parents[4]]))
