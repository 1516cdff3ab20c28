"""The command, run in this process, which spares it its imports."""

from typer.testing import CliRunner

from service.cli.main import app


def tillerd(*words):
    """Return the standard output of a command that succeeds. A user's mistake is raised."""
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
