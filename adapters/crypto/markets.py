"""The exchange's list of markets, which changes while we trade and may arrive damaged."""

import difflib
from typing import NamedTuple

from adapters.crypto.client import MALFORMED, Client
from adapters.crypto.dialects.public import Market
from adapters.crypto.sharing import SharedRequest
from adapters.errors import InputError, VenueError

_REUSE_S = 2
_CHANGING = ("active", "contractSize", "precision", "limits", "info")


class _Listing(NamedTuple):
    readable: dict[str, Market]
    unreadable: list[Market]


class Markets:
    """Each market is one dictionary, updated in place, so that all who hold it see a change."""

    def __init__(self, client: Client) -> None:
        self._client, self._exchange = client, client.exchange
        self._in_use: dict[str, Market] = {}
        self._listing = _Listing({}, [])
        self._reloads = SharedRequest(client.tasks, lambda _: self._read())

    async def load(self) -> None:
        self._listing = await self._read()
        self._exchange.set_markets(list(self._listing.readable.values()))

    def get(self, name: str) -> Market:
        """Return the market as it was last read."""
        if name not in self._in_use:
            if name not in self._exchange.markets:
                raise InputError(f"{self._exchange.id} lists no {name!r}. {self._hint(name)}")
            self._in_use[name] = _tradable(self._exchange.markets[name])
        return self._in_use[name]

    async def current(self, name: str) -> Market:
        """Return the market as it is now. One that was in use and is delisted is inactive."""
        if name in self._in_use:
            try:
                self._listing = await self._reloads.recent("", _REUSE_S)
            except VenueError:  # perhaps an earlier request's, and an exit may be waiting
                self._listing = await self._reloads.fresh("", _REUSE_S)
        row = self._listing.readable.get(name)
        if row is None and self._in_use.get(name, {}).get("active") is not False:
            row = await self._look_again(name)
        if row is not None:
            if name not in self._exchange.markets:
                self._exchange.set_markets([*self._exchange.markets.values(), row])
            for market in (self.get(name), self._exchange.markets[name]):
                market.update({key: row.get(key) for key in _CHANGING})
        else:
            self.get(name)["active"] = False
        return self.get(name)

    async def _look_again(self, name: str) -> Market | None:
        """Believe that a market is not listed only when two sound lists agree."""
        earlier = self._listing
        listing = self._listing = await self._reloads.fresh("", _REUSE_S)
        if name in listing.readable:
            return listing.readable[name]
        kind = "swap" if ":" in name else "spot"
        is_offered = "/" in name and kind in self._client.dialect.market_kinds
        if (
            earlier.readable.keys() != listing.readable.keys()
            or (is_offered and not any(market[kind] for market in listing.readable.values()))
            or any(_may_be(market, name) for market in listing.unreadable)
        ):
            raise VenueError(f"{self._exchange.id} sent an incomplete list, without {name}")
        return None

    async def _read(self) -> _Listing:
        return await self._client.call("list its markets", self._fetch)

    async def _fetch(self) -> _Listing:
        listing = _Listing({}, [])
        for market in filter(None, await self._exchange.fetch_markets()):
            try:
                self._client.dialect.check_specification(market)
                listing.readable[market["symbol"]] = market
            except MALFORMED:
                listing.unreadable.append(market)
        if not listing.readable:
            raise VenueError("the list holds no market that can be read")
        return listing

    def _hint(self, name: str) -> str:
        if self._exchange.id == "binance" and ":" in name:
            return 'Binance keeps perpetuals in their own account: set exchange = "binanceusdm".'
        if name.partition(":")[2].startswith(name.partition("/")[0] or "/"):
            return "It names an inverse contract. Choose a linear one, such as BTC/USDT:USDT."
        if close := difflib.get_close_matches(name.upper(), self._exchange.markets, 2):
            return f"Did you mean {' or '.join(close)}?"
        return "Write spot like BTC/USDT and a perpetual like BTC/USDT:USDT."


def _may_be(damaged: Market, name: str) -> bool:
    pair = name.partition(":")[0]
    market_id = (damaged.get("id") or "").removesuffix("-SWAP").replace("-", "")
    return (
        market_id == pair.replace("/", "")
        or pair == f"{damaged.get('base')}/{damaged.get('quote')}"
    )


def _tradable(market: Market) -> Market:
    name = market["symbol"]
    if not market["spot"] and not (market["linear"] and market["settle"] == market["quote"]):
        raise InputError(
            f"{name} is not settled in its quote currency, so its profit is not linear in its "
            "price. Choose a linear perpetual, such as BTC/USDT:USDT."
        )
    if not (market["spot"] or market["swap"]):
        raise InputError(f"{name} expires. Choose a spot market or a linear perpetual.")
    return market
