"""Recomputes every journaled decision from the journaled bars and models."""

import math
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from adapters.bars import Bars
from service.journal.reading import read_bars, read_terms
from service.journal.terms import BookTerms
from service.models.store import ModelStore
from service.models.windows import adjusted_prices
from strategies.catalog import load_strategy
from strategies.policy import Policy, Progress

TOLERANCE = 1e-4  # a network gives a batch and a single window slightly different last digits
_BATCH_DECISIONS = 8192


@dataclass(frozen=True)
class Difference:
    book: str
    time_ms: int
    model: str
    journaled: float | None
    recomputed: float | None


@dataclass
class Audit:
    decisions: int = 0
    differences: list[Difference] = field(default_factory=list)


def audit(connection: sqlite3.Connection, folder: Path, progress: Progress) -> Audit:
    result = Audit()
    connection.execute("BEGIN")  # one snapshot, while a daemon may be writing
    (total,) = connection.execute("SELECT count(*) FROM decisions").fetchone()
    for book_id, terms in read_terms(connection).items():
        for time_ms, model, journaled, target in _recompute(connection, book_id, terms, folder):
            if result.decisions % _BATCH_DECISIONS == 0:
                progress(result.decisions, total)
            result.decisions += 1
            if not _agree(journaled, target):
                result.differences.append(Difference(terms.name, time_ms, model, journaled, target))
    return result


def _agree(journaled: float | None, recomputed: float | None) -> bool:
    if journaled is None or recomputed is None:
        return journaled is recomputed
    return abs(journaled - recomputed) <= TOLERANCE


def _recompute(
    connection: sqlite3.Connection, book_id: int, terms: BookTerms, folder: Path
) -> Iterator[tuple[int, str, float | None, float | None]]:
    """Each decision starts from the journaled one before it, so that one fault shows once."""
    strategy = load_strategy(terms.strategy, terms.preset, terms.options)
    store, previous = ModelStore(folder), 0.0
    cursor = connection.execute(
        "SELECT time_ms, model, target FROM decisions WHERE book = ? ORDER BY time_ms", (book_id,)
    )
    while batch := cursor.fetchmany(_BATCH_DECISIONS):
        for model, group in groupby(batch, key=lambda row: row[1]):
            rows = list(group)
            policy = strategy.policy(store.load(model) if strategy.learns else None)
            signals = _signals(connection, book_id, terms, policy, rows[0][0], rows[-1][0])
            for time_ms, _, journaled in rows:
                signal = signals.get(time_ms)
                target = math.nan if signal is None else policy.target(signal, previous)
                yield time_ms, model, journaled, target if -1 <= target <= 1 else None
                previous = previous if journaled is None else journaled


def _signals(
    connection: sqlite3.Connection,
    book_id: int,
    terms: BookTerms,
    policy: Policy,
    first_ms: int,
    last_ms: int,
) -> dict[int, list[float]]:
    earlier = "AND time_ms < ? ORDER BY time_ms DESC LIMIT ?"
    before = read_bars(connection, book_id, earlier, first_ms, policy.lookback_bars - 1)
    between = "AND time_ms BETWEEN ? AND ? ORDER BY time_ms"
    own = read_bars(connection, book_id, between, first_ms, last_ms)
    bars = Bars.from_rows(terms.interval_ms, before[::-1] + own)
    if len(bars) < policy.lookback_bars:
        return {}
    signals = policy.signals(adjusted_prices(bars)).tolist()
    return dict(zip(bars.time_ms[-len(signals) :].tolist(), signals, strict=True))
