"""Best bids and offers, from one subscription for each contract."""

import asyncio
from dataclasses import dataclass, field
from decimal import Decimal
from math import isnan, nan

from ib_async import IB, Contract, Ticker

from adapters.errors import VenueError
from adapters.ibkr.gateway import Gateway
from adapters.market import Quote, to_decimal

_FRESH_MS = 2_000
_REAL_TIME = 1


@dataclass
class _Subscription:
    client: IB
    ticker: Ticker
    heard_ms: int
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Quotes:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._subscriptions: dict[str, _Subscription] = {}

    async def quote(self, symbol: str) -> Quote:
        contract = await self._gateway.contract(symbol)
        what = f"the price of {symbol} (does the login have live data for it?)"
        async with self._gateway.request(what) as client:
            subscription = self._subscription(client, symbol, contract)
            while not _is_complete(subscription.ticker):
                subscription.changed.clear()
                await subscription.changed.wait()
        return _read(symbol, subscription.ticker)

    def _subscription(self, client: IB, symbol: str, contract: Contract) -> _Subscription:
        """Renew a silent subscription, which tells a quiet market from a dead stream."""
        clock_ms, old = self._gateway.clock_ms, self._subscriptions.get(symbol)
        if old is not None and old.client is client:
            if clock_ms() - old.heard_ms < _FRESH_MS:
                return old
            client.cancelMktData(contract)
            old.ticker.bid = old.ticker.ask = old.ticker.last = nan
            client.reqMktData(contract)
            old.heard_ms = clock_ms()
            return old
        new = _Subscription(client, client.reqMktData(contract), clock_ms())

        def on_update(_: Ticker) -> None:
            new.heard_ms = clock_ms()
            new.changed.set()

        new.ticker.updateEvent.connect(on_update, keep_ref=True)
        self._subscriptions[symbol] = new
        return new


def _is_complete(ticker: Ticker) -> bool:
    """An empty side comes as -1; one that has not come yet is NaN."""
    sides = ticker.bid, ticker.ask
    return not any(map(isnan, sides)) and (max(sides) > 0 or ticker.last > 0)


def _read(symbol: str, ticker: Ticker) -> Quote:
    if ticker.marketDataType != _REAL_TIME:
        raise VenueError(f"IB's prices for {symbol} are delayed or frozen. Subscribe to live data.")
    bid, ask = _price(ticker.bid), _price(ticker.ask)
    if bid is None or ask is None:
        return Quote(bid or ask or to_decimal(ticker.last), bid, ask)
    if bid > ask:
        raise VenueError(f"IB's bid for {symbol}, {bid}, is above its offer, {ask}.")
    return Quote((bid + ask) / 2, bid, ask)


def _price(number: float) -> Decimal | None:
    return to_decimal(number) if number > 0 else None
