"""How much of a book's equity the venue's account still holds, after any withdrawals."""

from collections.abc import Callable
from decimal import Decimal

from adapters.errors import VenueError
from adapters.market import ZERO
from adapters.ports import Broker
from service.status import Switch
from service.trading.execution import Execution
from service.trading.losses import LossGuard
from service.trading.sizing import ONE
from service.trading.switches import Switches

_NOTABLE_FLOW = Decimal("0.02")  # of equity. Less may only be the venue's marks against ours.
_LEAST_SHARE = Decimal("0.01")


class Backing:
    def __init__(
        self,
        broker: Broker,
        switches: Switches,
        losses: LossGuard,
        execution: Execution,
        claims: Callable[[], Decimal],
    ) -> None:
        """`claims` is the equity of all the books that the venue's figure has to cover."""
        self._broker = broker
        self._switches = switches
        self._losses = losses
        self._execution = execution
        self._claims = claims
        self.share = ONE
        self.free_cash: Decimal | None = None
        self._suspected: Decimal | None = None  # a withdrawn sum that only one reading has shown

    @property
    def in_doubt(self) -> bool:
        return self._suspected is not None

    async def read(self) -> bool:
        """Ask for the venue's valuation, which caps the next order. Say whether it came."""
        try:
            account = await self._broker.account()
        except VenueError as error:
            self._execution.failed_requests += 1
            self._switches.latch(Switch.UNVALUED, f"The account could not be valued: {error}")
            return False
        if account is not None:
            claims = self._claims()
            self.share = min(ONE, max(account.equity, ZERO) / claims) if claims > 0 else ZERO
            self.free_cash = account.free_cash
        if self._switches.own:
            self._switches.clear(Switch.UNVALUED)
        return True

    async def follow_flows(self) -> None:
        """Hold the loss limits to the money that is left. Call it once for each fresh mark.

        A price that moves between our mark and the venue's looks like a flow, but only once.
        """
        suspected, self._suspected = self._suspected, None
        if not await self.read():
            return
        marks = self._losses.marks
        withdrawn = marks.equity * (1 - max(self.share, _LEAST_SHARE))
        notable = _NOTABLE_FLOW * marks.equity
        if abs(withdrawn - marks.withdrawn) > notable > 0:
            if suspected is not None and abs(withdrawn - suspected) <= notable:
                self._losses.rebase(marks.equity, withdrawn)
            else:
                self._suspected = withdrawn
