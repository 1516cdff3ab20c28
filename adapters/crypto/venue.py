"""One connection to a ccxt exchange, shared by every book."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress

import ccxt

from adapters.crypto.account import SharedAccount
from adapters.crypto.broker import CcxtBroker
from adapters.crypto.client import Answer, Client
from adapters.crypto.config import CcxtConfig
from adapters.crypto.dialects.binance_futures import BinanceFutures
from adapters.crypto.dialects.binance_spot import BinanceSpot
from adapters.crypto.dialects.bybit import Bybit
from adapters.crypto.dialects.okx import Okx
from adapters.crypto.dialects.public import Market, PublicDialect
from adapters.crypto.dialects.trading import TradingDialect
from adapters.crypto.feed import CcxtFeed
from adapters.crypto.instruments import describe
from adapters.crypto.markets import Markets
from adapters.crypto.quotes import Quotes
from adapters.crypto.sockets import Sockets
from adapters.crypto.transport import ReplyError
from adapters.errors import InputError, VenueError
from adapters.market import Instrument, Quote

DIALECTS: dict[str, type[TradingDialect]] = {
    "binance": BinanceSpot,
    "binanceusdm": BinanceFutures,
    "bybit": Bybit,
    "okx": Okx,
    "myokx": Okx,  # accounts opened in the European Economic Area
    "okxus": Okx,
}
_CLOCK_REFRESH_S = 60


class CcxtVenue:
    def __init__(self, config: CcxtConfig) -> None:
        self._config = config
        self._client = Client(config, DIALECTS.get(config.exchange, PublicDialect))
        self._markets = Markets(self._client)
        self._sockets = Sockets(self._client)
        self._quotes = {kind: Quotes(self._client) for kind in ("spot", "swap")}
        self._login: tuple[TradingDialect, SharedAccount, str] | None = None
        self._logging_in = asyncio.Lock()

    @property
    def clock_skew_ms(self) -> int:
        return self._client.clock.skew_ms

    @property
    def reconnects(self) -> int:
        return self._client.reconnects + self._sockets.reconnects

    async def connect(self) -> None:
        self._client.open()
        await self._markets.load()
        await self._client.set_clock()
        self._client.tasks.start(self._keep_time())

    async def instrument(self, name: str) -> Instrument:
        market = await self._markets.current(name)
        price = self._quotes[market["type"]].last_mark(market)
        return describe(self._client.dialect, market, price)

    def feed(self, instrument: Instrument, interval_ms: int) -> CcxtFeed:
        market = self._markets.get(instrument.name)
        self._quotes[market["type"]].add(market)
        return CcxtFeed(self._client, self._sockets, market, interval_ms, self._quote)

    async def broker(self, instrument: Instrument) -> CcxtBroker:
        dialect, account, _ = await self._log_in()
        market = self._markets.get(instrument.name)
        leverage, check = None, dialect.check_market
        try:
            leverage = await self._check("describe the market", lambda: check(market))
        except VenueError:
            if market["active"]:  # an exchange need not describe one that it has closed
                raise
        account.add(market)
        return CcxtBroker(self._client, dialect, account, market, self._quotes, leverage)

    async def account_id(self) -> str:
        return (await self._log_in())[2]

    async def close(self) -> None:
        await self._client.close()

    async def _quote(self, market: Market) -> Quote:
        return await self._quotes[market["type"]].get(market)

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(_CLOCK_REFRESH_S)
            with suppress(VenueError):
                await self._client.set_clock()

    async def _log_in(self) -> tuple[TradingDialect, SharedAccount, str]:
        async with self._logging_in:
            if self._login is None:
                dialect, config = self._trading_dialect(), self._config
                uid = await self._check("describe the account", dialect.check_account)
                uid = uid or "key-" + hashlib.sha256(str(config.api_key).encode()).hexdigest()[:12]
                name = f"{config.exchange}{'-demo' * config.demo}:{uid}"
                self._login = dialect, SharedAccount(self._client, dialect), name
            return self._login

    def _trading_dialect(self) -> TradingDialect:
        dialect, config = self._client.dialect, self._config
        if not isinstance(dialect, TradingDialect):
            raise InputError(
                f"On {config.exchange}, tillerd cannot be sure of finding an order by its own id "
                "after a timeout, so it could send one twice. Trade it on paper, or go live on "
                f"{', '.join(DIALECTS)}."
            )
        needed = {"API key": config.api_key, "secret": config.secret}
        if self._client.exchange.requiredCredentials["password"]:
            needed["password (the key's passphrase)"] = config.password
        if missing := [name for name, value in needed.items() if not value]:
            raise InputError(
                f"Live trading on {config.exchange} needs its {' and '.join(missing)}. Give "
                "secrets through the environment or the secrets directory."
            )
        return dialect

    async def _check(self, purpose: str, work: Callable[[], Awaitable[Answer]]) -> Answer:
        try:
            return await self._client.call(purpose, work)
        except ReplyError as error:
            dialect = self._client.dialect
            is_about_key = issubclass(error.kind, ccxt.AuthenticationError) and error.code
            if error.code in dialect.ban_codes or not (
                is_about_key or error.code in dialect.key_codes
            ):
                raise
            service = "demo" if self._config.demo else "real"
            raise InputError(
                f"{error}. Check the key, its permissions and allowed addresses, and that it was "
                f"made for the {service} service.{dialect.key_advice}"
            ) from None
