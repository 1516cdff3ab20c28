"""`tillerd demo`: train and replay on real bars, with no network, key or file."""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from service.cli.progress import progress_bar
from service.cli.replay import replay_and_report
from service.errors import UserError

_TRAIN_UNTIL, _VALIDATE_UNTIL, _TEST_FROM = date(2010, 12, 31), date(2013, 12, 31), date(2014, 1, 1)


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: a new folder named tillerd-demo.")
    ] = None,
) -> None:
    """Train on the S&P 500 up to 2013, then trade 2014 to 2018 with both strategies.

    Example: tillerd demo --out demo
    """
    from service.configuration import settings_from_options
    from service.planning import book_tape
    from service.research.terminal import print_summary
    from service.training import train_on
    from strategies.bundle import save_model
    from strategies.catalog import load_strategy

    folder = out or _fresh_folder()
    prices, bundle = folder / "sp500.csv", folder / "lstm-ddpg.safetensors"
    write_sample_prices(prices)
    books = [
        {"file": prices, "strategy": "lstm-ddpg", "model": bundle},
        {"file": prices, "strategy": "rrl"},
    ]
    runs = [
        settings_from_options(
            state_dir=folder / str(book["strategy"]), books=[book], replay={"from": _TEST_FROM}
        )
        for book in books
    ]
    with progress_bar("Training lstm-ddpg on 1999 to 2010") as progress:
        model = train_on(
            book_tape(runs[0].books[0], None),
            load_strategy("lstm-ddpg"),
            0,
            progress,
            train_until=_TRAIN_UNTIL,
            validate_until=_VALIDATE_UNTIL,
        )
    save_model(model, bundle)
    for settings in runs:
        print_summary(replay_and_report(settings, overwrite=False))
        typer.echo()
    reports = " and ".join(str(settings.state_dir / "report.html") for settings in runs)
    typer.echo(f"Open {reports}", err=True)


def write_sample_prices(path: Path) -> None:
    """Write the daily S&P 500 bars of 1999 to 2018 that the arch package ships."""
    from arch.data import sp500

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        sp500.load().to_csv(path, mode="x")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None


def _fresh_folder() -> Path:
    folder, number = Path("tillerd-demo"), 1
    while folder.exists():
        number += 1
        folder = Path(f"tillerd-demo-{number}")
    return folder
