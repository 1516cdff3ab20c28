"""Late bars, wrong clocks and a full disk."""

import asyncio
import gc
from asyncio import sleep

import pytest

from service.journal.rows import OrderRecord
from tests.service.trading.scenes import scene


@scene("binance", "okx")
async def test_a_silent_feed_adds_no_risk_until_bars_come_again(rig):
    rig.command("hold")
    await rig.aim(1)
    rig.world.set_feed(rig.listing, "stalled")
    await sleep(60)
    rig.command("resume")
    await sleep(10)
    assert (rig.held, rig.switches) == (0, {"stale-bars"})
    await rig.calms()
    assert rig.held > 0


@scene("binance", "bybit")
async def test_bars_that_come_after_an_outage_are_all_decided_on_and_only_the_newest_traded(rig):
    decisions = rig.status.decisions
    rig.world.set_feed(rig.listing, "stalled")
    for target in (1, -1, 0.9, 0.3):
        await rig.aim(target)
    rig.world.set_feed(rig.listing, "flowing")
    await rig.aim(0.3)
    assert (rig.status.decisions - decisions, len(rig.sent)) == (5, 1)
    assert rig.exposure == pytest.approx(0.3, abs=0.01)


@scene("binance", "okx")
async def test_a_restart_trades_the_bar_that_it_missed_and_not_its_unfinished_old_target(rig):
    rig.downtime_s = 20
    await rig.aim(1, then_s=-0.01)
    rig.befall("position", "crash")
    await sleep(1)
    await rig.aim(0.3, then_s=10)
    assert (rig.starts, len(rig.sent), rig.exposure) == (2, 1, pytest.approx(0.3, abs=0.01))


@scene("bybit", target=0.5)
async def test_a_restart_does_not_trade_an_old_target_while_a_newer_bar_is_on_its_way(rig):
    rig.downtime_s = 20
    rig.befall("order", "crash")
    await rig.aim(0)
    rig.world.set_feed(rig.listing, "stalled")
    await rig.aim(0.5, then_s=25)
    await rig.calms()
    assert (rig.starts, len(rig.sent)) == (2, 1)


@scene("okx", "ibkr")
async def test_a_skewed_clock_makes_no_bar_stale(rig):
    for skew_ms, target in ((300_000, 0.5), (-300_000, 1)):
        rig.set_clock(skew_ms)
        await rig.aim(target)
        assert rig.exposure == pytest.approx(target, abs=0.03)
    assert rig.latched() == []


@scene("ibkr", seconds_to_turn=90)
async def test_the_venues_clock_says_when_the_market_is_shut_and_that_is_not_stale(rig):
    rig.set_clock(-50_000)
    await rig.aim(1, then_s=70)
    (trade,) = rig.engine.trades
    assert trade.time_ms >= rig.world.turn_ms
    assert (rig.statuses(), rig.latched()) == (["filled"], [])


@scene("binance", "okx")
async def test_a_full_disk_stops_new_orders_and_loses_no_row(rig):
    rig.disk.fill()
    await rig.aim(1, then_s=60)
    assert rig.sent == []
    await rig.calms()
    assert rig.disk.rows("SELECT count(*) FROM decisions") == [(rig.status.decisions,)]
    assert (rig.held > 0, "order-rate" in rig.latched()) == (True, False)


@scene(target=1)
async def test_a_full_disk_does_not_stop_an_exit(rig):
    rig.disk.fill()
    rig.command("halt")
    await rig.flattens(within_s=2)
    await rig.calms()


@scene(target=1)
async def test_an_exit_that_the_journal_lost_is_booked_at_the_next_start_and_halts_it(rig):
    rig.set_clock(-50_000)
    rig.disk.fill()
    rig.command("halt")
    await sleep(1)
    rig.kill()
    await rig.calms()
    assert (rig.is_flat, rig.switches) == (True, {"unexplained-position"})


@scene("bybit")
async def test_a_fill_that_comes_as_the_disk_fills_still_gets_its_stop(rig):
    rig.engine.on_trade.append(lambda *_: rig.disk.fill())
    await rig.aim(1)
    assert [stop.quantity for stop in rig.stops] == [-rig.held]


@scene("bybit", target=1)
async def test_faults_and_reconnects_leave_no_task_behind_and_few_records(rig):
    def counts():
        gc.collect()
        return len(asyncio.all_tasks()), sum(type(x) is OrderRecord for x in gc.get_objects())

    tasks, records = counts()
    rig.spell("error", rate=0.05)
    for bar in range(60):
        rig.line.hang_up()
        await rig.aim(0.5 + bar % 2 * 0.1)
    await rig.calms(at_least_s=7)
    assert len(rig.sent) > 30
    assert counts()[0] <= tasks + 2
    assert counts()[1] <= records + 250


@scene("bybit")
async def test_a_clock_that_is_set_back_does_not_crowd_old_orders_into_one_minute(rig):
    for bar in range(40):
        await rig.aim(0.3 + bar % 2 * 0.3)
    rig.set_clock(-3_600_000)
    await rig.aim(1)
    assert (len(rig.sent), rig.latched()) == (41, [])


@scene("okx")
async def test_a_reason_that_is_not_utf_8_blocks_no_commit(rig):
    rig.command("hold", reason="caf\udce9")
    rig.command("resume")
    await rig.aim(0.5)
    assert rig.statuses() == ["filled"]


@scene(("bybit", "bybit"))
async def test_a_halt_that_missed_the_disk_goes_with_the_next_commit(rig):
    rig.disk.fill()
    rig.command("hold", "a")
    rig.disk.free()
    await rig.aim(0)
    rig.kill()
    await sleep(10)
    assert rig.switches == {"operator-hold"}
