"""What was traded, paid and transferred, and how that adds up to a run's profit."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from service.journal.history import coin_fees
from service.journal.rows import OUTSIDE
from service.reports.record import BookRecord, MarketRecord, RunRecord
from strategies.evaluation.fifo import realised_profits

_DIGITS = 8  # of money: the rest is a float's noise


@dataclass(frozen=True)
class Statement:
    """Frames with `time` in UTC milliseconds. Money is in each market's own currency."""

    trades: pl.DataFrame
    funding: pl.DataFrame
    transfers: pl.DataFrame
    profit_parts: dict[str, float]  # in the books' currency; they add up to the run's profit

    @classmethod
    def of(cls, run: RunRecord) -> Self:
        markets = [(book, market) for book in run.books for market in book.markets]
        trades = [_trades(*each) for each in markets]
        funding = [
            _named(*x, x[1].payments.select("amount", "id", time="time_ms")) for x in markets
        ]
        parts = _profit_parts(run, [market for _, market in markets], trades)
        is_foreign = any(x.terms.currency not in ("", book.terms.currency) for book, x in markets)
        currency = ["currency"] * is_foreign
        traded = _by_time(trades)
        coins = ["fee_in_coins"] * bool(traded["fee_in_coins"].abs().sum())
        return cls(
            traded.select(
                *("time", "book", "market", "contract", "quantity", "price", "fee"),
                *("realised_profit", "reason", "order_id", *currency, *coins),
            ),
            _by_time(funding).select("time", "book", "market", "amount", "id", *currency),
            run.transfers.select(pl.col("time_ms").alias("time"), "book", "kind", "amount", "id"),
            parts,
        )


def _trades(book: BookRecord, market: MarketRecord) -> pl.DataFrame:
    """A market is flat between two contracts, so one queue of open lots serves them all."""
    fills = market.fills.with_columns(fee_in_coins=coin_fees(market.terms))
    net = (fills["quantity"] - fills["fee_in_coins"]).to_numpy()
    realised = realised_profits(net, fills["price"].to_numpy()) * float(market.terms.multiplier)
    contract, reason = pl.col("symbol"), pl.col("reason")
    if fills["symbol"].has_nulls():  # no order of ours names it, so its neighbours have to
        was_held = pl.lit(pl.Series((net.cumsum() - net).round(10) != 0))
        earlier = pl.when(was_held).then(contract.forward_fill())
        contract = pl.coalesce(earlier, contract.backward_fill(), pl.lit(market.terms.name))
        is_adopted = (pl.col("order_id") == OUTSIDE) & (pl.col("fee_currency") == "")
        reason = pl.when(is_adopted).then(pl.lit("adopted")).otherwise(reason.fill_null(OUTSIDE))
    table = fills.select(
        *("quantity", "order_id", "fee_in_coins"),
        time="time_ms",
        contract=contract,
        price=pl.col("price").round_sig_figs(14),
        fee=pl.col("fee_value").round(_DIGITS),
        realised_profit=pl.Series(realised.round(_DIGITS) + 0.0),
        reason=reason,
    )
    return _named(book, market, table)


def _named(book: BookRecord, market: MarketRecord, table: pl.DataFrame) -> pl.DataFrame:
    names = {"book": book.terms.name, "market": market.terms.name}
    names["currency"] = market.terms.currency
    return table.with_columns(**{column: pl.lit(name) for column, name in names.items()})


def _by_time(tables: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(tables).sort("time", maintain_order=True) if tables[1:] else tables[0]


def _profit_parts(
    run: RunRecord, markets: list[MarketRecord], trades: list[pl.DataFrame]
) -> dict[str, float]:
    """Foreign money counts at the rate of its own day, and open positions at the last close."""
    parts = dict.fromkeys(("realised", "open", "fees", "funding"), 0.0)
    for market, table in zip(markets, trades, strict=True):
        net = (table["quantity"] - table["fee_in_coins"]).to_numpy()
        price, realised = table["price"].to_numpy(), table["realised_profit"].to_numpy()
        rates = market.rates_at(table["time"].to_numpy())
        parts["realised"] += realised @ rates
        parts["fees"] -= table["fee"].to_numpy() @ rates
        parts["funding"] += market.funding
        if len(market.close):
            whole = net @ (market.close[-1] - price) * float(market.terms.multiplier)
            is_held = round(net.sum(), _DIGITS) != 0
            parts["open"] += (whole - realised.sum()) * market.fx_rate[-1] * is_held
    parts["unexplained"] = float(run.transfers.filter(kind="unexplained")["amount"].sum())
    rest = run.total.curve.profit - sum(parts.values())
    # Equity takes each day's gain at that day's rate, and is journaled only at a bar's close.
    if any(np.any(market.fx_rate != 1) for market in markets):
        parts["currency_conversion"] = rest
    elif run.facts.get("mode") != "replay":
        parts["after_last_close"] = rest
    return {name: round(float(amount), _DIGITS) + 0.0 for name, amount in parts.items()}
