"""A book's money as the venue would reckon it, from the engine's trades alone."""

from decimal import Decimal

from adapters.market import ZERO
from tests.faults.world import CAPITAL, CASH

_LEAST_SHARE = Decimal("0.01")


class TrueAccount:
    def __init__(self, world, listings):
        self._world, self._engine = world, world.engine
        self._symbols = [symbol for listing in listings for symbol in listing.symbols]
        self._spot = all(listing.kind == "spot" for listing in listings)
        self.capital = self.peak = self.trough = self._cash = CAPITAL * len(listings)
        self.worst_loss = ZERO  # from the peak, as a fraction of it
        self.least_share = Decimal(1)
        self._engine.on_trade.append(self._book)

    def trades(self):
        return [trade for trade in self._engine.trades if trade.symbol in self._symbols]

    def funding(self):
        return sum((f.amount for f in self._engine.fundings if f.symbol in self._symbols), ZERO)

    def value(self):
        return sum(map(self._engine.ledger.value, self._symbols), ZERO)

    def equity(self):
        return self._cash + self.funding() + self.value()

    def backed_share(self, all_books_equity):
        """Return how much of the equity is still in the account, after withdrawals."""
        if self._spot:
            backing, equity = self._engine.ledger.balances[CASH] + self.value(), self.equity()
        else:
            backing, equity = self._engine.ledger.equity(CASH), all_books_equity
        return max(_LEAST_SHARE, min(1, backing / equity)) if equity > 0 else _LEAST_SHARE

    def follow(self, all_books_equity):
        equity = self.equity()
        self.peak, self.trough = max(self.peak, equity), min(self.trough, equity)
        self.worst_loss = max(self.worst_loss, 1 - equity / self.peak)
        self.least_share = min(self.least_share, self.backed_share(all_books_equity))

    def _book(self, _order, trade):
        if trade.symbol in self._symbols:
            market = self._engine.markets[trade.symbol]
            self._cash -= trade.quantity * market.multiplier * trade.price
            if trade.fee_currency != market.base:  # else the coins that are held show it
                self._cash -= trade.fee_value
