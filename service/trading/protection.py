"""The stop that rests at the venue where the drawdown switch would fire, for when we cannot."""

from decimal import Decimal

from adapters.market import ZERO, Instrument, Order
from service.journal.rows import OrderRecord
from service.journal.writer import Page
from service.status import Switch
from service.trading.execution import Execution
from service.trading.ledger import Ledger
from service.trading.losses import LossGuard
from service.trading.sizing import Sizer, round_price
from service.trading.switches import Switches

# Moving the stop with every new peak would spend the venue's rate limit on nothing.
_TOLERATED_LAG = Decimal("0.001")  # of the equity at the stop


class Protection:
    def __init__(
        self,
        page: Page,
        instrument: Instrument,
        ledger: Ledger,
        losses: LossGuard,
        sizer: Sizer,
        execution: Execution,
        switches: Switches,
    ) -> None:
        self._page = page
        self._instrument = instrument
        self._ledger = ledger
        self._losses = losses
        self._sizer = sizer
        self._execution = execution
        self._switches = switches
        self._checked_at_number = 0
        self._newest: tuple[OrderRecord, int] | None = None  # the last stop placed, and its number

    def stops(self) -> list[OrderRecord]:
        return [r for r in self._execution.working.values() if r.order.stop_price is not None]

    async def maintain(self, decision_ms: int) -> None:
        """Fit the stop to the position. An old stop goes only once the new one rests."""
        execution = self._execution
        # Some venues cancel a stop to make way for another order, so doubt them all after one.
        number = execution.state.last_number
        doubted = [
            r for r in self.stops() if number > self._checked_at_number or not _is_resting(r)
        ]
        if await execution.refresh(doubted):
            self._checked_at_number = number
        flattening = self._switches.flattening and self._ledger.position
        if flattening and self._can_do_no_better():
            return
        stop_price = self._stop_price()
        fitting = self._fitting(stop_price) if stop_price else []
        dropped = stop_price is not None and self._was_dropped()
        covered = stop_price is None or await self._cover(fitting, stop_price, decision_ms)
        if covered and not dropped:
            self._switches.clear(Switch.UNPROTECTED)
        elif not self._switches.flattening:
            self._switches.latch(Switch.UNPROTECTED, "The venue has not taken, or kept, the stop.")
        if covered and not execution.in_flight():  # else the position may be about to change
            await self._cancel_all_but(fitting)

    async def _cancel_all_but(self, fitting: list[OrderRecord]) -> None:
        for record in self.stops():
            if record not in fitting and not record.cancelling:
                await self._execution.cancel(record)

    def _was_dropped(self) -> bool:
        """Say whether the venue ended the last stop unasked, with no later order to explain it."""
        if self._newest is None:
            return False
        record, number = self._newest
        unasked = record.status == "cancelled" and not (record.cancelling or record.booked)
        return unasked and number == self._execution.state.last_number

    def _can_do_no_better(self) -> bool:
        """While flattening, a stop that is too large will do, and none can rest past its price."""
        position = self._ledger.position
        covered = sum(-record.order.quantity for record in self.stops() if _is_resting(record))
        return covered / position >= 1 or self._losses.marks.equity <= self._losses.drawdown_floor

    def _stop_price(self) -> Decimal | None:
        """Return None when flat, or so lightly long that no price would breach the limit."""
        position, floor = self._ledger.position, self._losses.drawdown_floor
        if not position or not floor.is_finite():
            return None
        price = round_price(self._ledger.price_at(floor), self._instrument.tick, up=position < 0)
        return price if price > 0 else None

    def _fitting(self, stop_price: Decimal) -> list[OrderRecord]:
        """Return the stops that are still right, or none if together they are the wrong size."""
        ledger = self._ledger
        tolerance = _TOLERATED_LAG * self._losses.drawdown_floor
        tolerance /= abs(ledger.position) * ledger.multiplier
        fitting = [
            record
            for record in self.stops()
            if _is_resting(record)
            and not record.outdated
            and record.order.symbol == ledger.symbol
            and abs(record.order.reference_price - stop_price) <= tolerance
            and record.order.quantity * ledger.position < 0
        ]
        uncovered = ledger.position + sum(record.order.quantity for record in fitting)
        largest = self._instrument.max_quantity
        sliced = largest is not None and abs(ledger.position) > largest
        return fitting if not uncovered or (sliced and uncovered * ledger.position > 0) else []

    async def _cover(self, fitting: list[OrderRecord], price: Decimal, decision_ms: int) -> bool:
        """Add stops to `fitting` until they cover the position. Say whether they do."""
        execution, ledger = self._execution, self._ledger
        uncovered = ledger.position + sum(record.order.quantity for record in fitting)
        while quantity := self._sizer.next_quantity(uncovered, ZERO, price):
            if any(record.status == "pending" for record in execution.working.values()):
                return False
            order_id, now_ms = execution.new_id(decision_ms), self._page.clock()
            order = Order(order_id, ledger.symbol, now_ms, quantity, price, None, True, price)
            record = await execution.send(order, decision_ms, "stop")
            self._newest = record, execution.state.last_number
            if _is_resting(record) and len(self.stops()) > len(fitting) + 1:
                await execution.refresh([record])  # before an old stop is given up for it
            if not _is_resting(record):
                return False
            fitting.append(record)
            uncovered += quantity
        return True


def _is_resting(record: OrderRecord) -> bool:
    return record.status == "open" and not (record.cancelling or record.owed or record.booked)
