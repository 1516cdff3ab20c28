"""The `tillerd` command: its list of commands."""

from typing import Annotated

import typer

from service.cli import (
    audit,
    backup,
    contracts,
    daemon,
    data,
    demo,
    health,
    models,
    operate,
    remote,
    replay,
    report,
    status,
    study,
    sweep,
    train,
)
from service.errors import exit_with_message

app = typer.Typer(
    help="Trade with reinforcement-learning policies: in replay, on paper or with real money.",
    epilog="Example: tillerd demo",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"tillerd {version('tillerd')}")
        raise typer.Exit


@app.callback()
def _common_options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Typer takes the options that come before a command from this signature."""


for command in (
    demo.demo,
    replay.replay,
    train.train,
    sweep.sweep,
    daemon.init,
    daemon.check,
    daemon.run,
    status.status,
    operate.halt,
    operate.resume,
    operate.capital,
    operate.transfer,
    report.report,
    audit.audit,
    health.health,
    backup.backup,
    backup.restore,
):
    app.command()(command)
app.add_typer(models.app, name="models")
app.add_typer(study.app, name="study")
app.add_typer(remote.app, name="remote")
app.add_typer(data.app, name="data")
app.add_typer(contracts.app, name="contracts")


def main() -> None:
    with exit_with_message():
        app()
