"""Hong Kong in March 2027 behind the fake gateway, on a clock that a test can move forward.

Good Friday (26th) and Easter Monday (29th) are holidays, and the March contracts end on the 30th.
The hours are written out here, apart from the product's own, so that each checks the other.
"""

import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import pairwise

import numpy as np

from adapters.futures.contracts import load_instrument
from adapters.ibkr.config import IbConfig
from adapters.ibkr.venue import IbVenue
from tests.venues.engine import Engine
from tests.venues.ibkr import Gateway
from tests.venues.ibkr_wire import HONG_KONG

ALL_PERIODS = ("morning", "afternoon", "night")
TAPE_BAR_MS = 300_000
APRIL_PREMIUM = 600  # points: a gap that would show in any signal or profit


def hong_kong_ms(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=HONG_KONG).timestamp() * 1000)


def hang_seng_is_open(time_ms):
    # Three hours earlier, a night falls on the date on which it began.
    moment = datetime.fromtimestamp(time_ms / 1000, HONG_KONG) - timedelta(hours=3)
    clock = f"{moment:%H:%M}"
    trades = moment.weekday() < 5 and f"{moment:%m-%d}" not in ("03-26", "03-29")
    return trades and ("06:15" <= clock < "09:00" or "10:00" <= clock < "13:30" or clock >= "14:15")


def is_daytime(time_ms):
    return "09:00" <= f"{datetime.fromtimestamp(time_ms / 1000, HONG_KONG):%H:%M}" < "17:00"


class Clock:
    """Runs as the real one does, from wherever it was last set."""

    def __init__(self, text):
        self._offset_ms = 0
        self.set(text)

    def __call__(self):
        return int(time.monotonic() * 1000) + self._offset_ms

    def set(self, text):
        self.skip(hong_kong_ms(text) - self())

    def skip(self, span_ms):
        self._offset_ms += span_ms


@dataclass
class HongKong:
    clock: Clock
    engine: Engine
    gateway: Gateway
    config: IbConfig
    venues: list

    def venue(self, periods=None, **changes):
        config = replace(self.config, **changes)
        self.venues.append(IbVenue(config, lambda name: load_instrument(name, periods), self.clock))
        return self.venues[-1]

    def replay_prices(self, name="MHI", start="2027-03-18", days=14, seed=1):
        closes = 25_000 + np.random.default_rng(seed).normal(0, 6, days * 288 + 1).cumsum().round()
        for month, premium in (("2703", 0), ("2704", APRIL_PREMIUM)):
            prices = (closes + premium).tolist()
            pairs = pairwise(prices)
            rows = [(a, max(a, b) + 2, min(a, b) - 2, b, 10) for a, b in pairs]
            self.engine.replay(name + month, rows, hong_kong_ms(start), TAPE_BAR_MS)


@asynccontextmanager
async def hong_kong(now="2027-03-23 10:00"):
    clock = Clock(now)
    engine = Engine(clock)
    engine.deposit("HKD", 5_000_000)
    async with Gateway(engine, hang_seng_is_open) as gateway:
        gateway.desk.is_regular = is_daytime
        for name in ("HSI", "MHI"):
            gateway.list_future(f"{name}2703", "20270330", 25_000)
            gateway.list_future(f"{name}2704", "20270429", 25_000 + APRIL_PREMIUM)
        config = IbConfig(port=gateway.port, poll_s=0.005)
        market = HongKong(clock, engine, gateway, config, [])
        try:
            yield market
        finally:
            for venue in market.venues:
                await venue.close()
