"""The exchange's own account of why a position or a balance has changed."""

from decimal import Decimal

import pytest

from adapters.errors import VenueError
from adapters.ports import TradeHistory, TransferHistory
from adapters.times.hours import DAY_MS
from tests.venues.harness import ccxt_harness
from tests.venues.server import FRONTS, MARKETS

exchanges = pytest.mark.parametrize("exchange", FRONTS)


def moved(transfers):
    return sorted((transfer.currency, transfer.amount) for transfer in transfers)


@pytest.mark.parametrize(("exchange", "kind"), MARKETS)
async def test_trades_name_a_repeated_order_and_leave_out_what_is_known(exchange, kind):
    async with ccxt_harness(exchange, kind) as h:
        assert isinstance(h.broker, TradeHistory)
        order = h.order(2)
        for _ in range(2):
            await h.broker.submit(order)
        (known,) = (await h.settled(order)).fills
        h.engine.trade_manually(h.symbol, -1)
        h.fake.front.calls.clear()
        repeated, manual = await h.broker.trades(h.symbol, order.time_ms - 5000, {known.id})
        assert (repeated.order_id, repeated.fill.quantity) == (order.id, 2)
        assert (manual.fill.quantity, manual.is_liquidation) == (-1, False)
        assert not manual.order_id.startswith("tl")
        asked = {call.params.get("orderId") for call in h.fake.front.calls}
        assert str(h.engine.trades[1].order_id) not in asked
        assert not await h.broker.trades(h.symbol, manual.fill.time_ms + 1, ())


@pytest.mark.parametrize("exchange", ["binanceusdm", "bybit", "okx"])
async def test_a_stop_a_deleveraging_and_a_liquidation_are_found_weeks_later(exchange):
    async with ccxt_harness(exchange) as h:
        (entry,) = (await h.trade(6)).fills
        await h.broker.submit(stop := h.order(-1, stop="0.1"))
        h.engine.settle_funding(h.symbol, "0.001")
        h.engine.set_price(h.symbol, 80)
        h.fake.skew_ms -= 20 * DAY_MS
        h.engine.deleverage(h.symbol, -2)
        h.engine.set_price(h.symbol, 70)
        h.engine.liquidate(h.symbol)
        await h.broker.position(h.symbol)  # its refusal sets the clock
        found = await h.broker.trades(h.symbol, entry.time_ms, {entry.id})
    assert [x[1:] for x in found] == [(stop.id, False), ("", True), ("", True)]
    true = [(x.quantity, x.price, x.fee) for x in h.engine.trades[1:]]
    assert [(x.fill.quantity, x.fill.price, x.fill.fee) for x in found] == true


@exchanges
async def test_trades_are_read_to_their_last_page(exchange):
    async with ccxt_harness(exchange, depth=Decimal("0.01"), levels=1100) as h:
        h.engine.place(h.symbol, Decimal(11))
        found = await h.broker.trades(h.symbol, h.fake.start_ms, ())
    assert len({trade.fill.id for trade in found}) == len(found) == 1100


async def test_an_okx_fill_with_an_empty_fee_cost_nothing():
    async with ccxt_harness("okx", fee_rate=Decimal(0)) as h:
        (fill,) = (await h.trade(1)).fills
        assert (fill.fee, fill.fee_currency, fill.fee_value) == (0, "USDT", 0)


@exchanges
async def test_transfers_are_listed_once_and_money_that_vanishes_is_not(exchange):
    async with ccxt_harness(exchange) as h:
        assert isinstance(h.broker, TransferHistory)
        h.fake.front.is_sub_account, since_ms = True, h.fake.now_ms()
        assert not await h.broker.transfers(since_ms)
        for size, via in enumerate(("chain", "wallet", "sub-account"), 1):
            h.engine.deposit("BTC", size, via=via)
            h.engine.deposit("USDT", -100 * size, via=via)
        h.engine.deposit("USDT", -5000, listed=False)
        found = await h.broker.transfers(since_ms)
        assert moved(found) == moved(h.engine.transfers)
        assert len({transfer.id for transfer in found}) == 6
        assert moved(await h.broker.transfers(0)) == moved(found)
        assert not await h.broker.transfers(h.fake.now_ms() + 1000)


async def test_binance_spot_does_without_a_history_that_it_is_denied_but_not_one_that_fails():
    async with ccxt_harness("binance") as h:
        h.engine.deposit("USDT", 5)
        fault = h.fake.inject("503", "transfers", times=100)
        with pytest.raises(VenueError, match="503"):
            await h.broker.transfers(0)
        fault.times = 0
        assert moved(await h.broker.transfers(0)) == [("USDT", 5)]
    for config in ({"demo": True}, {}):
        async with ccxt_harness("binance", config=config) as h:
            h.fake.front.may_read_transfers = False
            assert not await h.broker.transfers(0)
            h.fake.front.calls.clear()
            assert not await h.broker.transfers(0)
            assert not h.fake.front.calls


@pytest.mark.parametrize(("exchange", "kind"), MARKETS)
async def test_cash_stands_still_while_the_price_falls(exchange, kind):
    async with ccxt_harness(exchange, kind) as h:
        await h.trade(10)
        before = await h.broker.account()
        h.engine.set_price(h.symbol, 80)
        after = await h.broker.account()
        assert after.equity < before.equity
        assert after.cash == before.cash == h.engine.ledger.balances["USDT"]
        quote = await h.venue.feed(h.instrument, 60_000).quote(h.symbol)
        assert quote.time_ms == (
            None if exchange == "binance" else pytest.approx(h.fake.now_ms(), abs=60_000)
        )
