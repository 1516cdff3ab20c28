"""`tillerd status`, from the snapshot that the daemon renews each second."""

import json
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any

import typer

from adapters.support.wording import plain_number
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
        expected, unit = snapshot["expected_venue_equity"], books[0][0]["currency"]
        ours = "" if expected is None else f", and our records at {expected:,.2f}"
        lines.append(f"The venue values the whole account at {shown:,.2f} {unit}{ours}.")
    for markets in books:
        lines += ["", *_book_lines(markets)]
    if snapshot["queued"]:
        lines += ["", f"Queued for the daemon: {', '.join(snapshot['queued'])}"]
    return lines


def _book_lines(markets: list[dict[str, Any]]) -> list[str]:
    book, model = markets[0], markets[0]["model"]
    title = f"{len(markets)} markets" if markets[1:] else book["symbol"]
    lines = [
        f"{book['name']}: {book['strategy']} on {title}",
        f"  model     {model['id'] or 'none yet'}{', retraining' if model['retraining'] else ''}",
        *([f"            {model['note']}"] if model.get("note") else []),
    ]
    for market in markets:
        own = _market_lines(market)
        lines += [f"  {market['symbol']}", *(f"  {line}" for line in own)] if markets[1:] else own
    return lines + _risk_lines(book["risk"], book["currency"])


def _market_lines(market: dict[str, Any]) -> list[str]:
    target = "none yet" if market["target"] is None else f"{market['target']:+.2f}"
    stop = market["stop_price"]
    last_bar = market.get("last_bar_day") or _time(market["last_bar_ms"])
    return [
        f"  last bar  {last_bar}{'' if market['market_open'] else ', market shut'}",
        f"  target    {target}",
        f"  position  {_position(market)}, which is {market['exposure']:+.2f} of equity",
        *([f"  stop      at a price of {plain_number(stop)}"] if stop else []),
        *([f"  NOT FLAT  {market['exit_obstacle']}"] if market.get("exit_obstacle") else []),
    ]


def _position(market: dict[str, Any]) -> str:
    held = f"{plain_number(market['position'])} {market.get('unit', '')}".rstrip()
    if not (contract_size := market.get("contract_size")):
        return held
    size, coin = contract_size.split(maxsplit=1)
    return f"{held} of {contract_size} ({plain_number(market['position'] * float(size))} {coin})"


def _risk_lines(risk: dict[str, Any], currency: str) -> list[str]:
    def against_limit(name: str) -> str:
        limit = risk[f"{name}_limit"]
        return f"{risk[name]:.2%}, " + (f"limit {limit * 100:g}%" if limit else "no limit")

    equity, capital = risk["equity"], risk["capital"]
    return [
        f"  equity    {equity:,.2f} {currency}".rstrip()
        + f" ({equity / capital - 1:+.2%} on a capital of {capital:,.2f})",
        f"  drawdown  {against_limit('drawdown')}",
        f"  day loss  {against_limit('daily_loss')}",
        *(f"  switch    {name}: {reason}" for name, reason in risk["switches"].items()),
        *(["  HALTED until `tillerd resume`"] if risk["halted"] else []),
    ]


def _time(time_ms: int | None) -> str:
    if time_ms is None:
        return "none yet"
    return f"{utc_moment(time_ms):%Y-%m-%d %H:%M:%S} UTC"
