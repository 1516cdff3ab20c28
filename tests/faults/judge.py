"""The rules that hold at every moment, judged from the venue's side.

It is told what the daemon was shown and what it sent. Of the daemon's own mind it hears only the
switches that it announces, and it believes none that the venue's history does not bear out.
"""

import math
from decimal import Decimal

from adapters.market import ZERO, to_decimal
from service.config.specs import DEFAULT_BAND
from service.events import EventKind
from tests.faults.accounts import TrueAccount
from tests.faults.network import TIMEOUT_S
from tests.faults.world import BAR_MS

LOSS_SWITCHES = {"drawdown", "daily-loss"}
FLATTENING = {*LOSS_SWITCHES, "operator"}
HALTS = {*FLATTENING, "operator-hold", "unexplained-position", "refused-orders", "order-rate"}
_FILTERS = ("duplicate", "lot", "size", "tick", "notional", "symbol")
_SLACK = Decimal("1.002")  # fees, funding and prices that the daemon cannot yet have read
_SLACK_IN_A_SHARED_ACCOUNT = Decimal("1.05")  # the other books' marks are a cycle old
_COLLAR = Decimal("0.0031")


class Judge:
    def __init__(self, world, risk, leverage, disk):
        self.world, self.risk, self.leverage, self.disk = world, risk, leverage, disk
        self.faults = []
        self.switches = set()  # the account's
        self.account = TrueAccount(world, world.listings)
        self.books = {listing.name: BookJudge(self, listing) for listing in world.listings}
        self.foreign_orders = []
        self.shocked = False

    def require(self, holds, rule, detail=""):
        if not holds:
            self.faults.append(f"{rule}: {detail} (at {self.world.now_ms() % 10**6} ms)")

    def follow_prices(self):
        equity = self.account.equity()
        for account in (self.account, *(book.account for book in self.books.values())):
            account.follow(equity)

    def hear(self, event):
        subject = self.books[event.book] if event.book else self
        if event.kind is EventKind.SWITCH_ON:
            subject.switches.add(event.subject)
            self.follow_prices()
            self.require(self._has_cause(event), "false halt", f"{event.book} {event.detail}")
        elif event.kind is EventKind.SWITCH_OFF:
            subject.switches.discard(event.subject)
            if event.book and event.subject in HALTS:
                subject.resumed(event.subject)
        elif event.kind is EventKind.FAULT:
            self.require(event.subject == "OperationalError", "exception", event.detail)

    def process_started(self, run):
        """Every halt that was announced is still on."""
        found = [(self, run.portfolio.switches)]
        found += [(self.books[book.plan.name], book.trader.switches) for book in run.books]
        for subject, switches in found:
            self.require(subject.switches <= set(switches.own), "latch forgotten", subject.switches)
            subject.switches = HALTS & set(switches.own)

    def process_died(self):
        """Only a disk that failed excuses forgetting a latch, or an order."""
        for subject in (self, *self.books.values()):
            subject.switches &= set() if self.disk.has_failed else HALTS
        for book in self.books.values():
            book.process_died()

    def _has_cause(self, event):
        books = [self.books[event.book]] if event.book else list(self.books.values())
        if event.subject in LOSS_SWITCHES:
            daily = event.subject == "daily-loss"
            limit = self.risk.max_daily_loss if daily else self.risk.max_drawdown
            account = books[0].account if event.book else self.account
            share = min(book.account.least_share for book in books)
            lost = account.worst_loss * _SLACK_IN_A_SHARED_ACCOUNT >= limit * share
            return lost or any(book.misled or book.tampered for book in books)
        if event.subject == "unexplained-position":
            return books[0].tampered
        if event.subject == "refused-orders":
            return books[0].refusals >= self.risk.max_refused_orders
        return event.subject != "order-rate" or books[0].is_hasty()


class BookJudge:
    def __init__(self, judge, listing):
        self._judge, self._world, self.listing = judge, judge.world, listing
        self._engine, self._require = judge.world.engine, judge.require
        self.account = TrueAccount(judge.world, [listing])
        self.switches = set()
        self.orders = {}  # all that were sent, with when each was and when it arrives
        self.forgotten = set()  # sent while the disk was full, by a process that then died
        self.refusals = self.good_ticks = 0
        self.valued = False
        self.misled = False  # a shock came before it could have allowed for a fill of its own
        self.position_known_ms = 0
        self._reported = set()
        self._surprises = []  # trades that it did not choose, and has not been resumed after
        self._newest_bar = self._bar_at_quote = None
        self._allowance = ZERO
        self._engine.on_trade.append(self._traded)

    @property
    def tampered(self):
        own = {trade.id for trade in self.own_trades()}
        return any(trade.id not in own for trade in self.account.trades())

    def own_trades(self):
        orders = (self._engine.find(name) for name in self.orders if name not in self.forgotten)
        return [trade for order in orders if order for trade in order.outcome.trades]

    def is_hasty(self):
        recent = [ms for _, ms, _ in self.orders.values() if self._world.now_ms() - ms < 60_000]
        return len(recent) >= self._judge.risk.max_orders_per_minute

    def saw_bars(self, bars):
        sound = [bar for bar in bars if not math.isnan(bar.volume)]
        self._newest_bar = sound[-1] if sound else self._newest_bar

    def saw_quote(self):
        self._bar_at_quote = self._newest_bar

    def saw_fills(self, fills):
        self._reported.update(int(fill.id) for fill in fills)

    def quoted(self, good):
        self.good_ticks = self.good_ticks + 1 if good else 0
        self._allowance = ZERO
        self.note_allowance()
        if self._judge.shocked and not self.misled:
            self.misled = any(trade.id not in self._reported for trade in self.own_trades())

    def note_allowance(self):
        """Keep the largest position that the cap has allowed since the last quote."""
        judge, market = self._judge, self.listing.markets[0]
        # After a withdrawal, another book's gain counts as backing until that book has marked it.
        claims = judge.account.trough if len(judge.books) > 1 else judge.account.equity()
        equity = self.account.equity() * self.account.backed_share(claims)
        price = self._engine.marks[self._world.symbol(self.listing)]
        self._allowance = max(self._allowance, judge.leverage * equity / price / market.multiplier)

    def resumed(self, switch):
        if switch in ("unexplained-position", "drawdown"):
            self._surprises.clear()

    def process_died(self):
        self.forgotten.update(name for name in self.orders if not self._judge.disk.has(name))
        self.good_ticks = 0

    def rejected(self, order, reason):
        self._require(reason not in _FILTERS, "order against a filter", f"{reason}: {order}")
        if reason == "closed":
            self._require(self._was_open_lately(), "order while shut", order)
        self.refusals += 1

    def issued(self, order):
        excused = self._judge.disk.is_full and order.reduce_only
        self._require(self._judge.disk.has(order.id) or excused, "order before its intent", order)

    def sent(self, order, delay_s):
        now_ms = self._world.now_ms()
        self._require(order.id not in self.orders, "id used twice", order)
        if order.stop_price is None:
            self._judge_trade(order)
        else:
            self._require(order.reduce_only, "stop that could open a position", order)
        self.orders[order.id] = order, now_ms, now_ms + math.ceil(1000 * (delay_s or 0))
        self.refusals += delay_s is None or self.listing.kind == "future"

    def _judge_trade(self, order):
        reach = abs(order.limit_price / order.reference_price - 1) if order.limit_price else 1
        self._require(reach <= _COLLAR, "order without a collar", order)
        if order.reduce_only:
            return
        self._require(not self._is_under_way(), "doubled order", order)
        latched = self.switches | self._judge.switches
        self._require(not latched, "new risk after a latch", f"{latched} {order}")
        self._require(self.valued, "new risk in an account that cannot be valued", order)
        known = [t.quantity for t in self._surprises if t.time_ms <= self.position_known_ms]
        self._require(not sum(known), "bought back", order)
        self._require(order.symbol in self._symbols_lately(), "risk in the wrong contract", order)
        if not self._surprises:
            self._judge_size(order)

    def _judge_size(self, order):
        held, bar = self._world.position(self.listing), self._bar_at_quote
        self._require(held * order.quantity >= 0, "reduction that is not reduce-only", order)
        hours, now_ms = self.listing.instrument.hours, self._world.now_ms()
        overdue = hours.bars_due(bar.time_ms + BAR_MS, now_ms - 3000 * TIMEOUT_S, BAR_MS)
        self._require(overdue < self._judge.risk.stale_bars, "new risk on stale bars", order)
        self._require(abs(bar.volume) <= 1, "new risk without a target", order)
        if self.tampered or not abs(bar.volume) <= 1:
            return  # the daemon cannot know the price of another's trade, and so its equity
        shared = len(self._judge.books) > 1
        cap = self._allowance * (_SLACK_IN_A_SHARED_ACCOUNT if shared else _SLACK)
        after, target = held + order.quantity, to_decimal(bar.volume)
        self._require(abs(after) <= cap, "past the cap", f"{after} > {cap:.2f} {order}")
        most = cap * (abs(target) + DEFAULT_BAND) + self.listing.instrument.lot_step
        on_target = after * target > 0 and abs(after) <= most
        self._require(on_target, "past the newest target", f"{after} for {target} {order}")

    def _is_under_way(self):
        now_ms = self._engine.advance()
        for order, _, arrives_ms in self.orders.values():
            if order.stop_price is None and order.id not in self.forgotten:
                found = self._engine.find(order.id)
                if found.status == "open" if found else arrives_ms > now_ms:
                    return True
        return False

    def _symbols_lately(self):
        instrument, now_ms = self.listing.instrument, self._world.now_ms()
        moments = now_ms, now_ms - 3000 * TIMEOUT_S
        return {instrument.symbol_on(instrument.hours.trading_day(ms)) for ms in moments}

    def _was_open_lately(self):
        return self.listing.instrument.hours.is_open(self._world.now_ms() - 2000 * TIMEOUT_S)

    def _traded(self, order, trade):
        if trade.symbol not in self.listing.symbols:
            return
        if order.origin != "client":
            self._surprises.append(trade)
        if order.origin == "stop":
            stop = next(each for each in self._engine.orders.values() if each.spawned is order)
            self.misled |= any(t.id > stop.id and t.order_id != order.id for t in self.own_trades())
        closes = order.origin == "stop" or (
            order.client_id in self.orders and self.orders[order.client_id][0].reduce_only
        )
        if closes and self._engine.ledger.position(trade.symbol) * trade.quantity > 0:
            self._require(self.tampered, "a close opened a position", trade)
        self._judge.follow_prices()
