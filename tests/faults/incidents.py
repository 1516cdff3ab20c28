"""The events that strike during a storm. Most last a while, so they come in pairs too."""

import asyncio
from contextlib import suppress
from decimal import Decimal

from tests.faults.rig import ORPHAN_ID
from tests.faults.weather import READS, ROLES, Spell
from tests.faults.world import CAPITAL, NOT_A_NUMBER
from tests.venues.engine import RejectedError

INCIDENTS = []


def incident(odds=1):
    """Each is given a listing, which it may ignore."""

    def register(strike):
        INCIDENTS.extend([strike] * odds)
        return strike

    return register


class Incidents:
    def __init__(self, rig, random, seen):
        self._rig, self._random, self._seen = rig, random, seen
        self._world, self._weather, self._engine = rig.world, rig.weather, rig.engine
        self._loop, self._endings = asyncio.get_running_loop(), {}
        self._has_moved_money = False

    def strike(self):
        chosen = self._random.choice(INCIDENTS)
        self._seen[chosen.__name__.replace("_", " ")] += 1
        self._rig.note(chosen.__name__)
        chosen(self, self._random.choice(self._world.listings))

    def end_all(self):
        for timer in list(self._endings):
            timer.cancel()
            self._endings.pop(timer)()

    def _for_a_while(self, end, longest_s=60):
        timer = self._loop.call_later(
            self._random.uniform(longest_s / 20, longest_s), lambda: self._endings.pop(timer)()
        )
        self._endings[timer] = end

    def _set_for_a_while(self, target, name, value):
        usual = getattr(target, name)
        if usual in (0, 1, None, ()):
            setattr(target, name, value)
            self._for_a_while(lambda: setattr(target, name, usual))

    def _spell(self, faults, roles=ROLES, rate=1, longest_s=60):
        self._weather.spells.append(spell := Spell(faults, roles, rate))
        self._rig.note(spell)
        self._for_a_while(lambda: self._weather.spells.remove(spell), longest_s)

    def _some(self, roles):
        count = self._random.choice((1, 1, 2, 3, len(roles)))
        return tuple(self._random.sample(roles, count))

    def _against_us(self, listing, size):
        return 1 + size if self._world.position(listing) < 0 else 1 - size

    # Prices

    @incident(3)
    def trend(self, _listing):
        slope = self._random.choice((0.001, 0.002, 0.002, 0.005))
        self._set_for_a_while(self._rig, "trend", self._against_us(self._rig.listing, slope))

    @incident(2)
    def gap(self, listing):
        size = self._random.choice((0.3, 0.15, 0.07, 0.04, -0.04, -0.15))
        self._rig.move(self._against_us(listing, size), listing)

    @incident()
    def gap_between_requests(self, listing):
        role = self._random.choice(("balance", "position", "order", "lookup"))
        self._weather.ambushes[role] = lambda: self.gap(listing)

    @incident()
    def wick(self, listing):
        factor = self._random.choice((0.75, 1.25))
        self._rig.move(factor, listing)
        self._for_a_while(lambda: self._rig.move(1 / factor, listing), 3)

    @incident(2)
    def frozen_or_dead_ticker(self, _listing):
        self._spell((self._random.choice(("frozen", "stale", "error", "timeout")),), ("prices",))
        self.trend(_listing)

    @incident()
    def bad_ticks(self, _listing):
        self._spell(("bad-tick",), ("prices",), 0.3)

    @incident()
    def stale_or_missing_bars(self, listing):
        self._world.set_feed(listing, self._random.choice(("stalled", "dropping")))
        self._for_a_while(lambda: self._world.set_feed(listing, "flowing"), 90)

    @incident()
    def unusable_target(self, listing):
        listing.target = self._random.choice((NOT_A_NUMBER, 3.0))

    # The network

    @incident(2)
    def slow_replies(self, _listing):
        delay_s = self._random.choice((1, 2, 3, 3, 6, 11))
        self._set_for_a_while(self._weather, "reply_delay_s", delay_s)

    @incident()
    def slow_requests(self, _listing):
        delay_s = self._random.choice((1, 2, 3, 6, 11))
        self._set_for_a_while(self._weather, "request_delay_s", delay_s)

    @incident(2)
    def outage(self, _listing):
        self._spell(("error", "error", "timeout"), self._some(ROLES))

    @incident()
    def lost_connection(self, _listing):
        self._rig.line.hang_up()

    @incident(2)
    def empty_answers(self, _listing):
        roles = self._random.choice((("position",), ("position", "balance"), self._some(READS)))
        self._spell(("empty",), roles, longest_s=40)

    @incident()
    def stale_answers(self, _listing):
        self._spell(("stale",), self._some(READS), longest_s=40)

    @incident()
    def repeated_request(self, _listing):
        if not self._world.is_ib:  # one ordered stream repeats nothing
            self._weather.scripted["order"].append("repeated")

    @incident()
    def ban(self, _listing):
        if not self._world.is_ib:
            self._spell((self._random.choice(("403", "429")),), longest_s=20)

    # The venue

    @incident(2)
    def late_orders_and_positions(self, _listing):
        self._rig.delay_showing(self._random.choice((1, 3, 8, 25)))
        self._for_a_while(lambda: self._rig.delay_showing(0))

    @incident()
    def refusals(self, _listing):
        self._spell(("refusal",), ("order",), self._random.choice((0.3, 1)))

    @incident()
    def coarser_terms(self, listing):
        if not self._world.is_ib:
            lot = dict.fromkeys(("lot_step", "min_quantity"), Decimal("0.7"))
            self._rig.change_terms(listing, **self._random.choice((lot, {"tick": Decimal("0.07")})))

    @incident()
    def price_band(self, listing):
        if not self._world.is_ib:
            (market,) = listing.markets
            usual, market.price_band = market.price_band, Decimal("0.002")
            if usual != market.price_band:
                self._for_a_while(lambda: setattr(market, "price_band", usual))

    @incident()
    def denied_stops(self, _listing):
        if self._world.name == "binanceusdm":
            keys = self._random.choice((("clientAlgoId",), ("clientAlgoId", "algoId")))
            self._set_for_a_while(self._world.front, "denies_stops_by", keys)

    @incident()
    def paused_market(self, listing):
        def set_open(is_open):
            for market in listing.markets:
                market.is_open = is_open

        set_open(False)
        self._for_a_while(lambda: set_open(True))

    # The account

    @incident(2)
    def transfer(self, _listing):
        """A schedule has one, so that each loss has one cause."""
        if self._has_moved_money:
            return
        self._has_moved_money = True
        free = max(self._engine.ledger.free(self._world.cash), 0)
        taken = round(free * Decimal(self._random.choice(("0.1", "0.3", "0.6"))))
        amount = self._random.choice((CAPITAL, -taken, -taken, -taken))
        is_known = self._random.random() < 0.5
        if abs(amount) > self._engine.equity(self._world.cash) / 50:
            self._rig.transfer(amount, is_known=is_known)

    @incident()
    def liquidation(self, listing):
        if listing.kind != "spot" and self._world.is_trading(listing):
            foreign = self._rig.judge.foreign_orders
            foreign[:] = [order for order in foreign if order.symbol not in listing.symbols]
            self._rig.lose_stop()
            for symbol in listing.symbols:
                self._engine.liquidate(symbol)

    @incident()
    def manual_trade(self, listing):
        market = self._world.market(listing)
        held = self._engine.position(market.symbol)
        if listing.kind == "spot":
            can_buy = self._engine.ledger.free(self._world.cash) > 2000
            can_sell = not self._engine.ledger.locked[market.base]
            quantity = -int(held / 3) if can_sell else 7 * can_buy
        else:
            quantity = self._random.choice((self._random.randint(3, 20), -int(held / 3)))
        if quantity and self._world.is_trading(listing):
            self._engine.trade_manually(market.symbol, quantity)

    @incident()
    def cancelled_stop(self, listing):
        for stop in self._rig.judge.books[listing.name].stops():
            self._rig.lose_stop()
            self._engine.cancel(stop)

    @incident()
    def foreign_or_orphaned_order(self, listing):
        names = ("web_1234", "tl-mine", None, *[ORPHAN_ID] * 2 * (not self._world.is_ib))
        with suppress(RejectedError):
            self._rig.leave_order(self._random.choice(names), listing)

    # The host

    @incident(3)
    def operator_halt(self, listing):
        book = self._random.choice((None, listing.name if self._rig.settings.books[1:] else "a"))
        self._rig.command(self._random.choice(("halt", "halt", "hold")), book)
        if self._random.random() < 0.4:
            self._for_a_while(lambda: self._rig.command("resume", book), 40)

    @incident()
    def operator_resume(self, _listing):
        self._rig.command("resume")

    @incident()
    def clock_step(self, _listing):
        day_ms = 86_400_000
        self._rig.set_clock(self._random.choice((self._random.randint(-60_000, 60_000), day_ms)))

    @incident(2)
    def full_disk(self, _listing):
        self._rig.disk.fill()
        self._for_a_while(self._rig.disk.free)

    @incident()
    def kill(self, _listing):
        self._rig.kill()

    @incident()
    def dead_host(self, listing):
        self._rig.kill(downtime_s=self._random.uniform(20, 50))
        self.trend(listing)
