"""One account's state, read with as few requests as its books allow."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

from adapters.crypto.client import Client
from adapters.crypto.dialects.public import Market
from adapters.crypto.dialects.trading import Balance, TradingDialect
from adapters.crypto.limiter import Priority
from adapters.crypto.quotes import FEW_MARKETS, REUSE_S
from adapters.crypto.sharing import SharedRequest
from adapters.market import ZERO, Order, Payment
from adapters.times.hours import DAY_MS, HOUR_MS, MINUTE_MS

_NO_BALANCE = Balance(ZERO, ZERO)
_POSITION_SPACING_S = 0.25
_FUNDING_REUSE_S = 20
_FUNDING_KEPT_MS = 89 * DAY_MS  # no exchange serves it for longer
_FUNDING_SHOWN_WITHIN_MS = HOUR_MS


class SharedAccount:
    def __init__(self, client: Client, dialect: TradingDialect) -> None:
        self._client, self._dialect = client, dialect
        self._markets: dict[str, Market] = {}
        self._balances = SharedRequest(client.tasks, self._fetch_balances)
        self._positions = SharedRequest(client.tasks, self._fetch_positions)
        self._orders = {kind: SharedRequest(client.tasks, self._fetch_orders) for kind in (0, 1)}
        self._funding = SharedRequest(client.tasks, self._fetch_funding)
        self._last_balances: dict[str, Balance] = {}
        self._payments = defaultdict[str, dict[str, Payment]](dict)
        self._wanted_from_ms = self._known_from_ms = self._known_until_ms = 2**63

    def add(self, market: Market) -> None:
        self._markets[market["symbol"]] = market

    async def position(self, market: Market) -> Decimal:
        """Never from a request that began before this call: it could miss our own last fill."""
        symbol, spacing_s = market["symbol"], _POSITION_SPACING_S * self._is_crowded
        if market["spot"]:
            balances = await self._balances.fresh(symbol, spacing_s)
            return balances.get(market["baseId"], _NO_BALANCE).total
        return (await self._positions.fresh(symbol, spacing_s)).get(market["id"], ZERO)

    async def balances(self, *currency_ids: str) -> list[Balance]:
        found = await self._balances.recent("", REUSE_S * self._is_crowded)
        return [found.get(name, _NO_BALANCE) for name in currency_ids]

    def last_balance(self, currency_id: str) -> Balance:
        """Return what the latest reading showed, which costs no request."""
        return self._last_balances.get(currency_id, _NO_BALANCE)

    async def open_orders(self, market: Market) -> Sequence[Order]:
        found = await self._orders[market["spot"]].fresh(market["symbol"])
        ours = (order for order in found if order.symbol == market["id"] and order.id)
        return [order._replace(symbol=market["symbol"]) for order in ours]

    async def lists_as_resting(self, market: Market, stop: Order) -> bool:
        """Spare many books a look-up each, where the exchange would take seconds over them."""
        if not (self._is_crowded and self._dialect.limits_lookups_by_second):
            return False
        return any(x.id == stop.id and x.stop_price for x in await self.open_orders(market))

    async def payments(self, market: Market, since_ms: int) -> Sequence[Payment]:
        since_ms = max(since_ms, self._client.clock.now_ms() - _FUNDING_KEPT_MS)
        self._wanted_from_ms = min(self._wanted_from_ms, since_ms)
        await self._funding.recent("", _FUNDING_REUSE_S * self._is_crowded)
        if since_ms < self._known_from_ms:
            await self._funding.fresh("")
        found = (x for x in self._payments[market["id"]].values() if x.time_ms >= since_ms)
        return sorted(found, key=lambda payment: payment.time_ms)

    @property
    def _is_crowded(self) -> bool:
        return len(self._markets) > FEW_MARKETS

    async def _fetch_balances(self, _: set[str]) -> dict[str, Balance]:
        read = self._dialect.balances
        self._last_balances = await self._client.call("send balances", read, Priority.URGENT)
        return self._last_balances

    async def _fetch_positions(self, _: set[str]) -> dict[str, Decimal]:
        markets = [market for market in self._markets.values() if market["swap"]]
        positions = self._dialect.positions
        return await self._client.call(
            "send positions", lambda: positions(markets), Priority.URGENT
        )

    async def _fetch_orders(self, symbols: set[str]) -> list[Order]:
        markets = [self._markets[symbol] for symbol in symbols]
        return await self._client.call("list orders", lambda: self._dialect.open_orders(markets))

    async def _fetch_funding(self, _: set[str]) -> None:
        """Read only what is new, unless a book wants to go further back than we have been."""
        now_ms = self._client.clock.now_ms()
        wanted_ms, oldest_ms = self._wanted_from_ms, now_ms - _FUNDING_KEPT_MS
        since_ms = min(wanted_ms, now_ms - _FUNDING_SHOWN_WITHIN_MS)
        if wanted_ms >= self._known_from_ms:
            since_ms = self._known_until_ms - _FUNDING_SHOWN_WITHIN_MS
        span = max(since_ms, oldest_ms), now_ms + MINUTE_MS
        found = await self._client.call("list funding", lambda: self._dialect.payments(*span))
        for market_id, payment in found:
            self._payments[market_id][payment.id] = payment
        for market_id, payments in self._payments.items():
            self._payments[market_id] = {
                k: x for k, x in payments.items() if x.time_ms >= oldest_ms
            }
        self._known_from_ms, self._known_until_ms = min(self._known_from_ms, since_ms), now_ms
