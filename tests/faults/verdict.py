"""What must be true once the faults have stopped and the daemon has had time to recover."""

from decimal import Decimal

from adapters.market import ZERO, to_decimal
from service.config.specs import DEFAULT_BAND
from tests.faults.judge import FLATTENING, HALTS
from tests.faults.world import CASH

_NEAR = Decimal("0.02")  # of equity


def judge_recovery(rig):
    judge = rig.judge
    for order in judge.foreign_orders:
        judge.require(order.status == "open", "foreign order touched", order.client_id)
    for book in rig.run.books:
        case = Case(rig, book)
        case.judge_books()
        case.judge_switches()
        case.judge_position()
        case.judge_orders()


class Case:
    def __init__(self, rig, book):
        self._rig, self._trader, self._book_id = rig, book.trader, book.page.book_id
        self._world, self._engine, self._require = rig.world, rig.world.engine, rig.judge.require
        self._judge = rig.judge.books[book.plan.name]
        self._listing, self._account = self._judge.listing, self._judge.account
        self._switches = set(book.trader.switches.in_force)
        self._held = rig.world.position(self._listing)
        self._price = self._engine.marks[rig.world.symbol(self._listing)]
        self._unit = self._price * self._listing.instrument.multiplier

    def judge_books(self):
        """The journal on disk has every fill once, and the ledger follows from them."""
        rows = self._rows("id, quantity, price, fee FROM fills", "order_id != 'outside'")
        booked = sorted((int(name), *map(Decimal, numbers)) for name, *numbers in rows)
        traded = sorted((t.id, t.quantity, t.price, t.fee) for t in self._judge.own_trades())
        self._require(booked == traded, "lost or doubled fill", set(booked) ^ set(traded))
        paid = sum((Decimal(amount) for (amount,) in self._rows("amount FROM payments")), ZERO)
        self._require(paid == self._account.funding(), "lost or doubled funding", paid)
        ledger = self._trader.ledger
        self._require(ledger.position == self._held, "positions differ", (ledger, self._held))
        if not self._judge.tampered:
            ours, theirs = ledger.equity(self._price), self._account.equity()
            self._require(ours == theirs, "equities differ", (ours, theirs))

    def judge_switches(self):
        told = self._judge.switches | self._rig.judge.switches
        self._require(told <= self._switches, "latch forgotten", told - self._switches)
        self._require(self._switches <= HALTS, "switch never cleared", self._switches)
        judge = self._rig.judge
        if self._world.is_first_day() and not any(b.tampered for b in judge.books.values()):
            least = 1 - judge.risk.max_daily_loss - _NEAR
            lost = any(x.equity() < x.capital * least for x in (self._account, judge.account))
            self._require(not lost or "daily-loss" in self._switches, "daily loss missed")
        if self._rig.resumes or self._judge.tampered:
            return
        fired = any(order.origin == "stop" and order.trades for order in self._orders())
        breached = self._account.equity() < self._account.capital * self._kept() * (1 - _NEAR)
        if fired or breached:
            self._require("drawdown" in self._switches, "drawdown missed", self._account.equity())

    def judge_position(self):
        instrument, held = self._listing.instrument, self._held
        others = set(self._listing.symbols) - {self._world.symbol(self._listing)}
        self._require(not any(map(self._engine.position, others)), "left in the old contract")
        if self._switches & FLATTENING:
            dust = instrument.spot_asset and held * self._unit < instrument.min_notional + 2
            self._require(not held or dust, "flatten unfinished", held)
        elif not (self._switches or self._judge.tampered or self._competes_for_cash()):
            judge, target = self._rig.judge, to_decimal(self._listing.bars[-1].volume)
            equity = self._account.equity() * self._account.backed_share(judge.account.equity())
            full = judge.leverage * equity / self._unit
            ideal = full * (max(target, ZERO) if instrument.spot_asset else target)
            slack = full * DEFAULT_BAND + _NEAR * self._account.capital / self._unit
            near = abs(held - ideal) <= slack + instrument.lot_step
            # Another book's unexplained loss is taken for a withdrawal, which shrinks this one.
            if any(book.tampered for book in judge.books.values()):
                near |= held * ideal >= 0 and abs(held) < abs(ideal)
            self._require(near, "target never reached", f"{held} for {ideal:.2f}")

    def judge_orders(self):
        """Nothing of ours is open but stops, which close the position where the switch would."""
        foreign = self._rig.judge.foreign_orders
        resting = [o for o in self._orders() if o.status == "open" and o not in foreign]
        self._require(all(order.stop_price for order in resting), "order left open", resting)
        working = {name for (name,) in self._rows("id FROM orders", "status IN ('pending','open')")}
        self._require(working == {o.client_id for o in resting}, "orders differ", working)
        floor, units = self._trader.losses.drawdown_floor, self._held * self._unit / self._price
        equity = self._trader.ledger.equity(self._price)
        needed = self._listing.kind != "spot" and units and self._price * units > equity - floor
        covered = -sum(order.quantity for order in resting)
        if resting or needed or units < 0:
            self._require(covered == self._held != 0, "stop does not fit", (covered, self._held))
        for stop in resting:
            left = equity + units * ((stop.stop_price or ZERO) - self._price)
            self._require(abs(left - floor) < floor / 500, "stop misplaced", (left, floor))
        self._judge_floor(floor)

    def _judge_floor(self, floor):
        judge, account = self._rig.judge, self._account
        # One book's loss, until that book has seen it, looks to another like a withdrawal.
        doubtful = self._judge.misled or (judge.shocked and len(judge.books) > 1)
        if not (self._rig.resumes or self._judge.tampered or doubtful or account.least_share < 1):
            lowest, highest = account.capital * self._kept(), account.peak * self._kept()
            self._require(lowest <= floor <= highest * Decimal("1.002"), "wrong peak", floor)

    def _competes_for_cash(self):
        judge = self._rig.judge
        short = self._engine.equity(CASH) < judge.account.equity()
        return self._listing.kind == "spot" and len(judge.books) > 1 and short

    def _kept(self):
        return 1 - self._rig.judge.risk.max_drawdown

    def _orders(self):
        return [o for o in self._engine.orders.values() if o.symbol in self._listing.symbols]

    def _rows(self, columns, condition="1"):
        query = f"SELECT {columns} WHERE book = ? AND {condition}"
        return self._rig.disk.connection.execute(query, (self._book_id,)).fetchall()
