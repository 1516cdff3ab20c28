import asyncio
import random
import sys
from decimal import Decimal

import pytest

from adapters.errors import OrderRefusedError, VenueError
from adapters.market import Order
from tests.waiting import eventually

SYMBOL = "HSI2703"


async def open_broker(market, **changes):
    venue = market.venue(**changes)
    await venue.connect()
    return await venue.broker(await venue.instrument("HSI"))


@pytest.fixture
async def broker(market):
    return await open_broker(market)


def limit(market, name, quantity, reduce_only=False):
    price = market.engine.marks[SYMBOL]
    bound = price + (50 if quantity > 0 else -50)
    return Order(name, SYMBOL, market.clock(), Decimal(quantity), price, bound, reduce_only)


def stop(market, name, quantity, price):
    price = Decimal(price)
    return Order(name, SYMBOL, market.clock(), Decimal(quantity), price, None, True, price)


async def hold_five_with_a_stop(market, broker):
    await broker.submit(limit(market, "entry", 5))
    order = stop(market, "stop1", -5, 24_000)
    await broker.submit(order)
    return order


async def once_connected(ask):
    async with asyncio.timeout(30):
        while True:
            try:
                return await ask()
            except VenueError:
                await asyncio.sleep(0.01)


async def test_a_fill_carries_its_price_time_and_commission(market, broker):
    report = await broker.submit(limit(market, "a1", -2))

    (fill,) = report.fills
    assert (report.done, report.filled) == (True, -2)
    assert fill[2:] == (-2, 24_999, Decimal("21.08"), "HKD", Decimal("21.08"))
    assert fill.time_ms == market.engine.trades[0].time_ms // 1000 * 1000
    assert await broker.position(SYMBOL) == -2
    assert await broker.position("HSI2704") == 0


async def test_a_fill_is_held_back_until_its_commission_comes(market, broker):
    market.engine.report_delay_ms = 600_000
    order = limit(market, "a1", 2)

    early = await broker.submit(order)
    market.clock.skip(600_000)
    late = await broker.lookup(order)

    assert (early.filled, early.fills) == (2, ())
    assert [fill.fee for fill in late.fills] == [Decimal("21.08")]


@pytest.mark.parametrize("stated", [(30, ""), (3, "CHF"), (sys.float_info.max, "HKD")])
async def test_a_commission_that_cannot_be_valued_is_booked_at_the_listed_fee(
    market, broker, stated
):
    market.gateway.desk.stated_commission = stated

    (fill,) = (await broker.submit(limit(market, "a1", 2))).fills

    assert fill[4:] == (60, "HKD", 60)


async def test_a_position_counts_a_fill_that_the_list_lags_behind(market):
    broker = await open_broker(market, position_lag_s=30)
    market.gateway.desk.position_lag_ms = 600_000

    await broker.submit(limit(market, "a1", 2))

    assert await broker.position(SYMBOL) == 2


async def test_a_lagging_position_counts_a_fill_across_a_lost_connection(market):
    broker = await open_broker(market, position_lag_s=30)
    market.gateway.desk.position_lag_ms = 600_000
    market.gateway.faults["place"].append("drop_after")

    with pytest.raises(VenueError):
        await broker.submit(limit(market, "a1", 2))

    assert await once_connected(lambda: broker.position(SYMBOL)) == 2


async def test_equity_is_given_in_the_instruments_currency(market, broker):
    desk = market.gateway.desk
    desk.base_currency, desk.rates = "USD", {"USD": Decimal(1), "HKD": Decimal("0.128")}
    market.gateway.restart()
    market.engine.deposit("USD", 128_000)

    account = await once_connected(broker.account)

    assert (account.equity, account.base_rate, account.cash) == (6_000_000, 7.8125, None)


@pytest.mark.parametrize("prefix", ["", "$LEDGER-"])
async def test_an_account_that_holds_none_of_its_base_currency_is_valued(market, prefix):
    desk = market.gateway.desk
    desk.base_currency, desk.rates, desk.ledger_prefix = "USD", {"HKD": Decimal("0.128")}, prefix

    assert (await (await open_broker(market)).account()).equity == 5_000_000


async def test_trading_goes_on_at_a_gateway_that_never_lists_completed_orders(market, broker):
    market.gateway.faults["completed_orders"].extend(["drop_before"] * 100)
    order = await hold_five_with_a_stop(market, broker)

    report = await broker.submit(limit(market, "exit", -5, reduce_only=True))

    assert (report.done, report.filled, len(report.fills)) == (True, -5, 1)
    assert await broker.lookup(order) == (True, 0, ())


async def test_an_account_without_a_rate_for_the_currency_is_not_valued(market):
    desk = market.gateway.desk
    desk.base_currency, desk.rates = "USD", {"USD": Decimal(1)}

    with pytest.raises(VenueError, match="no rate from USD to HKD"):
        await open_broker(market)


async def test_rejected_orders_are_refusals_with_the_reason(market, broker):
    with pytest.raises(OrderRefusedError, match="funds"):
        await broker.submit(limit(market, "a1", 1000))
    market.gateway.desk.read_only = True
    with pytest.raises(OrderRefusedError, match="Read-Only"):
        await broker.submit(limit(market, "a2", 1))


async def test_an_order_that_ends_unfilled_on_an_unlisted_error_is_a_refusal(market, broker):
    market.gateway.desk.margin_code = 10_999

    with pytest.raises(OrderRefusedError, match=r"funds \(10999\)$"):
        await broker.submit(limit(market, "a1", 1000))


async def test_a_rejected_order_that_stays_listed_is_not_working(market, broker):
    order = limit(market, "a1", 1000)
    with pytest.raises(OrderRefusedError):
        await broker.submit(order)

    assert await broker.lookup(order) == (True, 0, ())
    assert await broker.open_orders(SYMBOL) == []


async def test_a_stop_that_ib_has_parked_has_ended_and_blocks_no_exit(market, broker):
    order, desk = await hold_five_with_a_stop(market, broker), market.gateway.desk

    desk.park(*market.engine.open_orders())
    report = await broker.lookup(order)
    await broker.submit(limit(market, "exit", -5, reduce_only=True))

    assert report == (True, 0, ())
    assert desk.cancels == [ticket.order_id for ticket in desk.inactive]
    assert market.engine.position(SYMBOL) == 0


async def test_a_stop_dropped_with_an_unlisted_error_does_not_pass_for_resting(market, broker):
    await broker.submit(limit(market, "entry", 5))
    market.gateway.desk.next_error = 387, "Unsupported order type for this exchange."

    with pytest.raises(VenueError, match="Unsupported order type") as raised:
        await broker.submit(stop(market, "stop1", -5, 24_000))

    assert not isinstance(raised.value, OrderRefusedError)


@pytest.mark.parametrize("fault", ["drop_before", "drop_after", "mute_before", "mute_after"])
async def test_an_order_without_an_answer_is_unknown_until_it_is_looked_up(market, fault):
    broker = await open_broker(market, timeout_s=3)
    market.gateway.faults["place"].append(fault)
    order = limit(market, "a1", 2)

    with pytest.raises(VenueError) as raised:
        await broker.submit(order)
    report = await once_connected(lambda: broker.lookup(order))

    assert not isinstance(raised.value, OrderRefusedError)
    assert (report and (report.done, report.filled)) == ((True, 2) if "after" in fault else None)
    assert len(market.engine.trades) == ("after" in fault)


@pytest.mark.parametrize("outage", ["shut_down", "lose_ib"])
async def test_nothing_is_answered_from_memory_during_an_outage(market, broker, outage):
    order = await hold_five_with_a_stop(market, broker)

    getattr(market.gateway, outage)()
    market.engine.set_price(SYMBOL, 23_900)
    for ask in (
        lambda: broker.position(SYMBOL),
        lambda: broker.lookup(order),
        lambda: broker.open_orders(SYMBOL),
        broker.account,
    ):
        with pytest.raises(VenueError):
            await ask()
    market.gateway.is_up = market.gateway.reaches_ib = True
    report = await once_connected(lambda: broker.lookup(order))

    assert (report.done, report.filled, len(report.fills)) == (True, -5, 1)
    assert await broker.position(SYMBOL) == 0
    assert market.venues[0].reconnects == 1


async def test_a_stop_outlives_a_restart_and_can_still_be_cancelled(market, broker):
    order = await hold_five_with_a_stop(market, broker)

    market.gateway.restart()
    (found,) = await once_connected(lambda: broker.open_orders(SYMBOL))
    await broker.cancel(found)

    assert found == order._replace(time_ms=0)
    assert await broker.lookup(order) == (True, 0, ())


async def test_a_stop_of_another_client_id_is_seen_but_not_cancelled(market, broker):
    order = await hold_five_with_a_stop(market, broker)
    other = await open_broker(market, client_id=18)

    with pytest.raises(VenueError, match="client id 17"):
        await other.cancel(order)


async def test_a_reduction_is_cut_to_the_position_and_refused_when_flat(market, broker):
    await broker.submit(limit(market, "entry", 2))

    report = await broker.submit(limit(market, "exit1", -5, reduce_only=True))
    with pytest.raises(OrderRefusedError, match="would not reduce"):
        await broker.submit(limit(market, "exit2", -1, reduce_only=True))

    assert (report.done, report.filled, market.engine.position(SYMBOL)) == (True, -2, 0)


async def test_a_new_stop_takes_the_place_of_the_old(market, broker):
    await hold_five_with_a_stop(market, broker)

    await broker.submit(stop(market, "stop2", -5, 24_500))
    market.engine.set_price(SYMBOL, 23_000)

    assert market.engine.position(SYMBOL) == 0


async def test_adding_to_a_position_leaves_its_stop_alone(market, broker):
    order = await hold_five_with_a_stop(market, broker)

    await broker.submit(limit(market, "more", 1))

    assert not (await broker.lookup(order)).done


@pytest.mark.parametrize("reduce_only", [True, False])
async def test_an_exit_is_not_sent_when_the_stop_fires_as_it_is_cancelled(
    market, broker, reduce_only
):
    await hold_five_with_a_stop(market, broker)
    market.gateway.desk.before_cancel = lambda: market.engine.set_price(SYMBOL, 23_990)
    order = limit(market, "exit", -5, reduce_only)._replace(limit_price=Decimal(20_000))

    with pytest.raises(OrderRefusedError, match="fired first"):
        await broker.submit(order)

    assert market.engine.position(SYMBOL) == 0


@pytest.mark.parametrize(("sold", "left_after_the_stop"), [(2, 0), (5, 0), (7, -2)])
async def test_a_stop_follows_a_position_closed_by_hand(market, sold, left_after_the_stop):
    broker = await open_broker(market, position_lag_s=0.02)
    await hold_five_with_a_stop(market, broker)

    market.engine.trade_manually(SYMBOL, -sold)
    assert await broker.position(SYMBOL) == 5 - sold
    await eventually(lambda: all(o.quantity == sold - 5 for o in market.engine.open_orders()))
    market.engine.set_price(SYMBOL, 23_000)

    assert market.engine.position(SYMBOL) == left_after_the_stop


@pytest.mark.parametrize("seed", range(8))
async def test_no_mix_of_exits_stops_crashes_and_lost_answers_reverses_a_position(
    market, broker, seed
):
    rng, engine, lowest = random.Random(seed), market.engine, []
    engine.on_trade.append(lambda *_: lowest.append(engine.ledger.position(SYMBOL)))

    def crash():
        engine.set_price(SYMBOL, 23_500)
        engine.set_price(SYMBOL, 25_000)

    for step in range(25):
        market.gateway.desk.before_cancel = rng.choice([None, None, crash])
        request = rng.choice(["place", "cancel", "positions", "open_orders"])
        market.gateway.faults[request].append(rng.choice(["drop_before", "drop_after", "", ""]))
        size = rng.randint(1, 6)
        order = rng.choice(
            [
                limit(market, f"in{step}", min(size, 3)),
                limit(market, f"out{step}", -size, reduce_only=True),
                stop(market, f"stop{step}", -size, 24_000),
            ]
        )
        await asyncio.gather(broker.submit(order), return_exceptions=True)
        await once_connected(lambda: broker.position(SYMBOL))
        if rng.random() < 0.3:
            crash()

    assert lowest
    assert min(lowest) >= 0
