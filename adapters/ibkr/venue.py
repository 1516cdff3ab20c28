"""Interactive Brokers as a venue."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from decimal import Decimal

from adapters.errors import InputError
from adapters.ibkr.config import IbConfig
from adapters.market import Instrument
from adapters.times.hours import day_number
from adapters.times.wall_clock import wall_ms

try:
    from adapters.ibkr.account import IbAccount
    from adapters.ibkr.broker import IbBroker
    from adapters.ibkr.feed import IbFeed
    from adapters.ibkr.gateway import Gateway
    from adapters.ibkr.history import History
    from adapters.ibkr.quotes import Quotes
except ModuleNotFoundError as error:
    raise InputError("Interactive Brokers needs an extra: pip install 'tillerd[ibkr]'") from error


class IbVenue:
    def __init__(
        self,
        config: IbConfig,
        load_instrument: Callable[[str], Instrument],
        clock_ms: Callable[[], int] = wall_ms,
    ) -> None:
        self._gateway = Gateway(config, clock_ms)
        self._history, self._quotes = History(self._gateway), Quotes(self._gateway)
        self._load_instrument = load_instrument
        self._account: IbAccount | None = None

    @property
    def clock_skew_ms(self) -> int:
        return self._gateway.clock_skew_ms

    @property
    def reconnects(self) -> int:
        return max(0, self._gateway.connections - 1)

    async def connect(self) -> None:
        await self._gateway.check_clock()

    async def instrument(self, name: str) -> Instrument:
        """Return our terms with IB's tick, once IB's for the contract to hold now agree."""
        instrument = self._load_instrument(name)
        if instrument.currency == "CNY":
            raise InputError(
                f"IB does not offer {instrument.name}. Trade it on paper, or over MQTT."
            )
        symbol = instrument.symbol_on(instrument.hours.trading_day(self._gateway.now_ms()))
        await self._gateway.details(symbol, afresh=True)
        contract = await self._gateway.contract(symbol)
        ours = instrument.currency, instrument.multiplier
        theirs = contract.currency, Decimal(contract.multiplier)
        if ours != theirs:
            raise InputError(
                f"IB gives the currency and multiplier of {symbol} as "
                f"{', '.join(map(str, theirs))}, not {', '.join(map(str, ours))}. "
                "Correct them in your contracts file."
            )
        last_date = date.fromisoformat(contract.lastTradeDateOrContractMonth)
        if instrument.symbol_on(day_number(last_date)) == symbol:
            raise InputError(
                f"{symbol} would still be held on {last_date}, when IB says that it expires. "
                "Raise roll_days_before in your contracts file."
            )
        return replace(instrument, tick=await self._gateway.tick(symbol))

    def feed(self, instrument: Instrument, interval_ms: int) -> IbFeed:
        return IbFeed(self._gateway, self._history, self._quotes, instrument, interval_ms)

    async def broker(self, instrument: Instrument) -> IbBroker:
        name = await self._gateway.account()
        account = self._account = self._account or IbAccount(self._gateway, name)
        await account.value(instrument.currency)
        return IbBroker(self._gateway, account, instrument)

    async def account_id(self) -> str:
        return await self._gateway.account()

    async def close(self) -> None:
        await self._gateway.close()
