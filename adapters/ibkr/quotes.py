"""Best bids and offers, from one subscription for each contract."""

from dataclasses import dataclass
from decimal import Decimal
from math import isnan, nan

from ib_async import IB, Contract, Ticker

from adapters.errors import VenueError
from adapters.ibkr.gateway import Gateway, Moment
from adapters.market import Quote, to_decimal

_FRESH_MS = 2_000
_REAL_TIME = 1


@dataclass
class _Subscription:
    client: IB
    ticker: Ticker
    heard: Moment
    book: tuple[float, ...] = ()
    changed_ms: int = 0  # by the gateway's clock


class Quotes:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._subscriptions: dict[str, _Subscription] = {}

    async def quote(self, symbol: str) -> Quote:
        """A quote dates from the last trade or the last change in the book, whichever is later."""
        contract = await self._gateway.contract(symbol)
        what = f"the price of {symbol} (does the login have live data for it?)"
        async with self._gateway.request(what) as client:
            subscription = self._subscription(client, symbol, contract)
            ticker = subscription.ticker
            await self._gateway.until(client, lambda: _is_complete(ticker))
        traded_ms = int(ticker.lastTimestamp.timestamp()) * 1000 if ticker.lastTimestamp else 0
        return _read(symbol, ticker)._replace(time_ms=max(traded_ms, subscription.changed_ms))

    def _subscription(self, client: IB, symbol: str, contract: Contract) -> _Subscription:
        """Renew a silent subscription, which tells a quiet market from a dead stream."""
        gateway, old = self._gateway, self._subscriptions.get(symbol)
        if old is not None and old.client is client:
            if gateway.age_ms(old.heard) < _FRESH_MS:
                return old
            client.cancelMktData(contract)
            old.ticker.bid = old.ticker.ask = old.ticker.last = nan
            client.reqMktData(contract)
            old.heard = gateway.moment()
            return old
        new = _Subscription(client, client.reqMktData(contract), gateway.moment())
        if old is not None:  # a new connection does not make old prices new
            new.book, new.changed_ms = old.book, old.changed_ms

        def on_update(ticker: Ticker) -> None:
            new.heard = gateway.moment()
            book = ticker.bid, ticker.ask, ticker.bidSize, ticker.askSize
            if _is_complete(ticker) and book != new.book:
                new.book, new.changed_ms = book, gateway.now_ms()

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
