"""A market's specification follows the exchange, and a damaged list is never the user's fault."""

import asyncio
import random
from contextlib import suppress
from decimal import Decimal

import pytest

from adapters.errors import InputError, OrderRefusedError, VenueError
from tests.venues.faults import emptied, thinned
from tests.venues.harness import ccxt_harness, connected
from tests.venues.server import FRONTS, MARKETS, FakeVenue, crypto_market


def two_markets(exchange, kind=None):
    kind = kind or ("spot" if exchange == "binance" else "perpetual")
    return [crypto_market(exchange, kind, base) for base in ("BTC", "ETH")]


@pytest.mark.parametrize(("exchange", "kind"), MARKETS)
async def test_orders_follow_a_changed_tick_and_lot_step(exchange, kind):
    async with ccxt_harness(exchange, kind, markets=two_markets(exchange, kind)) as h:
        await h.trade(10)
        loads, market = h.fake.front.count("markets"), h.fake.market
        other = (await h.venue.instrument(h.fake.markets[1].symbol)).name
        assert h.fake.front.count("markets") == loads
        market.tick, market.lot_step, market.max_quantity = Decimal(2), Decimal("0.7"), Decimal(7)
        with pytest.raises(OrderRefusedError):
            await h.trade(-1, limit="0.05", reduce_only=True)
        now = await h.venue.instrument(h.symbol)
        assert (now.tick, now.lot_step, now.max_quantity) == (2, Decimal("0.7"), 7)
        assert now.cannot_overshoot
        assert (await h.venue.instrument(other)).tick == Decimal("0.01")
        with pytest.raises(OrderRefusedError, match="whole number of lots"):
            await h.trade(-1, limit="0.05", reduce_only=True)
        assert (await h.trade(-7, limit="0.05", reduce_only=True)).filled == -7


async def test_books_share_one_reading_of_the_markets():
    async with ccxt_harness("binanceusdm") as h:
        await asyncio.gather(*(h.venue.instrument(h.symbol) for _ in range(20)))
        assert h.fake.front.count("markets") == 2


@pytest.mark.parametrize("exchange", FRONTS)
async def test_a_paused_market_opens_and_says_that_it_is_not_trading(exchange):
    async with ccxt_harness(exchange, is_open=False) as h:
        assert not h.instrument.is_trading
        h.venue.feed(h.instrument, 60_000)
        assert await h.broker.position(h.symbol) == 0
        h.fake.market.is_open = True
        assert (await h.venue.instrument(h.symbol)).is_trading
        assert (await h.trade(1)).filled == 1


async def test_a_market_that_leaves_the_list_stops_trading_and_is_unknown_at_the_next_start():
    async with ccxt_harness("bybit", markets=two_markets("bybit")) as h:
        h.fake.market.is_listed = False
        assert not (await h.venue.instrument(h.symbol)).is_trading
        async with connected(h.fake) as venue:
            with pytest.raises(InputError, match="lists no"):
                await venue.instrument(h.symbol)


@pytest.mark.parametrize("exchange", FRONTS)
async def test_damaged_replies_at_the_start_blame_nobody_and_change_nothing(exchange):
    async def start(fake):
        async with connected(fake) as venue:
            instrument = await venue.instrument(fake.symbol)
            await venue.broker(instrument)
            terms = instrument.tick, instrument.lot_step, instrument.multiplier
            return terms, instrument.is_trading, await venue.account_id()

    chance = random.Random(1)
    with FakeVenue(exchange, markets=two_markets(exchange), still=True) as fake:
        true = await start(fake)
        for role in ("markets", "settings", "position"):
            for edit in (emptied, lambda body: thinned(body, chance, 0.1)):
                fault = fake.inject("edit", role, edit=edit, times=100)
                with suppress(VenueError):
                    assert await start(fake) == true
                fault.times = 0


async def test_one_unreadable_row_spoils_only_its_own_market():
    def damage(body):
        del body["symbols"][1]["filters"][0]["tickSize"]
        return {"symbols": [{"status": "TRADING"}, *body["symbols"]]}

    with FakeVenue("binance", markets=two_markets("binance"), still=True) as fake:
        fake.inject("edit", "markets", edit=damage, times=2)
        async with connected(fake) as venue:
            assert (await venue.instrument("BTC/USDT")).is_trading
            with pytest.raises(VenueError, match="incomplete"):
                await venue.instrument("ETH/USDT")


@pytest.mark.parametrize("host", ["myokx", "okxus"])
async def test_okx_trades_on_its_regional_hosts_and_points_a_lost_key_to_them(host):
    with FakeVenue("okx", "spot", still=True) as fake:
        fake.exchange = host
        async with connected(fake) as venue:
            instrument = await venue.instrument(fake.symbol)
            fake.inject("code", "settings", code=50119)
            with pytest.raises(InputError, match="myokx"):
                await venue.broker(instrument)
            assert (await (await venue.broker(instrument)).account()).cash == 100_000
