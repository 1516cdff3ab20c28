"""Which contract to hold on a day."""

from dataclasses import dataclass, field
from datetime import date
from itertools import count

from adapters.futures.calendar import FRIDAY, Calendar
from adapters.futures.terms import ExpiryRule
from adapters.times.hours import day_date, day_number


@dataclass(frozen=True)
class MonthlyExpiries:
    """Hold the nearest contract until `roll_days_before` trading days before its last."""

    name: str
    calendar: Calendar
    rule: ExpiryRule
    months: frozenset[int]
    roll_days_before: int
    _held: dict[int, str] = field(default_factory=dict, init=False, compare=False, repr=False)

    def contract_on(self, trading_day: int) -> str:
        if trading_day not in self._held:
            self._held[trading_day] = self._find_contract(trading_day)
        return self._held[trading_day]

    def last_trading_day(self, year: int, month: int) -> int:
        if self.rule == "third-friday":
            earliest = date(year, month, 15)
            friday = day_number(earliest) + (FRIDAY - earliest.weekday()) % 7
            return self.calendar.on_or_after(friday)
        return self.calendar.before(day_number(date(year + month // 12, month % 12 + 1, 1)), 2)

    def _find_contract(self, day: int) -> str:
        today = day_date(day)
        coming = ((today.year + n // 12, n % 12 + 1) for n in count(today.month - 1))
        year, month = next(
            (year, month)
            for year, month in coming
            if month in self.months and day < self._roll_day(year, month)
        )
        return f"{self.name}{year % 100:02}{month:02}"

    def _roll_day(self, year: int, month: int) -> int:
        return self.calendar.before(self.last_trading_day(year, month), self.roll_days_before)
