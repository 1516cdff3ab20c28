"""Serve fake exchanges on loopback, so that live mode can be rehearsed with no account.

Example: python -m tests.venues --interval 5s --file prices.csv
"""

import argparse
import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from decimal import Decimal
from pathlib import Path

from adapters.errors import InputError
from adapters.times.intervals import format_interval, parse_interval
from tests.venues.rehearsal import KEYS, book, configuration
from tests.venues.server import FRONTS, MARKETS, FakeVenue, crypto_market, sp500_rows

FUNDING_EVERY_BARS = 24


def read_rows(path):
    if path is None:
        return sp500_rows()
    from adapters.files.reader import read_prices

    return [bar[1:6] for bar in read_prices(path).bars]


def open_venue(exchange, port, rows, interval_ms):
    markets = [crypto_market(exchange, kind) for name, kind in MARKETS[::-1] if name == exchange]
    for market in markets:
        market.tick = Decimal(10) ** min(-2, Decimal(min(row[2] for row in rows)).adjusted() - 4)
        if market.kind == "perpetual":
            market.funding_rate = Decimal("0.0001")
            market.funding_every_ms = FUNDING_EVERY_BARS * interval_ms
    history = {"rows": rows, "interval_ms": interval_ms, "history_bars": len(rows) // 4}
    return FakeVenue(exchange, markets=markets, port=port, **history)


def write_configurations(venues, interval):
    """Return their paths. Each start has a new folder, since it begins with a new account."""
    folder = Path(tempfile.mkdtemp(prefix="tillerd-rehearsal-"))
    for fake in venues:
        text = configuration(
            fake,
            [book(fake.market, interval=interval)],
            state_dir=f"{fake.exchange}-state",
            risk={"max_daily_loss": 0.2},  # many days' moves pass within the hour
            execution={"collar_bps": 100},
        )
        (path := folder / f"{fake.exchange}.toml").write_text(text)
        yield path


def serve(options):
    rows, interval_ms = read_rows(options.file), parse_interval(options.interval)
    with ExitStack() as stack:
        ports = (options.port and options.port + offset for offset in range(len(FRONTS)))
        venues = [
            stack.enter_context(open_venue(exchange, port, rows, interval_ms))
            for exchange, port in zip(FRONTS, ports, strict=True)
        ]
        paths = list(write_configurations(venues, format_interval(interval_ms)))
        hours = (len(rows) - len(rows) // 4) * interval_ms / 3_600_000
        print(f"Replaying a bar every {options.interval}, for {hours:.1f} hours or until Ctrl-C:")
        for fake, path in zip(venues, paths, strict=True):
            print(f"  {fake.exchange:12} {fake.url}  {path}")
        print(f"\n{paths[1].read_text()}\nIn another terminal:\n")
        print("  export", *(f"{name}={value}" for name, value in KEYS.items()))
        print(f"  tillerd check --config {paths[1]}\n  tillerd run --config {paths[1]}", flush=True)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            signal.pause()


def main():
    parser = argparse.ArgumentParser("python -m tests.venues", description=__doc__)
    parser.add_argument("--file", type=Path, help="bars to replay (default: S&P 500, 1999-2018)")
    parser.add_argument("--interval", default="5s", help="how long each bar takes (default: 5s)")
    parser.add_argument("--port", type=int, default=0, help="the first of four (default: any free)")
    try:
        serve(parser.parse_args())
    except (InputError, OSError, OverflowError) as error:
        print(error, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
