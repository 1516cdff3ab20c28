"""The time from a closed bar leaving the venue to its order arriving there.

The installed `tillerd run` trades live at the fake Binance USD-M. Beside it, at a twin venue
whose bars close at other moments, a bare ccxt client makes the same requests and nothing else: no
model, no checks, no journal. Both run once at rest and once while the daemon trains LSTM-DDPG.

Example: python -m benchmarks.order_latency --orders 200
"""

import argparse
import asyncio
import json
import multiprocessing
import tempfile
from pathlib import Path

import numpy as np

from adapters.crypto.transport import rebase
from tests.venues.front import API_KEY, SECRET
from tests.venues.rehearsal import Daemon, book
from tests.venues.server import FakeVenue, crypto_market, sp500_rows

EXCHANGE = "binanceusdm"
WARM_UP_ORDERS = 5
TWIN_SKEW_MS = 375


class Stopwatch:
    """Times the first order that follows each pushed bar."""

    def __init__(self, fake):
        self.seconds, self._fake, self._timed_s = [], fake, None
        fake.front.on_call.append(self)

    def __call__(self, call, acted):
        pushed_s = self._fake.front.pushed_s.get(self._fake.symbol)
        is_order = call.route.role == "order" and "price" in call.params
        if is_order and call.params["symbol"] == "BTCUSDT" and pushed_s != self._timed_s:
            self._timed_s = pushed_s
            self.seconds.append(call.time_s - pushed_s)


async def trade_bare(url, symbol):
    import ccxt.pro

    bare = ccxt.pro.binanceusdm({"apiKey": API_KEY, "secret": SECRET, "enableRateLimit": False})
    bare.urls["api"], bare.has["fetchCurrencies"] = rebase(bare.urls["api"], url), False
    await bare.load_markets()
    query, open_ms = {"symbol": bare.market_id(symbol)}, None
    while True:
        last_ms, open_ms = open_ms, (await bare.watch_ohlcv(symbol, "1s"))[-1][0]
        if last_ms not in (None, open_ms):
            touch, _ = await asyncio.gather(
                bare.fapiPublicGetTickerBookTicker(query), bare.fapiPublicGetPremiumIndex(query)
            )
            held = await bare.fapiPrivateV3GetPositionRisk()
            await bare.fapiPrivateV3GetAccount()
            side, price = ("sell", touch["bidPrice"]) if held else ("buy", touch["askPrice"])
            await bare.create_order(symbol, "limit", side, 1, price, {"timeInForce": "IOC"})


def run_bare(url, symbol):
    asyncio.run(trade_bare(url, symbol))


def calm_rows():
    """The S&P 500 at a tenth of its moves: the daemon reads a jump twice before it trades."""
    return [(*(1000 * (price / 1000) ** 0.1 for price in row[:4]), row[4]) for row in sp500_rows()]


def endless_training(fake, market):
    """Return a book that is still training its first model when the benchmark ends."""
    fake.engine.replay(
        market.symbol, sp500_rows(), (fake.now_ms() // 60_000 - 4500) * 60_000, 60_000
    )
    options = {"epochs": 1000, "max_updates": 10_000_000}
    return book(market, "lstm-ddpg", interval="1m", options=options, retrain={"window_days": 2})


def is_training(daemon):
    status = daemon.state / "status.json"
    books = json.loads(status.read_text())["books"] if status.exists() else []
    return any(each["model"]["retraining"] for each in books)


def measure(folder, orders, training):
    """Return the daemon's times and the bare client's, in milliseconds."""
    markets = [crypto_market(EXCHANGE, "perpetual", base) for base in ("BTC", "ETH")]
    with (
        FakeVenue(EXCHANGE, markets=markets, rows=calm_rows()) as fake,
        FakeVenue(EXCHANGE, rows=calm_rows(), skew_ms=TWIN_SKEW_MS) as twin,
    ):
        books = [book(markets[0], band=0)]
        books += [endless_training(fake, markets[1])] if training else []
        bare = multiprocessing.get_context("spawn").Process(
            target=run_bare, args=(twin.url, twin.symbol), daemon=True
        )
        bare.start()
        with Daemon(folder, fake, books, execution={}) as daemon:
            daemon.wait_for(lambda: fake.engine.trades and is_training(daemon) == training)
            watches, count = [Stopwatch(fake), Stopwatch(twin)], WARM_UP_ORDERS + orders
            daemon.wait_for(lambda: all(len(x.seconds) >= count for x in watches), 5 * count)
            assert is_training(daemon) == training
            daemon.stop()
        bare.kill()
    return [1000 * np.array(watch.seconds[WARM_UP_ORDERS:count]) for watch in watches]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, default=200, help="in each case, one a second")
    orders = parser.parse_args().orders
    for case, training in (("at rest", False), ("training", True)):
        with tempfile.TemporaryDirectory() as folder:
            times = measure(Path(folder), orders, training)
        (median, p99), (bare_median, bare_p99) = (np.percentile(x, [50, 99]) for x in times)
        print(
            f"{case}: tillerd p50 {median:.1f} ms, p99 {p99:.1f} ms; bare ccxt p50 "
            f"{bare_median:.1f} ms, p99 {bare_p99:.1f} ms; p99 ratio {p99 / bare_p99:.2f} "
            f"({orders} orders each)",
            flush=True,
        )


if __name__ == "__main__":
    main()
