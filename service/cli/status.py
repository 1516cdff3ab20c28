"""`tillerd status`, from the snapshot that the daemon renews each second."""

import json
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any

import typer

from adapters.times.wall_clock import utc_moment
from service.cli import options
from service.config.state_folder import JOURNAL_NAME, STATUS_NAME, state_folder
from service.control import queue
from service.errors import UserError
from service.journal.database import is_locked, open_readonly

_MAX_STATUS_BYTES = 2**24  # 1,000 books take about 1 MB


def status(
    config: options.Config = options.DEFAULT_CONFIG, as_json: options.AsJson = False
) -> None:
    """Show whether the daemon runs, and each book's position, equity and switches.

    Example: tillerd status --config tillerd.toml
    """
    folder = state_folder(config)
    snapshot = read_status(folder)
    snapshot["queued"] = []
    if snapshot["books"]:
        with closing(open_readonly(folder)) as connection:
            snapshot["queued"] = [command.action for _, command in queue.unanswered(connection)]
    show_status(snapshot, folder, as_json=as_json)


def read_status(folder: Path) -> dict[str, Any]:
    """Return the last snapshot, and whether a daemon is `running`. It has no books before one."""
    path, running = folder / STATUS_NAME, is_locked(folder)
    if not path.exists():
        return {"books": [], "running": running}
    try:
        with path.open("rb") as file:
            snapshot: dict[str, Any] = json.loads(file.read(_MAX_STATUS_BYTES))
        snapshot["running"] = running
        json.dumps(snapshot, allow_nan=False)
        # Its shape is right if it can be shown. A schema would refuse an older release's file.
        "".join(_lines(snapshot | {"queued": []}, folder)).encode()
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        fix = "The daemon is running, and renews it each second" if running else "No daemon runs"
        raise UserError(
            f"{path} is damaged. It is only a copy of what the journal holds, and is safe to "
            f"delete. {fix}."
        ) from None
    return snapshot


def show_status(snapshot: dict[str, Any], folder: Path, *, as_json: bool) -> None:
    typer.echo(json.dumps(snapshot, indent=2) if as_json else "\n".join(_lines(snapshot, folder)))


def _lines(snapshot: dict[str, Any], folder: Path) -> list[str]:
    if snapshot["books"] == []:
        if snapshot["running"]:
            return [f"Starting on {folder}."]
        if (folder / JOURNAL_NAME).exists():  # as after a restore
            return [f"No daemon has started on the journal in {folder}. `tillerd run` starts one."]
        return [f"Nothing has run on {folder}."]
    state = "running" if snapshot["running"] else "not running"
    lines = [
        f"{snapshot['name']} is {state}: {snapshot['mode']} mode on {snapshot['venue']}, "
        f"as of {_time(snapshot['time_ms'])}"
    ]
    books = [list(x) for _, x in groupby(snapshot["books"], key=lambda book: book["name"])]
    if books[1:]:
        lines += ["", "account", *_risk_lines(snapshot["risk"], snapshot["books"][0]["currency"])]
    if (shown := snapshot.get("venue_equity")) is not None:
        expected = snapshot["expected_venue_equity"]
        ours = "" if expected is None else f", and our records at {expected:,.2f}"
        lines.append(f"The venue values the whole account at {shown:,.2f}{ours}.")
    for markets in books:
        lines += ["", *(line for market in markets for line in _book_lines(market))]
        lines += _risk_lines(markets[0]["risk"], markets[0]["currency"])
    if snapshot["queued"]:
        lines += ["", f"Queued for the daemon: {', '.join(snapshot['queued'])}"]
    return lines


def _book_lines(book: dict[str, Any]) -> list[str]:
    target = "none yet" if book["target"] is None else f"{book['target']:+.2f}"
    model = book["model"]
    return [
        f"{book['name']}: {book['strategy']} on {book['symbol']}",
        f"  last bar  {_time(book['last_bar_ms'])}{'' if book['market_open'] else ', market shut'}",
        f"  model     {model['id'] or 'none yet'}{', retraining' if model['retraining'] else ''}",
        f"  target    {target}",
        f"  position  {book['position']:.10g}, which is {book['exposure']:+.2f} of equity",
        *([f"  stop      {book['stop_price']:.10g}"] if book["stop_price"] else []),
        *([f"  NOT FLAT  {book['exit_obstacle']}"] if book.get("exit_obstacle") else []),
    ]


def _risk_lines(risk: dict[str, Any], currency: str) -> list[str]:
    limit = f"limit {risk['drawdown_limit'] * 100:g}%" if risk["drawdown_limit"] else "no limit"
    gain = risk["equity"] / risk["capital"] - 1
    return [
        f"  equity    {risk['equity']:,.2f} {currency}".rstrip() + f" ({gain:+.2%})",
        f"  drawdown  {risk['drawdown']:.2%}, {limit}",
        *(f"  switch    {name}: {reason}" for name, reason in risk["switches"].items()),
        *(["  HALTED until `tillerd resume`"] if risk["halted"] else []),
    ]


def _time(time_ms: int | None) -> str:
    if time_ms is None:
        return "none yet"
    return f"{utc_moment(time_ms):%Y-%m-%d %H:%M:%S} UTC"
