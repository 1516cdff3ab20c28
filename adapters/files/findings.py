"""What the reader understood, dropped, repaired or found odd."""

from collections import Counter
from dataclasses import dataclass, field
from typing import SupportsInt

from adapters.support.wording import counted


@dataclass
class Findings:
    columns: dict[str, str] = field(default_factory=dict)  # by role, the file's own names
    zone: str = ""
    stamps: str = ""  # what they mark: open, close or date
    dropped: Counter[str] = field(default_factory=Counter)  # rows, by reason
    repaired: Counter[str] = field(default_factory=Counter)  # rows, by what was done
    odd: list[str] = field(default_factory=list)

    def drop(self, reason: str, count: SupportsInt) -> None:
        if count:
            self.dropped[reason] += int(count)

    def repair(self, action: str, count: SupportsInt) -> None:
        if count:
            self.repaired[action] += int(count)

    def note(self, sentence: str) -> None:
        if sentence not in self.odd:
            self.odd.append(sentence)

    def sentences(self) -> tuple[str, ...]:
        return (
            *(f"Dropped {counted(n, 'row')}: {why}." for why, n in self.dropped.items()),
            *(f"Repaired {counted(n, 'row')}: {how}." for how, n in self.repaired.items()),
            *self.odd,
        )
