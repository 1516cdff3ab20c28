"""The account: what all books share, and the switches that watch their sum."""

import secrets
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import TYPE_CHECKING

from adapters.market import ZERO
from service.config.schema import ExecutionSettings, RiskSettings
from service.journal.writer import Journal
from service.status import RiskStatus
from service.trading.losses import LossGuard
from service.trading.switches import Switches

if TYPE_CHECKING:
    from service.trading.trader import Trader


@dataclass
class Members:
    books: list[str] = field(default_factory=list)


class Portfolio:
    def __init__(
        self, journal: Journal, risk: RiskSettings, execution: ExecutionSettings, *, collared: bool
    ) -> None:
        self.risk = risk
        self.execution = execution
        self.collar = execution.collar_bps / 10_000 if collared else None
        # Keeps this journal's order ids apart from those of an earlier one on the same account.
        self.journal_tag = journal.remember("order_tag", secrets.randbits(8) if collared else 0)
        self.traders: list[Trader] = []
        self.switches = Switches(journal.account)
        self.losses = LossGuard(journal.account, self.switches, ZERO, risk)
        self._members = journal.account.track("members", Members())

    def settle_members(self) -> None:
        """Once all traders are added: a book that came or went is neither profit nor loss."""
        names = sorted(str(trader.page.name) for trader in self.traders)
        if names != self._members.books:
            self._members.books = names
            self.losses.rebase(self.equity(), self._withdrawn())

    def equity(self) -> Decimal:
        return sum((trader.losses.marks.equity for trader in self.traders), ZERO)

    def margined_equity(self) -> Decimal:
        """Return the equity of the books that share one margin balance: all but spot."""
        margined = (trader for trader in self.traders if not trader.instrument.spot_asset)
        return sum((trader.losses.marks.equity for trader in margined), ZERO)

    def mark(self) -> None:
        """Test the sum of the books' latest marks. One book alone is already its own account."""
        if len(self.traders) == 1:
            self.losses.marks.equity = self.traders[0].losses.marks.equity
            return
        if (withdrawn := self._withdrawn()) != self.losses.marks.withdrawn:
            self.losses.rebase(self.losses.marks.equity, withdrawn)
        self.losses.mark(self.equity(), sum(map(_other_equity, self.traders), ZERO))

    def status(self) -> RiskStatus:
        if len(self.traders) == 1:
            return self.traders[0].losses.status()
        capital = sum(trader.losses.capital for trader in self.traders)
        return replace(self.losses.status(), capital=float(capital))

    def _withdrawn(self) -> Decimal:
        return sum((trader.losses.marks.withdrawn for trader in self.traders), ZERO)


def _other_equity(trader: "Trader") -> Decimal:
    return trader.losses.marks.equity if trader.other_equity is None else trader.other_equity
