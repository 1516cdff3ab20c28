"""One seeded schedule: a storm of faults, a calm in which to recover, and the verdict."""

import asyncio
from collections import Counter
from decimal import Decimal
from random import Random

from tests.faults.incidents import Incidents
from tests.faults.network import LONGEST_LAG_MS
from tests.faults.rig import Rig
from tests.faults.verdict import judge_recovery
from tests.faults.virtual_time import simulate
from tests.faults.world import CAPITAL, KINDS

_STORM_S = 120
_CALM_S = 75
_FLATTEN_S = 15
_STEP_S = 5
_MOST_INCIDENTS = 6


def run_schedule(seed):
    """Return the first broken rule, or None, and a count of what happened."""
    storm = Storm(seed)
    try:
        simulate(storm.play())
    except Exception as error:
        return f"{error}" if isinstance(error, AssertionError) else repr(error), storm.seen
    return None, storm.seen


def first_failure(seeds):
    for seed in seeds:
        if fault := run_schedule(seed)[0]:
            return f"seed {seed}: {fault}"
    return None


class Storm:
    def __init__(self, seed):
        self._random = Random(seed)
        self.seen = Counter()

    async def play(self):
        self._loop, random = asyncio.get_running_loop(), self._random
        rig = self.rig = self._build()
        rig.start()
        await asyncio.sleep(1)
        self._set_weather()
        incidents = Incidents(rig, random, self.seen)
        for _ in range(random.randint(0, _MOST_INCIDENTS)):
            self._loop.call_later(random.uniform(0, _STORM_S - 1), incidents.strike)
        for _ in range(_STORM_S // _STEP_S):
            self._drift()
            await asyncio.sleep(_STEP_S)
        incidents.over = True
        self._calm()
        await asyncio.sleep(_CALM_S)
        self._judge()
        if random.random() < 0.3:
            rig.command("halt")
            await asyncio.sleep(_FLATTEN_S)
            self._judge()
        self.seen += rig.weather.seen
        self.seen.update(f"{e.subject} switch" for e in rig.events if e.kind == "switch-on")
        self.seen.update(e.kind.value for e in rig.events if e.kind == "roll")
        self.seen.update(orders=len(rig.engine.orders), fills=len(rig.engine.trades))

    def _judge(self):
        self.rig.raise_faults()
        judge_recovery(self.rig)
        self.rig.raise_faults()

    def _build(self):
        random = self._random
        kind, terms = random.choice(KINDS), {}
        if kind == "spot":
            terms["fee_currency"] = random.choice(("quote", "received", "BNB"))
        if random.random() < 0.2:
            terms["max_quantity"] = Decimal(60)
        books = random.choice((1, 1, 1, 1, 1, 2, 2, 3))
        self.seen.update([kind, "several books" if books > 1 else "one book"])
        rig = Rig(
            *[kind] * books,
            seed=random.random(),
            seconds_to_midnight=random.choice((60, 90, 105, 30_000)),
            terms=terms,
            book={"leverage": 1 if kind == "spot" else random.choice((1, 1, 2))},
            risk={"max_daily_loss": random.choice(("0.05", "0.05", "1"))},
        )
        rig.deposit(random.choice((0, 0, CAPITAL)))
        rig.set_clock(random.choice((0, 0, 8000, -8000, 50_000, -50_000)))
        return rig

    def _set_weather(self):
        random, weather, engine = self._random, self.rig.weather, self.rig.engine

        def sometimes(*values):
            return random.choice(values) if random.random() < 0.4 else 0

        weather.failure_rate = random.choice((0, 0.03, 0.1, 0.2))
        weather.crash_rate = sometimes(0.005, 0.02)
        weather.refusal_rate = sometimes(0.1, 0.1, 0.9)
        weather.bad_tick_rate = sometimes(0.1, 0.4)
        weather.position_lag_ms = sometimes(300, LONGEST_LAG_MS)
        weather.order_lag_ms = sometimes(300, LONGEST_LAG_MS)
        weather.order_wait_s = sometimes(0.5, 2, 8)
        weather.repeats_fills = sometimes(True)
        weather.leaves_orders_resting = sometimes(True)
        engine.fill_delay_ms = sometimes(200, 3000, 6000)
        engine.report_delay_ms = sometimes(500, 8000, 20_000)
        self.rig.downtime_s = random.choice((0.5, 5, 20))
        depth = sometimes(4, 15)
        for market in engine.markets.values():
            market.depth, market.level_ticks = Decimal(depth) or None, 12

    def _drift(self):
        random = self._random
        for listing in self.rig.world.listings:
            if listing.markets[0].is_open:
                self.rig.move(round(random.gauss(1, 0.0008), 5), listing)
            if random.random() < 0.4:
                listing.target = random.choice(
                    (1, 1, -1, 0, *[round(random.uniform(-1, 1), 2)] * 3)
                )

    def _calm(self):
        rig, weather = self.rig, self.rig.weather
        weather.failure_rate = weather.crash_rate = weather.refusal_rate = 0
        weather.bad_tick_rate = rig.engine.fill_delay_ms = rig.engine.report_delay_ms = 0
        weather.position_lag_ms = weather.order_lag_ms = weather.order_wait_s = 0
        weather.down.clear()
        weather.next.clear()
        weather.ambushes.clear()
        rig.disk.free()
        for listing in rig.world.listings:
            rig.world.set_feed(listing, "flowing")
            listing.target = listing.target if abs(listing.target) <= 1 else 0.5
            for market in listing.markets:
                market.depth, market.funding_rate = None, 0
