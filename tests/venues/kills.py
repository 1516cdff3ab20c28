"""Kill a live daemon in mid-trade, again and again, then compare its journal with the venue.

Example: python -m tests.venues.kills 200
"""

import argparse
import random
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.venues.rehearsal import Daemon, book
from tests.venues.server import MARKETS, FakeVenue, rising_rows

# The venue kills the daemon just before, or just after, it acts on one of these requests.
MOMENTS = ["order", "order", "order", "lookup", "trades", "cancel"]
MOST_ORDERS = 10  # then it strikes anyway: a light position has no stop to cancel


class Killer:
    """Lets the daemon send an order, so that it is trading, and then waits for the moment."""

    def __init__(self, process, role, acted):
        self._process, self._moment, self._orders = process, (role, acted), 0

    def __call__(self, call, acted):
        self._orders += call.route.role == "order" and not acted
        is_moment = self._orders and (call.route.role, acted) == self._moment
        if is_moment or self._orders > MOST_ORDERS:
            self._process.kill()


def survive_kills(folder, exchange, kind, count, seed=0):
    """Return the number of trades, and all that journal and venue disagree on afterwards."""
    chance = random.Random(seed)
    roles = [role for role in MOMENTS if role != "cancel" or kind == "perpetual"]
    rows = (rising_rows() + rising_rows()[::-1]) * 10  # there and back, so that they never run out
    with FakeVenue(exchange, kind, rows=rows, levels=3) as fake:
        fake.market.depth = 1 / fake.market.multiplier  # one coin at each price
        daemon = Daemon(folder, fake, [book(fake.market, band=0)], venue={"receive_window_s": 1})
        for _ in range(count):
            moment = chance.choice(roles), chance.random() < 0.5
            fake.engine.fill_delay_ms = chance.choice([0, 0, 300])
            fake.engine.report_delay_ms = chance.choice([0, 0, 300])
            with daemon:
                fake.front.on_call[:] = [Killer(daemon.process, *moment)]
                daemon.wait_for(lambda: daemon.process.poll() == -9)
        fake.front.on_call.clear()
        orders = len(fake.engine.orders)
        with daemon:
            daemon.wait_for(lambda: len(fake.engine.orders) > orders + 2)
            daemon.stop()
        found = daemon.disagreements()
        halts = daemon.rows("SELECT detail FROM events WHERE subject = 'unexplained-position'")
        return len(fake.engine.trades), found | ({"halts": halts} if halts else {})


def main():
    parser = argparse.ArgumentParser("python -m tests.venues.kills", description=__doc__)
    parser.add_argument("count", type=int, help="how many kills, shared among the six markets")
    count, folder = parser.parse_args().count, Path(tempfile.mkdtemp(prefix="tillerd-kills-"))

    def run(number):
        exchange, kind = MARKETS[number]
        share = len(range(number, count, len(MARKETS)))
        trades, found = survive_kills(folder / str(number), exchange, kind, share, seed=number)
        print(f"{exchange} {kind}: {share} kills, {trades} trades, {found or 'agreed'}", flush=True)
        return found

    with ThreadPoolExecutor(len(MARKETS)) as pool:
        if any(list(pool.map(run, range(len(MARKETS))))):
            sys.exit(f"Journal and venue disagree. The journals and logs are in {folder}.")
    shutil.rmtree(folder)
    print(f"{count} kills")


if __name__ == "__main__":
    main()
