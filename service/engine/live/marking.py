"""Marking a book between bars, so that a crash is noticed and one bad tick is not believed."""

import asyncio
from decimal import Decimal

from adapters.errors import VenueError
from adapters.market import Quote
from adapters.ports import BarFeed
from service.engine.live.containment import Containment
from service.status import Switch
from service.trading.portfolio import Portfolio
from service.trading.trader import Trader

_SUSPICIOUS_MOVE = Decimal("0.02")  # between two readings
_FAILURES_BEFORE_ALARM = 3


class Marker:
    def __init__(
        self, trader: Trader, feed: BarFeed, portfolio: Portfolio, contained: Containment
    ) -> None:
        self._trader = trader
        self._feed = feed
        self._portfolio = portfolio
        self._contained = contained
        self._reading: tuple[str, Decimal] | None = None  # the last symbol and mark
        self._failures = 0
        self.trusted = False  # the latest reading came, and the one before bears it out

    @property
    def alarmed(self) -> bool:
        return self._failures >= _FAILURES_BEFORE_ALARM

    async def mark(self) -> Quote | None:
        """Mark the book, and return a quote to trade at."""
        trader, symbol = self._trader, self._trader.ledger.symbol
        before = self._reading[1] if self._reading and self._reading[0] == symbol else None
        self.trusted = False
        try:
            quote = await self._feed.quote(symbol)
            if before is None or self._needs_confirming(quote.mark, before):
                before = quote.mark
                await asyncio.sleep(self._portfolio.execution.confirm_delay_s)
                quote = await self._feed.quote(symbol)
        except VenueError as error:
            return self._without_price(error)
        self._failures, self._reading = 0, (symbol, quote.mark)
        self.trusted = not _is_jump(quote.mark, before)
        prices = [quote.mark, before]
        if not self.trusted and (last := trader.state.price):
            prices.sort(key=lambda price: abs(price - last))  # equity follows the likelier one
        trader.mark(*prices)
        return quote

    def _needs_confirming(self, mark: Decimal, before: Decimal) -> bool:
        trader = self._trader
        if trader.switches.flattening:
            return False
        return trader.ledger.equity(mark) <= trader.losses.floor or _is_jump(mark, before)

    def _without_price(self, error: VenueError) -> Quote | None:
        """A real order can still flatten from the last price, since its collar bounds the fill."""
        trader, price = self._trader, self._trader.state.price
        self._contained.note("reading the price", error)
        self._failures += 1
        if self.alarmed:
            trader.switches.latch(Switch.UNVALUED, f"There is no price: {error}")
        return Quote(price, price, price) if price and self._portfolio.collar else None


def _is_jump(price: Decimal, before: Decimal) -> bool:
    return abs(price - before) > _SUSPICIOUS_MOVE * before
