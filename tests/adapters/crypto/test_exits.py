"""What getting out needs of the broker: market orders, bands, stops, and no queue."""

import asyncio
from decimal import Decimal

import pytest

from adapters.errors import OrderRefusedError, OrderWithdrawnError, VenueError
from tests.venues.harness import ccxt_harness
from tests.venues.server import FRONTS, MARKETS
from tests.waiting import eventually

markets = pytest.mark.parametrize(("exchange", "kind"), MARKETS)
locking = pytest.mark.parametrize("exchange", ["binance", "okx"])


async def at_market(h, lots):
    order = h.order(lots, reduce_only=lots < 0)._replace(limit_price=None)
    await h.broker.submit(order)
    return await h.settled(order)


async def restarted(h):
    """Return a broker that knows nothing of what the first one placed."""
    return await h.venue.broker(h.instrument)


def resting(h):
    return [stop.client_id for stop in h.engine.open_orders()]


@markets
async def test_a_wide_limit_is_kept_in_the_band_and_a_market_order_passes_it(exchange, kind):
    async with ccxt_harness(exchange, kind, price_band=Decimal("0.005")) as h:
        assert (await at_market(h, 4)).filled == 4
        assert (await h.trade(-1, limit="0.05", reduce_only=True)).filled == -1
        h.fake.market.index_premium = Decimal("0.1")  # the bid has fallen out of the band
        try:
            assert not (await h.trade(-1, limit="0.05", reduce_only=True)).filled
        except OrderRefusedError:
            assert exchange.startswith("binance") or (exchange, kind) == ("bybit", "spot")
        assert (await at_market(h, -2)).filled == -2


@markets
async def test_a_reduction_that_was_rounded_up_closes_what_it_can(exchange, kind):
    async with ccxt_harness(exchange, kind, lot_step=Decimal(1)) as h:
        h.engine.trade_manually(h.symbol, "2.5")
        await h.broker.position(h.symbol)
        is_cut_there = kind == "perpetual" and exchange != "okx"
        assert (await at_market(h, -3)).filled == (Decimal("-2.5") if is_cut_there else -2)


@pytest.mark.parametrize(("exchange", "kind"), MARKETS[:3])
async def test_a_market_order_past_the_cap_fills_in_part(exchange, kind):
    async with ccxt_harness(exchange, kind, max_stop_quantity=Decimal(3)) as h:
        assert h.instrument.max_quantity == 3
        assert (await at_market(h, 5))[:2] == (True, 3)


async def test_okx_caps_the_value_of_an_order():
    async with ccxt_harness("okx", "spot", max_notional=Decimal(1000)) as h:
        assert 8 < (await h.trade(20)).filled < 10
        await h.venue.feed(h.instrument, 60_000).quote(h.symbol)
        assert (await h.venue.instrument(h.symbol)).max_quantity == 9


@pytest.mark.parametrize("exchange", FRONTS)
async def test_nothing_that_an_exit_needs_waits_for_a_request_that_hangs(exchange):
    async with ccxt_harness(exchange, config={"timeout_s": 600}) as h:
        await h.trade(2)
        front, feed, order = h.fake.front, h.venue.feed(h.instrument, 60_000), h.order(-1)
        for ask in (
            lambda: h.broker.position(h.symbol),
            lambda: feed.quote(h.symbol),
            lambda: h.broker.lookup(order),
        ):
            fault = h.fake.inject("timeout")
            hung = asyncio.create_task(ask())
            await eventually(lambda fault=fault: not fault.times)
            async with asyncio.timeout(60):
                await ask()
            hung.cancel()
        front.calls.clear()
        await h.broker.submit(order)
        assert {call.route.role for call in front.calls} <= {"order", "open_orders"}


@pytest.mark.parametrize("exchange", ["binance", "bybit", "okx"])
async def test_a_spot_stop_moves_and_then_sells_in_a_fall(exchange):
    async with ccxt_harness(exchange, "spot") as h:
        h.engine.deposit("BTC", 10)
        old, stop = h.order(-10, stop="0.2"), h.order(-10, stop="0.1")
        await h.broker.submit(old)
        await h.broker.submit(stop)
        assert (await h.broker.lookup(old)).done == (exchange != "bybit")
        await h.broker.cancel(old)
        (listed,) = await h.broker.open_orders(h.symbol)
        assert (listed.id, listed.quantity, listed.stop_price) == (stop.id, -10, 90)
        h.engine.set_price(h.symbol, 85)
        (fill,) = (await h.settled(stop)).fills
        assert (fill.quantity, fill.price) == (-10, Decimal("84.99"))
        assert await h.broker.trades(h.symbol, 1, ()) == [(fill, stop.id, False)]


@locking
async def test_a_sale_cancels_only_the_stops_that_hold_its_coins(exchange):
    async with ccxt_harness(exchange, "spot") as h:
        h.engine.deposit("BTC", 10)
        stops = [h.order(-size, stop="0.1") for size in (4, 4, 2)]
        for stop in stops:
            await h.broker.submit(stop)
        with pytest.raises(OrderRefusedError, match="free for a stop"):
            await h.broker.submit(h.order(-11, stop="0.1"))

        def withdraw(order):
            raise OrderWithdrawnError

        with pytest.raises(OrderWithdrawnError):
            await h.broker.submit(h.order(-3), withdraw)
        assert len(resting(h)) == 3
        h.fake.front.calls.clear()
        await h.broker.submit(h.order(-3))
        assert [call.route.role for call in h.fake.front.calls] == ["cancel", "order"]
        assert resting(h) == [stop.id for stop in stops[1:]]
        h.broker = await restarted(h)
        assert (await at_market(h, -7)).filled == -7


@locking
async def test_no_stop_of_ours_keeps_the_coins_from_being_sold(exchange):
    async with ccxt_harness(exchange, "spot", config={"timeout_s": 600}) as h:
        h.engine.deposit("BTC", 9)
        for acted in (False, True):  # one stop never arrives, and one rests unacknowledged
            h.fake.inject("503", "order", acted=acted)
            with pytest.raises(VenueError):
                await h.broker.submit(h.order(-9, stop="0.1"))
        h.fake.inject("timeout", "cancel", acted=True, times=2)
        assert (await at_market(h, -3)).filled == -3

        await (await restarted(h)).submit(h.order(-6, stop="0.1"))  # unknown to the first broker
        with pytest.raises(OrderRefusedError):
            await at_market(h, -6)
        assert (await at_market(h, -6)).filled == -6


@locking
async def test_someone_elses_stop_is_never_cancelled(exchange):
    async with ccxt_harness(exchange, "spot") as h:
        h.engine.deposit("BTC", 10)
        h.engine.place(h.symbol, Decimal(-4), "mine", stop_price=Decimal(50), locks_coins=True)
        await h.broker.position(h.symbol)
        assert (await at_market(h, -10)).filled == -6
        assert resting(h) == ["mine"]


async def test_a_binance_spot_stop_stays_in_the_band_and_may_be_a_stop_limit():
    async with ccxt_harness("binance") as h:
        h.engine.deposit("BTC", 1)
        await h.broker.submit(h.order(-1, stop="0.95"))
        assert [stop.stop_price for stop in h.engine.open_orders()] == [28]
        h.fake.front.order_types = ("LIMIT", "MARKET", "STOP_LOSS_LIMIT")
        await h.venue.instrument(h.symbol)
        await h.broker.submit(stop := h.order(-1, stop="0.1"))
        h.engine.set_price(h.symbol, 85)
        assert (await h.settled(stop)).filled == -1


async def test_a_bybit_stop_fires_with_no_margin_to_spare():
    async with ccxt_harness("bybit", cash=510) as h:
        await h.trade(10)
        await h.broker.submit(stop := h.order(-10, stop="0.1"))
        h.engine.set_price(h.symbol, 89)
        assert (await h.settled(stop)).filled == -10


@pytest.mark.parametrize("keys", [("clientAlgoId",), ("clientAlgoId", "algoId")])
async def test_a_stop_that_binance_denies_is_seen_cancelled_and_followed(keys):
    async with ccxt_harness("binanceusdm") as h:
        await h.trade(2)
        h.fake.front.denies_stops_by = keys
        await h.broker.submit(stop := h.order(-2, stop="0.1"))
        assert await h.broker.lookup(stop) == (False, 0, ())
        await h.broker.cancel(stop)
        assert await h.broker.lookup(stop) == (True, 0, ())
        await h.broker.submit(stop := h.order(-2, stop="0.1"))
        h.engine.set_price(h.symbol, 85)
        assert (await h.settled(stop)).filled == -2


async def test_stops_that_binance_will_not_cancel_singly_do_not_pile_up():
    async with ccxt_harness("binanceusdm") as h:
        await h.trade(2)
        h.fake.front.denies_stops_by = ("clientAlgoId", "algoId")
        first, second, third = (h.order(-2, stop=distance) for distance in ("0.3", "0.2", "0.1"))
        await h.broker.submit(first)
        await h.broker.submit(second)
        with pytest.raises(VenueError, match="lists as open"):
            await h.broker.cancel(first)
        assert resting(h) == [first.id, second.id]
        await h.broker.submit(third)
        assert resting(h) == [third.id]
