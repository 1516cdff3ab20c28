"""Positions and equity of one IB account."""

import asyncio
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from functools import lru_cache

from ib_async import IB, Fill

from adapters.errors import VenueError
from adapters.ibkr.gateway import Gateway
from adapters.ibkr.orders import amount, corrected, executed
from adapters.market import ZERO

_CONTRACTS_REMEMBERED = 3
# Newer gateways put a prefix on what concerns one currency, and not the whole account.
_TAGS = {
    "NetLiquidation": "NetLiquidation",
    "ExchangeRate": "ExchangeRate",
    "$LEDGER-ExchangeRate": "ExchangeRate",
}


@dataclass
class _Tally:
    """One contract's executions. It outlasts a connection, which knows only the present day's."""

    quantities: dict[str, Decimal] = field(default_factory=dict)
    traded: Decimal = ZERO
    unexplained: Decimal | None = None  # the position less `traded`, when they last agreed

    def add(self, fills: dict[str, Fill]) -> None:
        for fill_id, fill in fills.items():
            quantity = executed(fill)
            self.traded += quantity - self.quantities.get(fill_id, ZERO)
            self.quantities[fill_id] = quantity


class IbAccount:
    def __init__(self, gateway: Gateway, name: str) -> None:
        self._gateway, self.name = gateway, name
        self._tally = lru_cache(_CONTRACTS_REMEMBERED)(lambda _contract_id: _Tally())

    async def position(self, contract_id: int) -> Decimal:
        """IB reports a position some time after its executions, so wait until the two agree."""
        config, loop = self._gateway.config, asyncio.get_running_loop()
        tally, deadline_s = self._tally(contract_id), loop.time() + config.position_lag_s
        while True:
            held, fills = await self._position_and_fills(contract_id)
            tally.add(fills)
            if tally.unexplained in (None, held - tally.traded) or loop.time() > deadline_s:
                tally.unexplained = held - tally.traded
                return held
            await asyncio.sleep(config.poll_s)

    async def equity(self, currency: str) -> Decimal:
        values = await self._values()
        for (tag, base), value in values.items():
            if tag == "NetLiquidation":
                if rate := _rate(values, base, currency):
                    return (value * rate).quantize(Decimal("0.01"))
                raise VenueError(
                    f"IB gave no rate from {base} to {currency}. "
                    "Hold a little of each in the account."
                )
        raise VenueError(f"IB gave no net liquidation value for the account {self.name}.")

    async def rate(self, currency: str, into: str) -> Decimal | None:
        return Decimal(1) if currency == into else _rate(await self._values(), currency, into)

    async def _position_and_fills(self, contract_id: int) -> tuple[Decimal, dict[str, Fill]]:
        async def ask(client: IB) -> tuple[Decimal, dict[str, Fill]]:
            positions = await client.reqPositionsAsync()
            held = {(each.account, each.contract.conId): each.position for each in positions}
            fills = corrected(
                fill
                for fill in client.fills()
                if (fill.execution.acctNumber, fill.contract.conId) == (self.name, contract_id)
            )
            return amount(held.get((self.name, contract_id))), fills

        return await self._gateway.listing("the positions", ask)

    async def _values(self) -> dict[tuple[str, str], Decimal]:
        """Ask afresh: a standing subscription is brought up to date only every three minutes."""
        async with self._gateway.request("the account's value") as client:
            request_id = client.client.getReqId()
            answered = client.wrapper.startReq(request_id)  # type: ignore[no-untyped-call]
            client.client.reqAccountUpdatesMulti(request_id, self.name, "", False)  # type: ignore[no-untyped-call]
            try:
                await answered
            finally:
                if client.isConnected():
                    client.client.cancelAccountUpdatesMulti(request_id)  # type: ignore[no-untyped-call]
            values = client.accountValues(self.name)
        try:
            return {
                (_TAGS[each.tag], each.currency): Decimal(each.value)
                for each in values
                if each.tag in _TAGS
            }
        except InvalidOperation as error:
            raise VenueError(f"IB has not yet valued the account {self.name}.") from error


def _rate(values: dict[tuple[str, str], Decimal], currency: str, into: str) -> Decimal | None:
    """IB states what one unit of each currency in the account is worth in its base currency."""
    if currency == into:
        return Decimal(1)
    # The base currency has no rate of its own unless some of it is held.
    rates = {name: x if tag == "ExchangeRate" else Decimal(1) for (tag, name), x in values.items()}
    worth, unit = rates.get(currency), rates.get(into)
    return worth / unit if worth and unit else None
