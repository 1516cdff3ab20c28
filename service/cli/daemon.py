"""`tillerd init`, `check` and `run`."""

import json
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from service.cli import options
from service.errors import UserError


def init(
    config: options.Config = options.DEFAULT_CONFIG,
    file: Annotated[
        Path | None,
        typer.Option("--file", metavar="FILE", help="Replay this file in place of a venue's bars."),
    ] = None,
) -> None:
    """Write a commented configuration that trades on paper.

    Example: tillerd init --config tillerd.toml
    """
    if file and not file.exists():
        raise UserError(f"There is no {file}. Give --file a file of prices.")
    template = Template(Path(__file__).with_name("starter.toml").read_text(encoding="utf-8"))
    text = template.substitute(
        mode="replay" if file else "paper",
        on_venue="# " if file else "",
        on_file="" if file else "# ",
        file=json.dumps(str(file.resolve() if file else "prices.csv"), ensure_ascii=False),
    )
    try:
        with config.open("x", encoding="utf-8") as new_file:
            new_file.write(text)
    except OSError as error:
        raise UserError(
            f"Cannot write {config}: {error.strerror}. Name another --config."
        ) from None
    typer.echo(f"Wrote {config}. Edit it, then try: tillerd check --config {config}")


def check(config: options.Config = options.DEFAULT_CONFIG) -> None:
    """Try everything that a start would, sending no order and leaving the journal as it is.

    Example: tillerd check --config tillerd.toml
    """
    import asyncio

    from service.configuration import load_settings
    from service.daemon import open_daemon
    from service.monitoring.logs import configure_logging
    from service.monitoring.monitor import Monitor

    settings = load_settings(config)
    configure_logging(settings.log, settings.secrets())

    async def rehearse() -> list[str]:
        async with open_daemon(settings, rehearsal=True) as daemon:
            Monitor(daemon, settings.state_dir, settings.metrics, settings.mqtt, settings.notify)
            return daemon.findings

    for finding in asyncio.run(rehearse()):
        typer.echo(finding)
    money = "REAL MONEY" if settings.mode == "live" and not settings.venue.demo else "no money"
    typer.echo(f"Ready to run in {settings.mode} mode, with {money}.")


def run(config: options.Config = options.DEFAULT_CONFIG) -> None:
    """Run the daemon until SIGTERM or Ctrl-C, which leave the position in place.

    Example: tillerd run --config tillerd.toml
    """
    import asyncio

    from service.configuration import load_settings
    from service.daemon import run_daemon
    from service.monitoring.logs import configure_logging

    settings = load_settings(config)
    configure_logging(settings.log, settings.secrets())
    asyncio.run(run_daemon(settings))
