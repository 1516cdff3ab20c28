"""Getting out at IB, and the evidence for a position, when the gateway misbehaves."""

import asyncio
import time

import pytest

from adapters.errors import OrderRefusedError, OrderWithdrawnError, VenueError
from adapters.ports import TradeHistory
from tests.adapters.ibkr.test_broker import (
    SYMBOL,
    hold_five_with_a_stop,
    limit,
    once_connected,
    open_broker,
    stop,
)
from tests.waiting import eventually


@pytest.fixture
async def broker(market):
    return await open_broker(market)


def at_market(market, name, quantity):
    return limit(market, name, quantity, reduce_only=True)._replace(limit_price=None)


def resting(market):
    return [order.quantity for order in market.engine.open_orders()]


@pytest.mark.parametrize("hour", ["10:00", "22:00"])
async def test_an_exit_that_misses_a_falling_price_ends_and_a_market_order_gets_out(market, hour):
    market.clock.set(f"2027-03-23 {hour}")
    broker = await open_broker(market)
    await hold_five_with_a_stop(market, broker)
    too_late = limit(market, "exit1", -5, reduce_only=True)
    market.engine.set_price(SYMBOL, 24_500)

    missed = await broker.submit(too_late)
    filled = await broker.submit(at_market(market, "exit2", -5))

    assert (missed[:2], filled[:2]) == ((True, 0), (True, -5))
    assert (market.engine.position(SYMBOL), resting(market)) == (0, [])


async def test_a_far_limit_stands_in_for_a_market_order_that_ib_declines(market, broker):
    await hold_five_with_a_stop(market, broker)
    market.gateway.desk.takes_market_orders = False
    with pytest.raises(OrderRefusedError):
        await broker.submit(at_market(market, "exit1", -5))
    order = at_market(market, "exit2", -5)
    market.engine.set_price(SYMBOL, 24_500)

    assert (await broker.submit(order)).filled == -5


async def test_an_exit_does_not_wait_for_lists_that_do_not_come(market, broker):
    await hold_five_with_a_stop(market, broker)
    market.gateway.faults["positions"].append("ignore")

    report = await broker.submit(at_market(market, "exit", -5))

    assert (report.filled, resting(market)) == (-5, [])


async def test_a_slow_exit_heeds_the_news_of_a_trade_by_hand(market, broker):
    await broker.submit(limit(market, "entry", 5))
    await broker.position(SYMBOL)
    market.engine.trade_manually(SYMBOL, -3)
    market.gateway.tell_news()
    market.gateway.reply_delay_s = 0.4

    await broker.submit(at_market(market, "exit", -5))

    assert market.engine.position(SYMBOL) == 0


async def test_overlapping_exits_and_stops_never_add_up_to_more_than_the_position(market, broker):
    await hold_five_with_a_stop(market, broker)
    market.engine.fill_delay_ms = 600_000
    orders = [stop(market, "stop2", -5, 24_100), *(limit(market, x, -3, True) for x in "abc")]

    outcomes = await asyncio.gather(*map(broker.submit, orders), return_exceptions=True)

    assert sorted(resting(market)) == [-3, -2]
    assert sum(isinstance(outcome, OrderWithdrawnError) for outcome in outcomes) == 2


async def test_a_cancelled_call_costs_neither_the_connection_nor_the_count(market, broker):
    await broker.submit(limit(market, "entry", 5))
    market.engine.fill_delay_ms, market.gateway.reply_delay_s = 600_000, 0.1
    calls = broker.position(SYMBOL), broker.submit(limit(market, "a", -5, reduce_only=True))
    tasks = list(map(asyncio.create_task, calls))
    await asyncio.sleep(0)
    tasks[0].cancel()
    await eventually(lambda: resting(market))
    tasks[1].cancel()

    with pytest.raises(OrderWithdrawnError, match="still working"):
        await broker.submit(at_market(market, "b", -5))

    assert market.venues[0].reconnects == 0


async def test_an_order_that_could_not_be_sent_is_known_not_to_exist(market, broker):
    await hold_five_with_a_stop(market, broker)
    market.gateway.shut_down()

    with pytest.raises(OrderWithdrawnError):
        await broker.submit(at_market(market, "exit", -5))


async def test_an_empty_list_of_positions_touches_no_stop_and_blocks_no_exit(market):
    broker = await open_broker(market, position_lag_s=0)
    await hold_five_with_a_stop(market, broker)
    market.gateway.lose_ib()
    market.gateway.reaches_ib = market.gateway.desk.lists_no_positions = True
    market.gateway.desk.is_ready = False

    assert await once_connected(lambda: broker.position(SYMBOL)) == 5
    market.gateway.desk.is_ready = True
    assert await broker.position(SYMBOL) == 5
    assert market.gateway.desk.cancels == []
    market.engine.set_price(SYMBOL, 24_500)
    assert (await broker.submit(at_market(market, "exit", -5))).filled == -5


async def test_a_start_on_an_empty_list_leaves_the_stop_until_the_list_is_back(market, broker):
    await hold_five_with_a_stop(market, broker)
    await market.venues[0].close()
    market.gateway.desk.lists_no_positions = True
    restarted = await once_connected(lambda: open_broker(market))

    await restarted.position(SYMBOL)
    with pytest.raises(OrderWithdrawnError, match="does not bear that out"):
        await restarted.submit(at_market(market, "exit1", -5))
    assert resting(market) == [-5]
    market.gateway.regain_ib()

    assert (await restarted.submit(at_market(market, "exit2", -5))).filled == -5


async def test_a_first_list_that_lags_does_not_undo_a_fill(market, broker):
    desk = market.gateway.desk
    market.engine.trade_manually("HSI2704", 1)
    market.clock.skip(700_000)
    desk.lists_no_positions, desk.position_lag_ms = True, 600_000
    await hold_five_with_a_stop(market, broker)

    desk.lists_no_positions = False

    assert (await broker.position(SYMBOL), desk.cancels) == (5, [])


async def test_an_empty_list_of_orders_does_not_hide_the_stop_from_an_exit(market, broker):
    await hold_five_with_a_stop(market, broker)
    market.gateway.desk.lists_no_orders = True

    await broker.submit(at_market(market, "exit", -5))
    market.engine.set_price(SYMBOL, 23_000)

    assert market.engine.position(SYMBOL) == 0


async def test_a_stop_whose_execution_ib_has_forgotten_is_not_followed_by_an_exit(market):
    broker = await open_broker(market, position_lag_s=0)
    await hold_five_with_a_stop(market, broker)
    market.gateway.restart()
    market.engine.set_price(SYMBOL, 23_900)
    market.gateway.desk.remembers_from_ms = market.clock() + 1

    assert await once_connected(lambda: broker.position(SYMBOL)) == 0
    with pytest.raises(OrderRefusedError, match="would not reduce"):
        await broker.submit(at_market(market, "exit", -5))


async def test_a_trade_that_is_listed_before_its_execution_counts_once(market):
    market.engine.trade_manually(SYMBOL, 5)
    broker = await open_broker(market)
    await broker.position(SYMBOL)
    market.gateway.desk.remembers_from_ms = 2**62
    market.engine.trade_manually(SYMBOL, -2)

    assert await broker.position(SYMBOL) == 3
    market.gateway.desk.remembers_from_ms = 0
    assert await broker.position(SYMBOL) == 3


async def test_the_trades_of_the_account_include_those_by_hand_and_liquidations(market, broker):
    (own,) = (await broker.submit(limit(market, "entry", 5))).fills
    market.engine.trade_manually(SYMBOL, -2)
    market.engine.set_price(SYMBOL, 24_000)
    market.engine.liquidate(SYMBOL)

    everything, others = (
        await broker.trades(SYMBOL, 0, ()),
        await broker.trades(SYMBOL, 0, {own.id}),
    )

    assert isinstance(broker, TradeHistory)
    assert everything == [(own, "entry", False), *others]
    assert [(*x.fill[2:5], x.order_id, x.is_liquidation) for x in others] == [
        (-2, 25_000, market.engine.trades[1].fee, "", False),
        (-3, 24_000, market.engine.trades[2].fee, "", True),
    ]
    assert await broker.trades(SYMBOL, market.clock() + 1_000, ()) == []


async def test_a_trade_whose_commission_is_never_told_is_listed_at_our_own_fee(market, broker):
    market.gateway.desk.tells_foreign_commissions = False
    market.engine.trade_manually(SYMBOL, 1)
    market.clock.skip(60_000)
    await market.venues[0].connect()

    (trade,) = await broker.trades(SYMBOL, 0, ())

    assert trade.fill.fee == 30


async def test_an_execution_time_with_no_zone_is_utc(market, broker, monkeypatch):
    market.gateway.desk.times_in_utc = True
    with monkeypatch.context() as host:
        host.setenv("TZ", "America/New_York")
        time.tzset()
        report = await broker.submit(limit(market, "a1", 1))
    time.tzset()

    assert report.fills[0].time_ms == market.engine.trades[0].time_ms // 1000 * 1000


async def test_an_account_is_not_valued_while_ibs_servers_reset(market, broker):
    market.gateway.desk.is_ready = False

    with pytest.raises(VenueError, match="not yet valued"):
        await broker.account()
