"""The connection to IB Gateway or TWS: made when needed, and dropped at the first doubt.

Each connection has a client of its own, so nothing that a lost one had cached can be read.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from ib_async import IB, Contract, ContractDetails, Future, RequestError, StartupFetch

from adapters.errors import InputError, VenueError
from adapters.ibkr.config import IbConfig
from adapters.support.waiting import Backoff, loop_s

_Answer = TypeVar("_Answer")
_EXCHANGE = "HKFE"
_CUT_OFF_FROM_IB = {1100, 1101, 1300, 2110}
_NO_SUCH_CONTRACT = 200
_CLOCK_CHECK_S = 60.0
_SLOWEST_CLOCK_ANSWER_MS = 2_000


class NoSuchContractError(VenueError):
    """IB does not list it, or no longer does."""


class Gateway:
    def __init__(self, config: IbConfig, clock_ms: Callable[[], int]) -> None:
        self.config = config
        self.clock_ms = clock_ms
        self.clock_skew_ms = 0
        self.connections = 0
        self._client: IB | None = None
        self._connecting = asyncio.Lock()
        self._listing = asyncio.Lock()
        self._pauses_s = Backoff(config.poll_s, 60 * config.poll_s)
        self._next_attempt_s = self._next_clock_check_s = 0.0
        self._failure = ""
        self._details: dict[str, ContractDetails] = {}
        # These two log, as errors, what is raised here or is no fault.
        for name in ("ib_async.client", "ib_async.wrapper"):
            logging.getLogger(name).setLevel(logging.CRITICAL)

    def now_ms(self) -> int:
        """Return the time by the gateway's clock."""
        return self.clock_ms() - self.clock_skew_ms

    @asynccontextmanager
    async def request(self, what: str, timeout_s: float | None = None) -> AsyncIterator[IB]:
        """Lend a connected client, under a deadline, and turn its failures into `VenueError`."""
        client = await self._connected()
        try:
            async with asyncio.timeout(timeout_s or self.config.timeout_s):
                yield client
        except RequestError as error:
            raise VenueError(f"IB refused {what}: {error.message} ({error.code})") from error
        except TimeoutError as error:
            raise VenueError(f"IB did not answer in time about {what}.") from error
        except OSError as error:
            raise VenueError(f"The connection to IB was lost during {what}.") from error
        if not client.isConnected():
            raise VenueError(f"The connection to IB was lost during {what}.")

    async def listing(self, what: str, ask: Callable[[IB], Awaitable[_Answer]]) -> _Answer:
        """Make a request whose answer carries no id, and so must be the only one under way."""
        async with self._listing, self.request(what) as client:
            try:
                return await ask(client)
            except BaseException:
                _drop(client)  # or its late answer would pass for the next request's
                raise

    async def details(self, symbol: str) -> ContractDetails:
        """Look up a contract that is named like HSI2703."""
        if symbol not in self._details:
            self._details[symbol] = await self._look_up(symbol)
        return self._details[symbol]

    async def contract(self, symbol: str) -> Contract:
        contract = (await self.details(symbol)).contract
        assert contract is not None
        return contract

    async def account(self) -> str:
        async with self.request("the list of accounts") as client:
            accounts = client.managedAccounts()
        wanted = self.config.account
        if wanted in accounts or (not wanted and len(accounts) == 1):
            return wanted or accounts[0]
        raise InputError(f"Set the IB account to one that this login has: {', '.join(accounts)}.")

    async def check_clock(self) -> None:
        """Measure the skew, seldom: a gateway ignores the question when it comes too often."""
        if loop_s() >= self._next_clock_check_s:
            await self.listing("the time", self._measure_skew)

    async def _measure_skew(self, client: IB) -> None:
        if loop_s() < self._next_clock_check_s:  # another caller has just done it
            return
        asked_ms = self.clock_ms()
        moment = await client.reqCurrentTimeAsync()
        self._next_clock_check_s = loop_s() + _CLOCK_CHECK_S
        if self.clock_ms() - asked_ms < _SLOWEST_CLOCK_ANSWER_MS:
            # IB tells whole seconds.
            self.clock_skew_ms = self.clock_ms() - int(moment.timestamp()) * 1000 - 500

    def close(self) -> None:
        if self._client is not None:
            _drop(self._client)

    async def _look_up(self, symbol: str) -> ContractDetails:
        name, month = symbol[:-4], f"20{symbol[-4:]}"
        wanted = Future(name, month, _EXCHANGE, tradingClass=name, includeExpired=True)
        async with self.request(f"the look-up of {symbol}") as client:
            try:
                found = await client.reqContractDetailsAsync(wanted)
            except RequestError as error:
                if error.code != _NO_SUCH_CONTRACT:
                    raise
                found = []
        if len(found) != 1:
            raise NoSuchContractError(
                f"IB lists {len(found)} contracts for {symbol} on {_EXCHANGE}."
            )
        return found[0]

    async def _connected(self) -> IB:
        async with self._connecting:
            if self._client is None or not self._client.isConnected():
                if loop_s() < self._next_attempt_s:
                    raise VenueError(self._failure)
                self._client = await self._connect()
                self.connections += 1
                self._pauses_s.reset()
            return self._client

    async def _connect(self) -> IB:
        config, client = self.config, IB()
        client.RaiseRequestErrors = True

        def on_error(_request: int, code: int, *_: object) -> None:
            if code in _CUT_OFF_FROM_IB:  # the gateway would go on answering, from its own cache
                _drop(client)

        client.errorEvent.connect(on_error, keep_ref=True)
        try:
            await _log_in(client, config)
        except (OSError, RequestError) as error:
            self._next_attempt_s = loop_s() + self._pauses_s.next()
            cause = str(error) or "no answer"
            self._failure = (
                f"Cannot use the IB gateway at {config.host}:{config.port} ({cause}). Check that "
                f"it is logged in, its API is on and client id {config.client_id} is free."
            )
            raise VenueError(self._failure) from error
        return client


async def _log_in(client: IB, config: IbConfig) -> None:
    """Give up as soon as the gateway hangs up: the client alone would wait out its timeout."""
    async with asyncio.timeout(None) as limit:

        def give_up(_: str) -> None:
            if not limit.expired():
                limit.reschedule(0)

        client.client.conn.disconnected.connect(give_up)
        try:
            await client.connectAsync(
                config.host,
                config.port,
                config.client_id,
                config.timeout_s,
                account=config.account,
                raiseSyncErrors=True,
                fetchFields=StartupFetch.EXECUTIONS,
            )
        finally:
            client.client.conn.disconnected.disconnect(give_up)


def _drop(client: IB) -> None:
    """Fail the requests that wait, and hang up."""
    client.wrapper.connectionClosed()  # type: ignore[no-untyped-call]
    with suppress(OSError):
        client.client.disconnect()  # type: ignore[no-untyped-call]
