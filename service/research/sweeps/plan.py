"""All that fixes a sweep's trials: its bars, how they are split, its book and its ranges."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np

from adapters.support.wording import counted
from adapters.times.hours import day_date
from service.config.resolving import book_tape
from service.config.schema import BookSettings, Settings
from service.errors import UserError
from service.research.experiments.market import Market
from service.research.experiments.workbench import code_fingerprint, fingerprint
from service.research.sweeps.space import Space, search_space
from strategies.catalog import load_strategy
from strategies.evaluation.splits import walk_forward
from strategies.policy import Integers, Schedule

_TEST_SHARE = 0.2
_FEWEST_DAYS = 5  # in a fold, and in the test


@dataclass(frozen=True)
class Plan:
    """`settings` are those of a replay of the test. Folds and test are slices of the bars."""

    settings: Settings
    market: Market
    space: Space
    folds: list[slice]
    test: slice
    search_seed: int
    learns: bool
    code: str  # a fingerprint of ours and the strategy's

    @classmethod
    def of(
        cls,
        settings: Settings,
        ranges: Sequence[str],
        folds: int,
        first_day: date | None,
        search_seed: int,
    ) -> Self:
        """By default the last fifth is the test, and the second half of the rest is validated."""
        (book,), dates = settings.books, settings.replay
        learns = load_strategy(book.strategy, book.preset, book.options).learns
        space = search_space(book, ranges)
        tape = book_tape(book, settings.contracts_file).until(dates.last_day)
        days = tape.trading_days
        test_from = dates.first_day
        end = tape.first_on(test_from) if test_from else _after_share(days, 1 - _TEST_SHARE)
        searched, test = days[:end], slice(end, len(days))
        start = tape.first_on(first_day) if first_day else _after_share(searched, 0.5)
        _check_length("The test", days[test], _FEWEST_DAYS, "an earlier --test-from")
        mend = "fewer --folds, an earlier --from or a later --test-from"
        _check_length("The validation", searched[start:], folds * _FEWEST_DAYS, mend)
        market = Market(tape.instrument.name, tape)
        splits, code = _folds(searched, start, folds), code_fingerprint(book.strategy)
        return cls(settings, market, space, splits, test, search_seed, learns, code)

    @property
    def book(self) -> BookSettings:
        return self.settings.books[0]

    @property
    def terms(self) -> dict[str, str]:
        """What a folder's earlier runs must have in common with this plan, by a user's words."""
        book = self.book.model_dump(exclude={"file", "read", "options"})
        return {
            "other prices or costs": self.market.key,
            "other settings": fingerprint(book, sorted(self.book.options.items())),
            "other kill switches": fingerprint(self.settings.risk),
            "other ranges": fingerprint(self.space),
            "other dates or folds": fingerprint(self.folds, self.test),
            "another seed": fingerprint(self.search_seed),
            "other code": self.code,
        }

    def dates(self, bars: slice) -> list[str]:
        return [str(day_date(int(day))) for day in self.market.days[bars][[0, -1]]]


def _after_share(days: Integers, share: float) -> int:
    """Return the index of the first bar after that share of the trading days."""
    starts = np.append(np.unique(days, return_index=True)[1], len(days))
    return int(starts[int(share * (len(starts) - 1))])


def _check_length(part: str, days: Integers, fewest: int, mend: str) -> None:
    if (found := len(np.unique(days))) < fewest:
        raise UserError(
            f"{part} would have {counted(found, 'trading day')}, and needs {fewest}. "
            f"Give a longer file, or {mend}."
        )


def _folds(days: Integers, start: int, folds: int) -> list[slice]:
    """Return folds of one length, up to the end. Days that are left over serve as history."""
    fold_days = len(np.unique(days[start:])) // folds
    history_days = len(np.unique(days)) - folds * fold_days
    return [split.test for split in walk_forward(days, Schedule(history_days, fold_days))]
