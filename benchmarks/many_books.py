"""One live daemon with many books on 1-minute bars: how soon all are decided, within rate limits.

Example: python -m benchmarks.many_books --exchange okx --bars 5
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from datetime import datetime
from pathlib import Path

from tests.venues.rehearsal import Daemon, book
from tests.venues.server import FRONTS, FakeVenue, crypto_market, sp500_rows

MINUTE_MS = 60_000


def calm_rows(number):
    """Another stretch of the S&P 500 for each book, at the pace of minutes rather than days."""
    rows = sp500_rows()[10 * number :][:400]
    return [(*(1000 * (price / 1000) ** 0.05 for price in row[:4]), row[4]) for row in rows]


def decision_delays_s(daemon, bar_ms):
    """Return, for each book that has decided on that bar, how long after its close it did."""
    lines = daemon.log.read_text().split("\n")[:-1]
    targets = (json.loads(line) for line in lines if f'"bar_ms": {bar_ms}' in line)
    times_s = (datetime.fromisoformat(target["timestamp"]).timestamp() for target in targets)
    return [time_s - (bar_ms + MINUTE_MS) / 1000 for time_s in times_s]


def measure(folder, exchange, count, bars):
    kind = "spot" if exchange == "binance" else "perpetual"
    markets = [crypto_market(exchange, kind, f"C{number}") for number in range(count)]
    with FakeVenue(exchange, markets=markets, interval_ms=MINUTE_MS, cash=10**9) as fake:
        for number, market in enumerate(markets):
            fake.engine.replay(market.symbol, calm_rows(number), fake.start_ms, MINUTE_MS)
        books = [book(market, interval="1m") for market in markets]
        with Daemon(folder, fake, books, risk={}, execution={}) as daemon:
            daemon.wait_for(lambda: sum(map(len, list(fake.front.sockets.values()))) == count)
            first_ms = fake.now_ms() // MINUTE_MS * MINUTE_MS
            for bar_ms in range(first_ms, first_ms + bars * MINUTE_MS, MINUTE_MS):
                close_ms = bar_ms + MINUTE_MS
                time.sleep(max(0, close_ms + 45_000 - fake.now_ms()) / 1000)
                delays_s = decision_delays_s(daemon, bar_ms)
                orders = [x for x in list(fake.engine.orders.values()) if x.time_ms >= close_ms]
                sent_s = [(x.time_ms - close_ms) / 1000 for x in orders if x.limit_price]
                print(
                    f"{len(delays_s)} books decided within {max(delays_s):.2f} s; "
                    f"{len(sent_s)} orders arrived within {max(sent_s, default=0):.2f} s",
                    flush=True,
                )
            daemon.stop()
    requests = Counter(f"{call.route.method} {call.route.path}" for call in fake.front.calls)
    warnings = daemon.log.read_text().count('"level": "warning"')
    print(f"requests: {dict(requests.most_common())}")
    print(f"{fake.front.over_limit} over a rate limit, {warnings} warnings logged")
    print(f"journal and venue: {daemon.disagreements() or 'agreed'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exchange", choices=FRONTS, default="binanceusdm")
    parser.add_argument("--books", type=int, default=100)
    parser.add_argument("--bars", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), options.exchange, options.books, options.bars)


if __name__ == "__main__":
    main()
