"""Positions and equity of one IB account."""

import asyncio
from decimal import Decimal, InvalidOperation

from ib_async import IB

from adapters.errors import VenueError
from adapters.ibkr.gateway import Gateway
from adapters.ibkr.orders import amount, corrected, executed
from adapters.market import ZERO


class IbAccount:
    def __init__(self, gateway: Gateway, name: str) -> None:
        self._gateway, self.name = gateway, name
        # By connection and contract, the part of the position that no known execution explains.
        self._unexplained: dict[int, tuple[int, Decimal]] = {}

    async def position(self, contract_id: int) -> Decimal:
        """IB reports a position some time after its executions, so wait until the two agree."""
        config, loop = self._gateway.config, asyncio.get_running_loop()
        deadline_s = loop.time() + config.position_lag_s
        while True:
            held, traded = await self._held_and_traded(contract_id)
            state = self._gateway.connections, held - traded
            before = self._unexplained.get(contract_id)
            if (
                before is None
                or before[0] != state[0]
                or before == state
                or loop.time() > deadline_s
            ):
                self._unexplained[contract_id] = state
                return held
            await asyncio.sleep(config.poll_s)

    async def equity(self, currency: str) -> Decimal:
        values = await self._values()
        for (tag, base), value in values.items():
            if tag == "NetLiquidation":
                return (value * _rate(values, base, currency)).quantize(Decimal("0.01"))
        raise VenueError(f"IB gave no net liquidation value for the account {self.name}.")

    async def rate(self, currency: str, into: str) -> Decimal:
        return Decimal(1) if currency == into else _rate(await self._values(), currency, into)

    async def _held_and_traded(self, contract_id: int) -> tuple[Decimal, Decimal]:
        async def ask(client: IB) -> tuple[Decimal, Decimal]:
            positions = await client.reqPositionsAsync()
            held = {(each.account, each.contract.conId): each.position for each in positions}
            fills = corrected(
                fill
                for fill in client.fills()
                if (fill.execution.acctNumber, fill.contract.conId) == (self.name, contract_id)
            )
            traded = sum(map(executed, fills.values()), ZERO)
            return amount(held.get((self.name, contract_id))), traded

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
                (tag, each.currency): Decimal(each.value)
                for each in values
                if (tag := each.tag.removeprefix("$LEDGER-")) in ("NetLiquidation", "ExchangeRate")
            }
        except InvalidOperation as error:
            raise VenueError(f"IB has not yet valued the account {self.name}.") from error


def _rate(values: dict[tuple[str, str], Decimal], currency: str, into: str) -> Decimal:
    """IB states what one unit of each currency in the account is worth in its base currency."""
    if currency == into:
        return Decimal(1)
    worth, unit = (values.get(("ExchangeRate", each)) for each in (currency, into))
    if not worth or not unit:
        raise VenueError(
            f"IB gave no rate from {currency} to {into}. Hold a little of each in the account."
        )
    return worth / unit
