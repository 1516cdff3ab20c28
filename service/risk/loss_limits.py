"""The limits on drawdown and on one day's loss. The functions here are part of the core."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from service.events import EventLog
from service.portfolio.account import NO_DAY
from service.risk.switches import DAILY_LOSS, DRAWDOWN, NEW_DAY, Latch, Switches
from service.status import NEEDS_RESUME, RiskStatus, Switch
from strategies.evaluation.drawdown import drawdown

_FLOAT_ERROR = 1e-12  # so that equity which is exactly at a limit breaches it


@dataclass(slots=True)
class LossLimits:
    """Its sums are the money at stake, so they leave out what was withdrawn."""

    equity: float
    peak: float
    day_open: float
    trading_day: int = NO_DAY
    max_drawdown: float = 0.0  # 0 turns a limit off
    max_daily_loss: float = 0.0


def drawdown_floor(limits: LossLimits) -> float:
    return limits.peak * (1 - limits.max_drawdown) if limits.max_drawdown else -math.inf


def daily_floor(limits: LossLimits) -> float:
    """A day that opens with nothing has no share of it to lose."""
    applies = limits.max_daily_loss > 0 and limits.day_open > 0
    return limits.day_open * (1 - limits.max_daily_loss) if applies else -math.inf


def floor(limits: LossLimits) -> float:
    """Return the equity at which the nearer limit fires."""
    return max(drawdown_floor(limits), daily_floor(limits))


def breaches(limits: LossLimits, equity: float) -> int:
    """Return the switches that this equity trips."""
    equity -= _FLOAT_ERROR * abs(equity)
    tripped = DRAWDOWN if equity <= drawdown_floor(limits) else 0
    return tripped | DAILY_LOSS if equity <= daily_floor(limits) else tripped


def mark(limits: LossLimits, equity: float, other_reading: float) -> int:
    """Follow equity, and return what it trips. A breach or a new peak needs both readings."""
    limits.equity = equity
    limits.peak = max(limits.peak, min(equity, other_reading))
    return breaches(limits, max(equity, other_reading))


def start_day(limits: LossLimits, trading_day: int) -> bool:
    """Say whether the day is new. It opens at the last mark, so an opening gap counts in it."""
    if trading_day <= limits.trading_day:
        return False
    limits.trading_day, limits.day_open = trading_day, limits.equity
    return True


def rescale(limits: LossLimits, equity: float) -> None:
    """Take a change that is neither profit nor loss, leaving the drawdown as it stands."""
    if limits.equity > 0:
        limits.peak *= equity / limits.equity
        limits.day_open *= equity / limits.equity
    else:
        limits.peak = limits.day_open = equity
    limits.equity = equity


class Headroom(NamedTuple):
    loss: float  # that is left before the nearer limit fires
    floor: float
    switch: Switch


class LossGuard:
    """One set of limits with its switches, as the daemon keeps them between steps of the core."""

    def __init__(
        self, log: EventLog, switches: Switches, equity: float, most: tuple[float, float]
    ) -> None:
        """`most` is the drawdown and the daily loss that are allowed, or 0 for no limit."""
        self._switches = switches
        self.limits = log.track("limits", LossLimits(equity, equity, equity))
        self.was_off = not self.limits.max_drawdown
        self.limits.max_drawdown, self.limits.max_daily_loss = most

    def start_day(self, trading_day: int) -> None:
        if start_day(self.limits, trading_day):
            self._switches.clear(Switch.DAILY_LOSS, NEW_DAY)

    def mark(self, equity: float, other_reading: float) -> None:
        limits = self.limits
        tripped = mark(limits, equity, other_reading)
        for switch, start in ((DRAWDOWN, limits.peak), (DAILY_LOSS, limits.day_open)):
            if tripped & switch:
                self.latch(switch, start, max(equity, other_reading))

    def latch(self, switch: int, start: float, equity: float) -> None:
        """`start` is the peak, or the day's open, as it stood at the breach."""
        limits, lost = self.limits, f"{_fall(start, equity):.2%}"
        if switch == DRAWDOWN:
            reason = f"The drawdown reached {lost} from a peak of {start:,.2f}"
            self._switches.latch(
                Switch.DRAWDOWN, f"{reason}; the limit is {limits.max_drawdown:.2%}."
            )
        else:
            reason = f"The day's loss reached {lost}; the limit is {limits.max_daily_loss:.2%}."
            self._switches.latch(Switch.DAILY_LOSS, reason)

    def resume(self, issued_ms: float) -> list[Switch]:
        cleared = self._switches.resume(issued_ms)
        if Switch.DRAWDOWN in cleared:
            self.limits.peak = self.limits.equity
        return cleared

    def headroom(self, equity: float) -> Headroom:
        nearer = floor(self.limits)
        switch = Switch.DRAWDOWN if nearer == drawdown_floor(self.limits) else Switch.DAILY_LOSS
        return Headroom(equity - nearer, nearer, switch)

    def status(self, capital: float, withdrawn: float, on: dict[Switch, Latch]) -> RiskStatus:
        limits = self.limits
        return RiskStatus(
            equity=limits.equity + withdrawn,
            capital=capital,
            drawdown=_fall(limits.peak, limits.equity),
            drawdown_limit=limits.max_drawdown or None,
            daily_loss=_fall(limits.day_open, limits.equity),
            daily_loss_limit=limits.max_daily_loss or None,
            switches={switch.value: latch.reason for switch, latch in on.items()},
            halted=not NEEDS_RESUME.isdisjoint(on),
        )


def _fall(start: float, equity: float) -> float:
    return max(0.0, drawdown(start, equity)) if start > 0 else 1.0
