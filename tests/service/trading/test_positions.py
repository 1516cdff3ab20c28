from asyncio import sleep
from decimal import Decimal

import pytest

from adapters.market import ZERO
from tests.faults.world import MIDNIGHT_MS
from tests.service.trading.scenes import DERIVATIVES, NO_DAILY_LIMIT, scene


@scene()
async def test_a_restart_keeps_the_position_and_sends_nothing(rig):
    await rig.aim(0.5)
    orders = len(rig.engine.orders)
    rig.kill()
    await rig.recovers()
    assert len(rig.engine.orders) == orders


@scene()
async def test_a_position_that_cannot_be_read_is_not_taken_for_flat(rig):
    await rig.aim(0.5)
    rig.weather.down.add("position")
    await rig.aim(0.8, then_s=120)
    assert len(rig.sent) == 1
    assert rig.trader.ledger.position == rig.held


@scene(risk=NO_DAILY_LIMIT)
async def test_a_restart_remembers_the_peak_the_last_target_and_the_latch(rig):
    await rig.aim(1)
    for factor in (1.1, 0.9):
        rig.move(factor)
        await sleep(10)
    rig.command("hold")
    before = rig.trader.losses.marks.peak, rig.drawdown, rig.trader.state.previous_target
    rig.kill()
    await rig.until(lambda: rig.run)
    assert before == (rig.trader.losses.marks.peak, rig.drawdown, rig.trader.state.previous_target)
    assert (rig.drawdown, rig.switches) == (pytest.approx(0.1, abs=0.005), {"operator-hold"})


@scene(*DERIVATIVES)
async def test_a_liquidation_stops_ordering_and_is_not_bought_back(rig):
    await rig.aim(1)
    rig.engine.liquidate(rig.world.symbol(rig.listing))
    await rig.recovers()
    assert (rig.held, rig.switches) == (0, {"unexplained-position"})
    rig.command("resume")
    await sleep(3)
    assert rig.exposure == pytest.approx(1, abs=0.03)


@scene("perpetual")
async def test_a_manual_trade_is_guarded_and_flattened_but_not_traded_against(rig):
    await rig.aim(0.5)
    rig.engine.trade_manually("a", 20)
    await rig.recovers()
    assert (rig.held, rig.stops[0].quantity, rig.switches) == (70, -70, {"unexplained-position"})
    rig.command("halt")
    await sleep(2)
    assert rig.held == 0


@scene(execution={"reconcile_interval_s": 1, "mark_interval_s": 1})
async def test_a_position_that_lags_its_fills_raises_no_alarm(rig):
    rig.weather.position_lag_ms = 3000
    for target in (0.5, 1, 0):
        await rig.aim(target, then_s=10)
    assert rig.latched() == []


@scene("spot")
async def test_a_flatten_sells_no_coin_twice_while_the_balance_lags(rig):
    await rig.aim(0.2, then_s=10)
    rig.weather.position_lag_ms = 3000
    market = rig.listing.markets[0]
    market.depth, market.level_ticks = Decimal(4), 12
    rig.move(1)
    rig.command("halt")
    await sleep(0.5)
    rig.move(1)
    await sleep(10)
    assert [order.quantity for order in rig.sent] == [20, -20, -8]


@scene("spot", risk=NO_DAILY_LIMIT)
async def test_a_sale_that_filled_while_we_were_down_is_booked_before_the_price_is_read(rig):
    await rig.aim(1)
    rig.downtime_s = 60
    rig.befall("submit", "crash-after")
    await rig.aim(0)
    rig.move(0.5)
    await rig.recovers()
    assert rig.latched() == []


@scene("perpetual")
async def test_a_rally_after_a_sale_that_is_not_yet_booked_is_no_peak_and_no_withdrawal(rig):
    await rig.aim(1)
    rig.engine.report_delay_ms = 40_000
    await rig.aim(0)
    rig.move(1.3)
    await rig.recovers()
    assert (rig.latched(), rig.drawdown) == ([], pytest.approx(0, abs=0.002))


@scene("future", seconds_to_midnight=90)
async def test_a_roll_is_netted_with_the_rebalance_and_its_gap_is_no_loss(rig):
    await rig.aim(-1, then_s=35)
    await rig.aim(-0.5, then_s=40)  # the last bar before the break
    assert [(order.symbol, order.quantity) for order in rig.sent] == [
        ("a-front", -49),
        ("a-front", 49),
        ("a-next", -23),
    ]
    assert (rig.latched(), rig.drawdown) == ([], pytest.approx(0, abs=0.005))
    await rig.recovers()


@scene("future", seconds_to_midnight=90)
async def test_a_held_book_leaves_the_old_contract_and_opens_no_new_one(rig):
    await rig.aim(1)
    rig.command("hold")
    await sleep(100)
    assert (rig.held, rig.trader.ledger.symbol) == (0, "a-next")


@scene("future", seconds_to_midnight=90, mode="paper")
async def test_a_flat_book_leaves_a_contract_that_expired_while_it_was_down(rig):
    rig.listing.markets[0].expiry_ms = MIDNIGHT_MS
    rig.downtime_s = 120
    rig.kill()
    await sleep(130)
    await rig.aim(0.5)
    assert (rig.trader.ledger.symbol, rig.trader.ledger.position) == ("a-next", 23)


@scene()
async def test_a_stop_signal_settles_the_order_in_flight_and_leaves_position_and_stop(rig):
    rig.befall("submit", "timeout-after")
    rig.befall("lookup", "error")
    await rig.aim(1)
    await rig.stop()
    assert rig.statuses() == ["filled"]
    assert [-stop.quantity for stop in rig.stops] == [rig.held] * (rig.listing.kind != "spot")
    assert rig.exposure == pytest.approx(1, abs=0.03)


@scene("perpetual", terms={"funding_every_ms": 30_000})
async def test_funding_is_booked_once_even_from_a_time_when_we_were_down(rig):
    await rig.aim(1, then_s=60)
    rig.downtime_s = 100
    rig.kill()
    await sleep(110)
    await rig.recovers()
    assert rig.trader.ledger.funding == sum(paid.amount for paid in rig.engine.fundings) < -4


@scene()
async def test_a_slow_look_up_does_not_make_a_lagging_position_seem_to_have_lasted(rig):
    await rig.aim(0.5)
    rig.weather.down.add("position")  # so that these are the only two readings
    price = rig.trader.state.price
    await rig.trader.reconciler.explain(ZERO, price)
    rig.weather.next["lookup"].extend(["slow"] * 3)
    await rig.trader.reconciler.explain(ZERO, price)
    assert rig.trader.reconciler.in_doubt
    assert rig.latched() == []


@scene("future", seconds_to_midnight=90)
async def test_a_roll_that_a_restart_finds_half_done_does_not_reopen_an_outdated_position(rig):
    await rig.aim(-1, then_s=35)
    await rig.aim(1)  # the last bar before the break
    rig.world.set_feed(rig.listing, "stalled")
    await rig.until(lambda: rig.trader.ledger.symbol == "a-next")
    rig.trader.page.secure()
    rig.downtime_s = 20
    rig.kill()
    await sleep(35)
    assert rig.held == 0
    rig.world.set_feed(rig.listing, "flowing")
    await rig.recovers()
