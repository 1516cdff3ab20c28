"""Journaling what the loop did over one run of bars, a column at a time."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adapters.bars import Bar
from service.engine.account import Account
from service.engine.backtest.compiling import Records
from service.engine.backtest.source import Source
from service.engine.book import DRIFT_BARS
from service.events import EventKind
from service.execution.holding import rounded_decimal
from service.execution.orders import IDS_PER_SECOND, id_prefix
from service.execution.planning import REASONS, limit_names
from service.journal.rows import Decision
from service.journal.tables import write_table

_JOURNALED_HISTORY_BARS = 10_000
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)

Announcement = tuple[int, Callable[[], None]]  # when, and what to tell the listeners


class RunRecords:
    def __init__(self, account: Account, *, as_rows: bool) -> None:
        self._account = account
        self._as_rows = as_rows
        self._tables = defaultdict[str, list[dict[str, Any]]](list)
        self.announcements: list[Announcement] = []

    def add_history(self, source: Source) -> None:
        """The audit needs the bars that the first decisions read."""
        self._add_bars(source, slice(max(0, source.index - _JOURNALED_HISTORY_BARS), source.index))

    def add(self, source: Source, closed: Records, fills: Records, symbols: list[str]) -> None:
        """Take a market's bars that have closed and its fills. `symbols` are its contracts."""
        self._add_bars(source, slice(source.index, source.index + len(closed)))
        if len(fills):
            self._add_trades(source, fills, symbols)
        first_decided = int(closed["is_decided"].searchsorted(True))
        if first_decided < len(closed):
            self._add_decisions(source, closed[first_decided:])
        holding, paid = source.market.holding, np.flatnonzero(closed["funding"])
        if len(paid):
            settled_ms = closed["time_ms"][paid] + source.tape.bars.interval_ms
            payments = {"time_ms": settled_ms, "amount": closed["funding"][paid]}
            self._add(source, "payments", payments | {"id": pl.Series(settled_ms).cast(pl.String)})
        lots, lot_size = fills["lots"], holding.rules.lot_size
        holding.add_totals(
            len(fills),
            lots=float(np.abs(lots).sum()),
            value=float(np.abs(lots * fills["price"]).sum() * lot_size),
            fees=float(fills["fee"].sum()),
            slippage=float((lots * (fills["price"] - fills["touch"])).sum() * lot_size),
            funding=float(closed["funding"][paid].sum()),
        )

    def write(self) -> None:
        """Add all that has gathered to the journal's next commit."""
        for table, parts in self._tables.items():
            write_table(self._account.journal.account, table, parts, as_rows=self._as_rows)
        self._tables.clear()

    def _add(self, source: Source, table: str, columns: dict[str, Any]) -> None:
        self._tables[table].append({"market": source.market.recorder.market_id} | columns)

    def _add_bars(self, source: Source, span: slice) -> None:
        if span.stop > span.start:
            bars = source.tape.bars
            self._add(source, "bars", {name: getattr(bars, name)[span] for name in Bar._fields})

    def _add_decisions(self, source: Source, rows: Records) -> None:
        market, model = source.market, source.book.models.label
        if not market.decisions.count and source.is_earliest:
            first = int(source.tape.bars.time_ms.searchsorted(rows["time_ms"][0]))
            self._account.journal.remember("warm_up_bars", first - source.start)
        if not market.decisions.count:
            source.book.give_first_notices(market, int(rows["time_ms"][0]), float(rows["close"][0]))
        limits = pl.Series(rows["limits"])
        names = {bits: limit_names(bits) for bits in limits.unique()}
        columns: dict[str, Any] = {
            name: rows[name] for name in ("time_ms", "trading_day", "equity", "fx_rate")
        }
        columns |= {"model": model, "target": pl.Series(rows["target"], nan_to_null=True)}
        columns |= {"position": market.holding.quantities_of(rows["lots"])}
        self._add(source, "decisions", columns | {"limits": limits.replace_strict(names)})
        market.decisions.count += len(rows)
        market.decisions.latest = self._decision(source, rows[-1])
        recent = rows["target"][-DRIFT_BARS:]
        market.recent_targets.extend(recent[~np.isnan(recent)].tolist())
        if self._account.journal.listeners:
            for row in rows:
                tell = partial(market.announce, self._decision(source, row), float(row["close"]))
                self.announcements.append((int(row["time_ms"]), tell))

    def _decision(self, source: Source, row: np.void) -> Decision:
        return Decision(
            int(row["time_ms"]),
            int(row["trading_day"]),
            source.book.models.label,
            None if np.isnan(row["target"]) else float(row["target"]),
            source.market.holding.quantity_of(row["lots"]),
            float(row["equity"]),
            limit_names(int(row["limits"])),
            float(row["fx_rate"]),
        )

    def _add_trades(self, source: Source, fills: Records, symbols: list[str]) -> None:
        holding, ids = source.market.holding, self._order_ids(source, fills["decision_ms"])
        both = {"time_ms": fills["time_ms"], "quantity": holding.quantities_of(fills["lots"])}
        order = {
            "id": ids,
            "symbol": pl.Series(symbols).gather(fills["rolls"]),
            "reference_price": fills["touch"],
            "reduce_only": (fills["lots"] * fills["lots_after"] <= 0).astype(np.int64),
            "decision_ms": fills["decision_ms"],
            "reason": pl.Series(REASONS).gather(fills["reason"]),
        }
        self._add(source, "orders", both | order | {"status": "filled"})
        slippage = fills["lots"] * holding.rules.lot_size * (fills["price"] - fills["touch"])
        fill = {"order_id": ids, "id": "1", "price": fills["price"], "slippage": slippage.round(10)}
        fee = {"fee": fills["fee"], "fee_value": fills["fee"]}
        self._add(
            source, "fills", both | fill | fee | {"fee_currency": holding.instrument.currency}
        )
        source.market.orders.outcomes["filled"] += len(fills)
        if self._account.journal.listeners:
            for order_id, row in zip(ids, fills, strict=True):
                tell = partial(
                    source.market.recorder.announce,
                    EventKind.FILL,
                    order_id=order_id,
                    market=holding.instrument.name,
                    symbol=symbols[row["rolls"]],
                    quantity=holding.quantity_of(row["lots"]),
                    price=rounded_decimal(row["price"]),
                    fee_value=rounded_decimal(row["fee"]),
                    position=holding.quantity_of(row["lots_after"]),
                )
                self.announcements.append((int(row["time_ms"]), tell))

    def _order_ids(self, source: Source, decision_ms: NDArray[np.int64]) -> pl.Series:
        """Give the ids that the order manager would, all at once."""
        state, steps = source.market.orders, np.arange(len(decision_ms))
        least = np.maximum(decision_ms // 1000 * IDS_PER_SECOND - steps, state.last_number + 1)
        numbers = np.maximum.accumulate(least) + steps
        state.last_number = int(numbers[-1])
        digits = _HEX_DIGITS[(numbers[:, None] >> np.arange(40, -1, -4)) & 15]
        prefix = id_prefix(self._account.journal_tag, source.market.recorder.market_id)
        return prefix + pl.Series(digits.view("S11").ravel()).cast(pl.String)
