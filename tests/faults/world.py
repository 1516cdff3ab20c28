"""What outlives the daemon: the matching engine, its markets and their bars."""

import asyncio
import math
from dataclasses import dataclass, field
from decimal import Decimal

from adapters.bars import Bar
from adapters.market import ZERO, Costs, CostSchedule, Instrument
from adapters.times.hours import DAY_MS, AlwaysOpen
from tests.venues.engine import Engine
from tests.venues.markets import Market

KINDS = ("spot", "perpetual", "future")
CASH = "USD"
CAPITAL = Decimal(10_000)  # of each book
BAR_MS = 15_000
MIDNIGHT_MS = 20_900 * DAY_MS  # a trading day ends here, and the future rolls
BREAK_MS = 30_000  # for which the future is shut before that midnight
NEXT_PREMIUM = Decimal("1.08")  # a gap that would trip a switch if it were taken for a loss
NOT_A_NUMBER = 9.0  # the volume at which the policy gives NaN
_FEE_RATE = Decimal("0.0005")


class HoursWithBreak(AlwaysOpen):
    def is_open(self, time_ms):
        return not MIDNIGHT_MS - BREAK_MS <= time_ms < MIDNIGHT_MS

    def next_open_ms(self, time_ms):
        return time_ms if self.is_open(time_ms) else MIDNIGHT_MS

    def bars_due(self, after_ms, until_ms, interval_ms):
        shut_ms = max(0, min(until_ms, MIDNIGHT_MS) - max(after_ms, MIDNIGHT_MS - BREAK_MS))
        return super().bars_due(after_ms + shut_ms, until_ms, interval_ms)


@dataclass
class RollAtMidnight:
    name: str

    def contract_on(self, trading_day):
        return f"{self.name}-{'next' if trading_day >= MIDNIGHT_MS // DAY_MS else 'front'}"


class VolumePolicy:
    """Its target is the bar's volume, so the market dictates what the daemon should want."""

    lookback_bars = 1

    def signals(self, prices):
        return prices.volume[:, None]

    def target(self, signal, previous_target):
        return math.nan if signal[0] == NOT_A_NUMBER else signal[0]


@dataclass
class Listing:
    """One book's instrument: a market, or the two contracts of a future."""

    name: str
    kind: str
    instrument: Instrument
    markets: list
    target: float = 0.0  # what the next bar will dictate
    bars: list = field(default_factory=list)  # those that are published
    held_back: list = field(default_factory=list)
    feed_state: str = "flowing"  # or "stalled", which delays bars, or "dropping", which loses them
    published: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def symbols(self):
        return [market.symbol for market in self.markets]


class World:
    def __init__(self, kinds, seconds_to_midnight, **terms):
        """`terms` change those of every market."""
        self._loop = asyncio.get_running_loop()
        self._start_ms = MIDNIGHT_MS - seconds_to_midnight * 1000
        self.engine = Engine(self.now_ms)
        self.engine.deposit(CASH, CAPITAL * len(kinds))
        self.listings = [
            self._list(name, kind, terms) for name, kind in zip("abc", kinds, strict=False)
        ]
        self._close_bars(self._start_ms // BAR_MS * BAR_MS)

    def now_ms(self):
        return self._start_ms + round(self._loop.time() * 1000)

    def is_first_day(self):
        return self.now_ms() < MIDNIGHT_MS

    def symbol(self, listing):
        return listing.instrument.symbol_on(self.now_ms() // DAY_MS)

    def position(self, listing):
        return sum(map(self.engine.position, listing.symbols), ZERO)

    def move(self, listing, factor):
        for symbol in listing.symbols:
            self.engine.set_price(symbol, self.engine.marks[symbol] * Decimal(str(factor)))

    def set_feed(self, listing, state):
        listing.feed_state = state
        self._publish(listing)

    def _list(self, name, kind, terms):
        usual = {
            "kind": kind,
            "base": name.upper(),
            "quote": CASH,
            "fee_rate": _FEE_RATE,
            "leverage": Decimal(20),
            "lot_step": Decimal("0.01"),
            "min_notional": Decimal(5),
        }
        if kind == "future":
            usual |= {"multiplier": Decimal(2), "lot_step": Decimal(1), "min_notional": ZERO}
            terms = {key: value for key, value in terms.items() if key != "max_quantity"}
            prices = {f"{name}-front": 100, f"{name}-next": 100 * NEXT_PREMIUM}
        else:
            prices = {name: 100}
        if kind == "perpetual":
            usual |= {"funding_rate": Decimal("0.0001"), "funding_every_ms": 100_000}
        markets = [self.engine.add(Market(s, **usual | terms), p) for s, p in prices.items()]
        return Listing(name, kind, _instrument(name, markets[0]), markets)

    def _close_bars(self, close_ms):
        for listing in self.listings:
            hours = listing.instrument.hours
            for market in listing.markets:
                market.is_open = hours.is_open(close_ms)
            if hours.is_open(close_ms - BAR_MS) and listing.feed_state != "dropping":
                price = float(self.engine.marks[listing.instrument.symbol_on(_day(close_ms))])
                listing.held_back.append(Bar(close_ms - BAR_MS, *[price] * 4, listing.target))
                self._publish(listing)
        next_ms = close_ms + BAR_MS
        self._loop.call_at((next_ms - self._start_ms) / 1000, self._close_bars, next_ms)

    def _publish(self, listing):
        if listing.feed_state != "stalled" and listing.held_back:
            listing.bars += listing.held_back
            listing.held_back.clear()
            listing.published.set()


def _day(close_ms):
    return (close_ms - BAR_MS) // DAY_MS


def _instrument(name, market):
    dated = market.kind == "future"
    return Instrument(
        name,
        CASH,
        market.multiplier,
        market.tick,
        market.lot_step,
        market.min_quantity,
        None if dated else market.max_quantity,
        market.min_notional,
        spot_asset=market.base if market.kind == "spot" else None,
        costs=CostSchedule(entries=(Costs(fee_rate=market.fee_rate),)),
        hours=HoursWithBreak() if dated else AlwaysOpen(),
        expiries=RollAtMidnight(name) if dated else None,
    )
