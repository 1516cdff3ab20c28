"""Sending orders, and following each until its outcome is known and its fills are booked.

| what happened | status | then |
|---|---|---|
| the intent is on disk, and no answer has come | pending | look it up; send nothing more |
| the venue has it, or has not yet shown every fill | open | look it up; cancel at the deadline |
| it never went out: a latch, an old price, or the rate limit | withdrawn | plan afresh |
| the venue said no | refused | a run of these stops ordering |
| not found, once the request can no longer arrive | absent | plan afresh; it counts as refused |
| it ended, and its fills add up | filled, cancelled | |
"""

import asyncio
import re
from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal

import structlog

from adapters.errors import OrderRefusedError, OrderWithdrawnError, VenueError
from adapters.market import Order, OrderReport
from adapters.ports import Broker
from adapters.support.waiting import Backoff, loop_s
from service.config.schema import ExecutionSettings, RiskSettings
from service.events import EventKind
from service.journal.rows import OrderRecord
from service.journal.writer import Page
from service.status import Switch
from service.trading.ledger import Ledger
from service.trading.order_rate import OrderRate
from service.trading.switches import Effect, Switches

OUR_ORDER_ID = re.compile(r"tl[0-9a-f]{16}")
_IDS_PER_SECOND = 4096
_FIRST_POLL_PAUSE_S = 0.05
_PRICE_LIFE_MS = 10_000  # new risk is not sent at a quote older than this
_PROTECTIVE = ("flatten", "stop")  # the reasons of orders that go out even if the journal fails
_log = structlog.get_logger()


@dataclass(slots=True)
class OrderState:
    working: dict[str, OrderRecord] = field(default_factory=dict)
    last_number: int = 0
    refused_in_a_row: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)


class Execution:
    def __init__(
        self,
        page: Page,
        broker: Broker,
        ledger: Ledger,
        switches: Switches,
        settings: ExecutionSettings,
        risk: RiskSettings,
        *,
        interval_ms: int,
        journal_tag: int,
    ) -> None:
        self._page = page
        self._broker = broker
        self._ledger = ledger
        self._switches = switches
        self._settings = settings
        self._risk = risk
        self._id_prefix = f"tl{journal_tag:02x}{page.book_id:03x}"
        self.state = page.track("orders", OrderState())
        self.working = self.state.working
        self.failed_requests = 0
        self._was_flattening = False  # when the latest order was handed to the broker
        # On the monotonic clock. After a restart the wait begins anew, which errs on the safe side.
        self._waiting_since_s: dict[str, float] = {}
        self._failures: dict[str, VenueError] = {}  # of the orders that got no clear answer
        self._rate = OrderRate(switches, risk, interval_ms)

    def new_id(self, decision_ms: int) -> str:
        """Return an id that spells out the book, the decision's bar and a count. None repeats."""
        number = max(self.state.last_number + 1, decision_ms // 1000 * _IDS_PER_SECOND)
        self.state.last_number = number
        return f"{self._id_prefix}{number:011x}"

    async def recover(self, venue_ms: int) -> None:
        """At start-up: step past any id that the journal missed, and look up each working order."""
        if self.state.last_number:
            self.state.last_number += _IDS_PER_SECOND
            self.new_id(venue_ms)
        await self.refresh(list(self.working.values()))

    def in_flight(self) -> list[OrderRecord]:
        """Return the working orders, less the stops."""
        return [record for record in self.working.values() if record.order.stop_price is None]

    def unsettled(self) -> list[OrderRecord]:
        """Return the working orders, less the stops that are known to be waiting untouched."""
        return [
            record
            for record in self.working.values()
            if record.order.stop_price is None or record.status == "pending" or record.owed
        ]

    def has_waited_out(self) -> bool:
        """Say whether each order that may yet reach the venue has had all the time it needs."""
        patience_s = self._broker.request_lifetime_s + self._settings.order_deadline_s
        return all(
            self._waited_s(record) > patience_s
            for record in self.working.values()
            if record.order.stop_price is None or record.status == "pending"
        )

    def is_fresh(self, quoted_ms: int) -> bool:
        """Say whether a quote of that time is still the one that the book would be marked at."""
        return self._page.clock() - quoted_ms <= 1000 * self._settings.mark_interval_s

    def within_rate(self) -> bool:
        return self._rate.has_room(self._page.clock())

    async def send(self, order: Order, decision_ms: int, reason: str) -> OrderRecord:
        """Journal the intent, send it once, and follow it until it ends or its deadline passes."""
        record = self.working[order.id] = OrderRecord(order, decision_ms, reason)
        self._page.save_order(record)
        try:
            self._page.secure()
        except Exception:
            if reason not in _PROTECTIVE:
                self._finish(record, "absent")
                raise
        self._was_flattening = self._switches.flattening
        try:
            self._absorb(record, await self._broker.submit(order, self._confirm))
        except OrderWithdrawnError as withdrawal:
            self._finish(record, "withdrawn")
            _log.warning(
                "order withdrawn", book=self._page.name, order=order.id, why=str(withdrawal)
            )
            return record
        except OrderRefusedError as refusal:
            self._refuse(record, refusal)
        except VenueError as error:
            self.failed_requests += 1
            self._failures[order.id] = error
            self._page.event(EventKind.ORDER_UNKNOWN, order.id, f"No clear answer came: {error}")
        if reason not in _PROTECTIVE:
            self._rate.sent_ms.append(order.time_ms)
        if order.id in self.working and order.stop_price is None:
            await self._follow(record)
        return record

    async def refresh(self, records: list[OrderRecord]) -> bool:
        """Ask the venue about each of these orders. Say whether it answered for all."""
        return all([await self._refresh(record) for record in records])

    async def cancel(self, record: OrderRecord) -> None:
        record.cancelling = True
        await self._refresh(record)

    def _confirm(self, order: Order) -> None:
        """Withdraw an order that would not have been planned had its wait been foreseen."""
        effect = self._switches.effect
        if order.stop_price is not None:
            if self._switches.flattening and not self._was_flattening:
                raise OrderWithdrawnError("A flatten goes first.")
        elif order.reduce_only:
            is_routine = self.working[order.id].reason not in ("flatten", "roll")
            if is_routine and effect is Effect.STOP_ORDERING:
                raise OrderWithdrawnError("Ordering has been stopped.")
        elif effect:
            raise OrderWithdrawnError("A kill switch has latched.")
        elif self._page.clock() - order.time_ms > _PRICE_LIFE_MS:
            raise OrderWithdrawnError("The price that it was sized at is too old.")

    async def _follow(self, record: OrderRecord) -> None:
        pauses_s = Backoff(_FIRST_POLL_PAUSE_S, self._settings.order_deadline_s / 4)
        while True:
            await self._refresh(record)
            if record.order.id not in self.working or record.cancelling:
                return
            await asyncio.sleep(pauses_s.next())

    async def _refresh(self, record: OrderRecord) -> bool:
        order = record.order
        # Read before asking: only a look-up that began after the request's lifetime proves absence.
        waited_s = self._waited_s(record)
        if order.stop_price is None and waited_s >= self._settings.order_deadline_s:
            record.cancelling = True
        if record.cancelling:
            try:
                await self._broker.cancel(order)
            except VenueError as error:
                self._note_failure("cancel", order, error)
        try:
            report = await self._broker.lookup(order)
        except VenueError as error:
            self._note_failure("look-up", order, error)
            return False
        if report is not None:
            self._absorb(record, report)
        elif waited_s >= self._broker.request_lifetime_s:
            # A rejection whose code we do not know ends here too.
            if record.status == "pending" and (failure := self._failures.get(order.id)):
                self._count_refusal(order, failure)
            self._finish(record, "absent" if record.status == "pending" else "cancelled")
        return True

    def _absorb(self, record: OrderRecord, report: OrderReport) -> None:
        order, page = record.order, self._page
        for fill in report.fills:
            if fill.id not in record.fill_ids:
                record.fill_ids.append(fill.id)
                record.booked += fill.quantity
                page.add_fill(fill, self._ledger.book_fill(fill, order.reference_price), order.id)
                if order.reduce_only and len(self.working) > 1:
                    self._outdate_stops()
                if page.journal.listeners:
                    self._announce(order, fill.quantity, fill.price, fill.fee_value)
        if order.stop_price is not None:
            if report.filled:
                reason = f"The resting stop at {order.stop_price:f} was triggered."
                self._switches.latch(Switch.DRAWDOWN, reason)
        else:
            self.state.refused_in_a_row = 0
        record.owed = abs(record.booked) < abs(report.filled)
        if report.done and not record.owed:
            self._finish(record, "filled" if record.booked == order.quantity else "cancelled")
        elif record.status != "open":
            record.status = "open"
            page.save_order(record)

    def _outdate_stops(self) -> None:
        for record in self.working.values():
            record.outdated = record.order.stop_price is not None

    def _refuse(self, record: OrderRecord, refusal: OrderRefusedError) -> None:
        self._finish(record, "refused")
        self._page.event(EventKind.ORDER_REFUSED, record.order.id, str(refusal))
        self._count_refusal(record.order, refusal)

    def _count_refusal(self, order: Order, refusal: VenueError) -> None:
        if order.stop_price is None:
            self.state.refused_in_a_row += 1
            if self.state.refused_in_a_row >= self._risk.max_refused_orders:
                reason = f"{self.state.refused_in_a_row} orders in a row were not taken: {refusal}"
                self._switches.latch(Switch.REFUSED_ORDERS, reason)
                self.state.refused_in_a_row = 0

    def _finish(self, record: OrderRecord, status: str) -> None:
        record.status = status
        self.state.outcomes[status] += 1
        self._page.save_order(record)
        del self.working[record.order.id]
        self._waiting_since_s.pop(record.order.id, None)
        self._failures.pop(record.order.id, None)

    def _waited_s(self, record: OrderRecord) -> float:
        now_s = loop_s()
        return now_s - self._waiting_since_s.setdefault(record.order.id, now_s)

    def _announce(self, order: Order, quantity: Decimal, price: Decimal, fee: Decimal) -> None:
        self._page.announce(
            EventKind.FILL,
            order_id=order.id,
            symbol=order.symbol,
            quantity=quantity,
            price=price,
            fee_value=fee,
            position=self._ledger.position,
        )

    def _note_failure(self, request: str, order: Order, error: VenueError) -> None:
        self.failed_requests += 1
        _log.warning(f"{request} failed", book=self._page.name, order=order.id, error=str(error))
