"""Recomputes every journaled decision from the journaled bars and models."""

import math
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from adapters.bars import Bar, Bars
from service.journal.reading import read_changes, read_markets, read_terms
from service.journal.rows import BookTerms, FormerStrategy
from service.journal.tables import read_table
from service.models.store import ModelStore
from service.models.windows import adjusted_prices
from strategies.catalog import load_strategy
from strategies.policy import Floats, Integers, Policy, Progress
from strategies.signals import TARGET_TOLERANCE, checked_signals, require_causal, targets

_BATCH_DECISIONS = 8192
_SAMPLES = 8  # of each batch, recomputed from their own windows alone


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
    connection.execute("BEGIN")  # one snapshot, while a daemon may be writing
    books, markets = read_terms(connection), read_markets(connection)
    changes = read_changes(connection)
    decisions = read_table(connection, "decisions", ("market", "time_ms", "model", "target"))
    bars = read_table(connection, "bars")
    connection.execute("END")
    result = Audit()
    for market_id, book_id, market in markets:
        terms, own = books[book_id], pl.col("market") == market_id
        alone = sum(each.book == book_id for each in markets) == 1
        name = terms.name if alone else f"{terms.name} {market.name}"
        columns = bars.filter(own).select(Bar._fields)
        history = Bars(terms.interval_ms, *(column.to_numpy() for column in columns))
        spans = _by_strategy(decisions.filter(own), market_id, changes[book_id].strategies, terms)
        for batch, recomputed in (x for span in spans for x in _recompute(*span, history, folder)):
            progress(result.decisions, decisions.height)
            result.decisions += batch.height
            for row in np.flatnonzero(~_agree(batch["target"].to_numpy(), recomputed)).tolist():
                _, time_ms, model, journaled, _ = batch.row(row)
                target = None if math.isnan(recomputed[row]) else float(recomputed[row])
                result.differences.append(Difference(name, time_ms, model, journaled, target))
    return result


def _agree(journaled: Floats, recomputed: Floats) -> "np.ndarray[tuple[int], np.dtype[np.bool_]]":
    return np.isclose(journaled, recomputed, rtol=0, atol=TARGET_TOLERANCE, equal_nan=True)


def _by_strategy(
    decisions: pl.DataFrame, market_id: int, former: list[FormerStrategy], terms: BookTerms
) -> Iterator[tuple[FormerStrategy | BookTerms, pl.DataFrame]]:
    # Each decision starts from the journaled one before it, so that one fault shows once.
    rest = decisions.with_columns(previous=pl.col("target").forward_fill().shift().fill_null(0.0))
    for each in former:
        count = rest["time_ms"].search_sorted(each.decided_ms.get(market_id, 0), side="right")
        if count:
            yield each, rest[:count]
        rest = rest[count:]
    yield terms, rest


def _recompute(
    terms: FormerStrategy | BookTerms, decisions: pl.DataFrame, bars: Bars, folder: Path
) -> Iterator[tuple[pl.DataFrame, Floats]]:
    """Yield batches of decisions that one model made, each with the targets that it gives now."""
    strategy, store = load_strategy(terms.strategy, terms.preset, terms.options), ModelStore(folder)
    previous = decisions["previous"].to_numpy()
    start = 0
    for count, model in decisions["model"].rle().struct.unnest().iter_rows():
        if strategy.learns and model == strategy.name:  # it had yet to train its first model
            yield decisions[start : start + count], np.full(count, np.nan)
            start += count
            continue
        policy = strategy.policy(store.load(model) if strategy.learns else None)
        for first in range(start, start + count, _BATCH_DECISIONS):
            batch = decisions[first : min(first + _BATCH_DECISIONS, start + count)]
            signals, known = _signals(policy, bars, batch["time_ms"].to_numpy())
            before, journaled = previous[first:][known], batch["target"].to_numpy()[known]
            recomputed = np.full(batch.height, np.nan)
            if len(known):
                run = targets(policy, signals, float(before[0]))
                if not _agree(journaled, run).all():
                    run = np.concatenate(
                        list(map(targets, [policy] * len(run), signals[:, None], before))
                    )
                recomputed[known] = run
            yield batch, recomputed
        start += count


def _signals(policy: Policy, bars: Bars, time_ms: Integers) -> tuple[Floats, Integers]:
    """Return the signals of those times that have a bar and a full window, and which they are."""
    rows, lead = bars.time_ms.searchsorted(time_ms), policy.lookback_bars - 1
    known = np.flatnonzero(np.isin(time_ms, bars.time_ms[rows[0] : rows[-1] + 1]) & (rows >= lead))
    if not len(known):
        return np.empty((0, 1)), known
    window = bars[rows[known[0]] - lead : rows[known[-1]] + 1]
    prices = adjusted_prices(window)
    signals = checked_signals(policy, prices)
    require_causal(policy, prices, signals, _SAMPLES, window.time_ms)
    return signals[rows[known] - rows[known[0]]], known
