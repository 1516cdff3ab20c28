"""Keeping a book in step with the venue, which owns the position."""

from decimal import Decimal

from adapters.market import ZERO, Fill, Instrument
from adapters.ports import Broker
from adapters.support.waiting import loop_s
from service.events import EventKind
from service.journal.writer import Page
from service.status import Switch
from service.trading.execution import OUR_ORDER_ID, Execution
from service.trading.ledger import Ledger
from service.trading.switches import Switches

_LAG_IN_CONFIRM_DELAYS = 5  # for how long a venue's positions and orders may disagree


class Reconciler:
    def __init__(
        self,
        page: Page,
        broker: Broker,
        instrument: Instrument,
        ledger: Ledger,
        execution: Execution,
        switches: Switches,
        confirm_delay_s: float,
    ) -> None:
        self._page = page
        self._broker = broker
        self._instrument = instrument
        self._ledger = ledger
        self._execution = execution
        self._switches = switches
        self._patience_s = _LAG_IN_CONFIRM_DELAYS * confirm_delay_s
        self._dispute: tuple[Decimal, Decimal] | None = None  # the venue's position, and ours
        self._disputed_since_s = 0.0

    @property
    def in_doubt(self) -> bool:
        return self._dispute is not None

    async def compare(self, price: Decimal) -> None:
        """Bring every working order up to date, and compare positions."""
        await self.explain(await self._broker.position(self._ledger.symbol), price)

    async def explain(self, held: Decimal, price: Decimal) -> None:
        """Account for `held`, which the venue has just given as its position.

        An order of ours may have filled, or the venue may lag. A difference that outlasts both
        stops ordering, and is taken over at `price` so that the loss switches guard what is held.
        """
        execution, ledger = self._execution, self._ledger
        now_s = loop_s()  # of the reading: a slow look-up proves nothing
        answered = await execution.refresh(list(execution.working.values()))
        if held == ledger.position or not answered or execution.unsettled():
            self._dispute = None
        elif self._dispute != (held, ledger.position):
            self._dispute, self._disputed_since_s = (held, ledger.position), now_s
        elif now_s - self._disputed_since_s >= self._patience_s:
            self._dispute = None
            if abs(held - ledger.position) >= self._instrument.lot_step:
                self._switches.latch(
                    Switch.UNEXPLAINED_POSITION,
                    f"The venue holds {held:f} {ledger.symbol} where the journal has "
                    f"{ledger.position:f}: a liquidation or a trade by someone else.",
                )
            self.adopt(held, price)

    def adopt(self, held: Decimal, price: Decimal) -> None:
        change, now_ms = held - self._ledger.position, self._page.clock()
        self._ledger.adopt(change, price)
        fill = Fill(self._execution.new_id(now_ms), now_ms, change, price, ZERO, "", ZERO)
        self._page.add_fill(fill, ZERO, "outside")

    async def cancel_orphans(self) -> None:
        """Cancel orders that bear our mark but that this journal is not following."""
        for order in await self._broker.open_orders(self._ledger.symbol):
            if OUR_ORDER_ID.fullmatch(order.id) and order.id not in self._execution.working:
                await self._broker.cancel(order)
                detail = f"An order for {order.quantity:f} was open but not in the journal."
                self._page.event(EventKind.ORPHAN_CANCELLED, order.id, detail)

    async def collect_funding(self) -> None:
        ledger = self._ledger
        for payment in await self._broker.payments(ledger.symbol, ledger.paid_until_ms):
            if ledger.book_payment(payment):
                self._page.add_payment(payment)
