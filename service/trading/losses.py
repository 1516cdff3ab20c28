"""The two switches that watch equity: drawdown, and loss within a trading day."""

from dataclasses import dataclass
from decimal import Decimal

from service.config.schema import RiskSettings
from service.journal.writer import Page
from service.status import RiskStatus, Switch
from service.trading.switches import NEEDS_RESUME, Switches
from strategies.evaluation.drawdown import drawdown, equity_at_drawdown

NO_FLOOR = Decimal("-Infinity")


@dataclass(slots=True)
class EquityMarks:
    equity: Decimal
    peak: Decimal
    day_open: Decimal
    trading_day: int | None = None
    withdrawn: Decimal = Decimal(0)  # the part of equity that the venue's account no longer holds


class LossGuard:
    def __init__(
        self, page: Page, switches: Switches, capital: Decimal, risk: RiskSettings
    ) -> None:
        self._switches = switches
        self.capital = capital
        self._risk = risk
        self.marks = page.track("equity", EquityMarks(capital, capital, capital))
        self.drawdown_floor = self._daily_floor = self.floor = NO_FLOOR
        self._place_floors()

    def start_day(self, trading_day: int) -> None:
        """The day opens at the last marked equity, so that an opening gap counts towards it."""
        marks = self.marks
        if marks.trading_day is None or trading_day > marks.trading_day:
            marks.trading_day, marks.day_open = trading_day, marks.equity
            self._switches.clear(Switch.DAILY_LOSS, "A new trading day began.")
            self._place_floors()

    def mark(self, equity: Decimal, other_reading: Decimal | None = None) -> None:
        """Follow equity. Given a second reading, a breach or a new peak needs both to show it."""
        marks = self.marks
        marks.equity = low = high = equity
        if other_reading is not None:
            low, high = min(equity, other_reading), max(equity, other_reading)
        if low > marks.peak:
            marks.peak = low
            self._place_floors()
        elif high <= self.floor:
            self._latch(high)

    def resume(self, issued_ms: float) -> list[Switch]:
        cleared = self._switches.resume(issued_ms)
        if Switch.DRAWDOWN in cleared:
            self.marks.peak = self.marks.equity
            self._place_floors()
        return cleared

    def rebase(self, equity: Decimal, withdrawn: Decimal) -> None:
        """Take a flow that is neither profit nor loss, leaving the drawdown as it stands."""
        marks = self.marks
        at_stake = marks.equity - marks.withdrawn
        if at_stake > 0:
            scale = (equity - withdrawn) / at_stake
            marks.peak = withdrawn + (marks.peak - marks.withdrawn) * scale
            marks.day_open = withdrawn + (marks.day_open - marks.withdrawn) * scale
        else:
            marks.peak = marks.day_open = equity
        marks.equity, marks.withdrawn = equity, withdrawn
        self._place_floors()

    def status(self) -> RiskStatus:
        marks, risk, in_force = self.marks, self._risk, self._switches.in_force
        return RiskStatus(
            equity=float(marks.equity),
            capital=float(self.capital),
            drawdown=self._fall(marks.peak, marks.equity),
            drawdown_limit=float(risk.max_drawdown) if risk.kill_switches else None,
            daily_loss=self._fall(marks.day_open, marks.equity),
            daily_loss_limit=float(risk.max_daily_loss) if risk.kill_switches else None,
            switches={switch.value: latch.reason for switch, latch in in_force.items()},
            halted=not NEEDS_RESUME.isdisjoint(in_force),
        )

    def _place_floors(self) -> None:
        marks, risk = self.marks, self._risk
        if risk.kill_switches:
            gone = marks.withdrawn
            self.drawdown_floor = gone + equity_at_drawdown(marks.peak - gone, risk.max_drawdown)
            self._daily_floor = gone + equity_at_drawdown(
                marks.day_open - gone, risk.max_daily_loss
            )
            if marks.day_open <= gone:  # a day that opens with nothing has no share of it to lose
                self._daily_floor = NO_FLOOR
            self.floor = max(self.drawdown_floor, self._daily_floor)

    def _latch(self, equity: Decimal) -> None:
        marks, risk = self.marks, self._risk
        if equity <= self.drawdown_floor:
            self._switches.latch(
                Switch.DRAWDOWN,
                f"The drawdown reached {self._fall(marks.peak, equity):.2%} from a peak of "
                f"{marks.peak:,.2f}; the limit is {risk.max_drawdown:.2%}.",
            )
        if equity <= self._daily_floor:
            self._switches.latch(
                Switch.DAILY_LOSS,
                f"The day's loss reached {self._fall(marks.day_open, equity):.2%}; "
                f"the limit is {risk.max_daily_loss:.2%}.",
            )

    def _fall(self, start: Decimal, equity: Decimal) -> float:
        gone = self.marks.withdrawn
        return max(0.0, float(drawdown(start - gone, equity - gone))) if start > gone else 1.0
