"""What every broker promises the trader. A new broker adds one line to `HARNESSES`."""

from decimal import Decimal
from functools import partial

import pytest

from adapters.errors import OrderRefusedError, OrderWithdrawnError
from tests.venues.harness import ccxt_harness
from tests.venues.ibkr_harness import ib_harness
from tests.venues.server import MARKETS
from tests.waiting import eventually

# By name: the harness, and what its market has, out of "venue", "shorts", "stops" and "funding".
PERPETUAL = {"venue", "shorts", "stops", "funding"}
HARNESSES = {
    "ibkr": (ib_harness, {"venue", "shorts", "stops"}),
    **{
        f"{name}-{kind}": (
            partial(ccxt_harness, name, kind),
            {"venue"} if kind == "spot" else PERPETUAL,
        )
        for name, kind in MARKETS
    },
}


def brokers(*needs):
    names = [name for name, (_, has) in HARNESSES.items() if has.issuperset(needs)]
    return pytest.mark.parametrize("harness", names, indirect=True)


@pytest.fixture
async def harness(request):
    async with HARNESSES[request.param][0]() as opened:
        yield opened


def as_traded(fills):
    return [(x.time_ms // 1000, x.quantity, x.price, x.fee, x.fee_currency) for x in fills]


def net_of_coin_fees(harness, report):
    coin = harness.instrument.spot_asset
    return report.filled - sum(fill.fee for fill in report.fills if fill.fee_currency == coin)


@brokers()
async def test_an_order_is_found_by_our_id_with_the_same_fills_each_time(harness):
    broker, order = harness.broker, harness.order(3)
    assert await broker.position(harness.symbol) == 0
    assert await broker.lookup(order) is None
    await broker.submit(order)
    report = await harness.settled(order)
    assert report.filled == order.quantity
    assert all(x.price <= order.limit_price and x.fee_value > 0 for x in report.fills)
    assert await broker.lookup(order) == report
    assert await broker.position(harness.symbol) == net_of_coin_fees(harness, report)
    assert (await harness.trade(-2, reduce_only=True)).filled == -2 * harness.lot


@brokers()
async def test_an_order_never_fills_past_its_limit_and_does_not_linger(harness):
    report = await harness.trade(1, limit="-0.02")
    assert (report.filled, report.fills) == (0, ())
    assert await harness.broker.position(harness.symbol) == 0
    assert not await harness.broker.open_orders(harness.symbol)


@brokers()
async def test_cancelling_what_is_gone_is_no_error_and_undoes_nothing(harness):
    order = harness.order(1)
    await harness.broker.cancel(order)
    await harness.broker.submit(order)
    report = await harness.settled(order)
    await harness.broker.cancel(order)
    assert await harness.broker.lookup(order) == report


@brokers()
async def test_a_reduction_of_nothing_is_refused(harness):
    order = harness.order(-1, reduce_only=True)
    with pytest.raises(OrderRefusedError):
        await harness.broker.submit(order)
    assert await harness.broker.position(harness.symbol) == 0


@brokers("shorts")
async def test_a_short_position_and_its_fills_are_negative(harness):
    await harness.trade(1)
    report = await harness.trade(-3)
    assert all(fill.quantity < 0 for fill in report.fills)
    assert await harness.broker.position(harness.symbol) == -2 * harness.lot


@brokers("venue")
async def test_a_thin_book_fills_in_part_with_the_venues_own_prices_and_fees(harness):
    market = harness.engine.markets[harness.engine_symbol]
    market.depth, market.levels = harness.lot, 2
    report = await harness.trade(5, limit="0.05")
    assert report.filled == 2 * harness.lot
    assert len({fill.id for fill in report.fills}) == 2
    assert as_traded(report.fills) == as_traded(harness.engine.trades)
    assert [x.fee_value for x in report.fills] == [x.fee_value for x in harness.engine.trades]


@brokers("venue")
async def test_an_order_beyond_the_accounts_means_is_refused_and_does_not_exist(harness):
    harness.engine.deposit(
        harness.instrument.currency, -harness.engine.equity(harness.instrument.currency)
    )
    with pytest.raises(OrderRefusedError):
        await harness.broker.submit(harness.order(1))
    assert not harness.engine.orders


@brokers("venue")
async def test_an_order_that_is_no_longer_wanted_is_not_sent(harness):
    def withdraw(order):
        raise OrderWithdrawnError(order.id)

    order = harness.order(1)
    with pytest.raises(OrderWithdrawnError, match=order.id):
        await harness.broker.submit(order, withdraw)
    assert await harness.broker.lookup(order) is None
    assert not harness.engine.orders


@brokers("venue")
async def test_a_late_order_is_open_until_it_is_cancelled(harness):
    harness.engine.fill_delay_ms = 600_000
    broker, order = harness.broker, harness.order(2)
    assert not (await broker.submit(order)).done
    assert (await broker.lookup(order))[:2] == (False, 0)
    (listed,) = await broker.open_orders(harness.symbol)
    assert (listed.id, listed.symbol, listed.quantity) == (order.id, order.symbol, order.quantity)
    await broker.cancel(listed)
    assert (await harness.settled(order)).filled == 0


@brokers("venue")
async def test_the_account_counts_unrealised_profit_and_outside_trades_show(harness):
    await harness.trade(4)
    harness.engine.trade_manually(harness.engine_symbol, -harness.lot)
    harness.engine.set_price(harness.engine_symbol, harness.price * Decimal("1.1"))

    async def agrees():
        equity = harness.engine.equity(harness.instrument.currency)
        return (await harness.broker.account()).equity == equity

    await eventually(agrees)
    held = await harness.broker.position(harness.symbol)
    assert held == harness.engine.position(harness.engine_symbol)


@brokers("stops")
async def test_a_stop_rests_until_it_is_cancelled(harness):
    await harness.trade(2)
    broker, stop = harness.broker, harness.order(-2, stop="0.1")
    assert broker.holds_stops
    assert await broker.lookup(stop) is None
    assert not (await broker.submit(stop)).done
    (listed,) = await broker.open_orders(harness.symbol)
    assert (listed.id, listed.quantity, listed.stop_price) == (
        stop.id,
        stop.quantity,
        stop.stop_price,
    )
    assert (await broker.lookup(stop))[:2] == (False, 0)
    await broker.cancel(listed)
    assert (await harness.settled(stop)).filled == 0
    await broker.cancel(stop)
    assert not await broker.open_orders(harness.symbol)


@brokers("stops")
async def test_a_triggered_stop_is_open_until_the_order_that_it_spawned_has_filled(harness):
    await harness.trade(-2)
    stop, engine = harness.order(2, stop="0.1"), harness.engine
    await harness.broker.submit(stop)
    engine.fill_delay_ms = 600_000
    engine.set_price(harness.engine_symbol, harness.price * Decimal("1.2"))
    assert (await harness.broker.lookup(stop))[:2] == (False, 0)
    engine.find(stop.id).spawned.matches_from_ms = 0
    engine.set_price(harness.engine_symbol, harness.price * Decimal("1.25"))
    report = await harness.settled(stop)
    assert as_traded(report.fills) == as_traded(engine.trades[-1:])
    assert await harness.broker.position(harness.symbol) == 0


@brokers("stops")
async def test_a_stop_that_outlives_its_position_opens_no_other(harness):
    await harness.trade(2)
    stop = harness.order(-2, stop="0.1")
    await harness.broker.submit(stop)
    await harness.trade(-2, reduce_only=True)
    harness.engine.set_price(harness.engine_symbol, harness.price / 2)
    assert (await harness.settled(stop)).filled == 0
    assert await harness.broker.position(harness.symbol) == 0


@brokers("funding")
async def test_funding_is_negative_when_it_is_paid(harness):
    await harness.trade(2)
    for rate in ("0.001", "-0.002"):
        harness.engine.settle_funding(harness.engine_symbol, rate)
    first, second = harness.engine.fundings
    payments = await harness.broker.payments(harness.symbol, first.time_ms)
    assert sorted(payment.amount for payment in payments) == [first.amount, second.amount]
    assert first.amount < 0
    assert not await harness.broker.payments(harness.symbol, second.time_ms + 1)
