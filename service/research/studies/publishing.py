"""A study's folder: claimed before the work, and given its page and JSON after it."""

import time
from collections.abc import Callable
from dataclasses import asdict

from rich.console import Console

from service.errors import UserError
from service.journal.database import lock_state
from service.reports.output import to_json, write_text
from service.reports.pages import write_page
from service.reports.terminal import print_heading, print_lines, print_tables, print_verdict
from service.research.experiments.workbench import Workbench
from service.research.studies.document import Study

PAGE_FILE, JSON_FILE = "study.html", "study.json"
_TERMINAL_COLUMNS = 3


def publish(
    run_study: Callable[[Workbench], Study], workbench: Workbench, overwrite: bool
) -> Study:
    """The page comes last, so a folder without one holds an unfinished study, which goes on."""
    folder, started_s = workbench.folder, time.monotonic()
    with lock_state(folder):
        if (folder / PAGE_FILE).exists() and not overwrite:
            raise UserError(
                f"{folder} already holds a study. Choose another --out, or give --overwrite, "
                "which reuses every run that the two have in common."
            )
        study = run_study(workbench)
        effort = {"cpu_s": round(workbench.cpu_s), "wall_s": round(time.monotonic() - started_s)}
        write_text(folder / JSON_FILE, to_json(study.as_json() | effort))
        write_page(folder / PAGE_FILE, "study.html", study=study)
    return study


def print_study(study: Study) -> None:
    console = Console(highlight=False)
    print_heading(console, study.title, study.period)
    print_verdict(console, asdict(study.verdict()))
    console.line()
    print_tables(console, study.sections[0].table(_TERMINAL_COLUMNS))
    print_tables(console, study.claims_table())
    print_lines(console, study.notices, "yellow")
