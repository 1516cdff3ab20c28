import asyncio
import gc
import math
from asyncio import sleep

import pytest

from adapters.market import ZERO, Payment
from service.journal.rows import Decision, OrderRecord
from service.status import Switch
from tests.faults.world import MIDNIGHT_MS
from tests.service.trading.scenes import scene


@scene()
async def test_a_silent_feed_adds_no_risk_until_bars_come_again(rig):
    rig.command("hold")
    await rig.aim(1)
    rig.world.set_feed(rig.listing, "stalled")
    await sleep(50)
    rig.command("resume")
    await sleep(20)
    assert (rig.held, rig.switches) == (0, {"stale-bars"})
    rig.world.set_feed(rig.listing, "flowing")
    await sleep(3)
    assert (rig.held > 0, rig.switches) == (True, set())


@scene()
async def test_bars_that_come_after_an_outage_are_all_decided_on_and_only_the_newest_traded(rig):
    decisions = rig.trader.state.decisions
    rig.world.set_feed(rig.listing, "stalled")
    for target in (1, -1, 0.9, 0.3):
        await rig.aim(target)
    rig.world.set_feed(rig.listing, "flowing")
    await sleep(3)
    assert (rig.trader.state.decisions - decisions, len(rig.sent)) == (4, 1)
    assert rig.exposure == pytest.approx(0.3, abs=0.01)


@scene()
async def test_a_restart_trades_the_bar_that_it_missed_and_not_its_unfinished_old_target(rig):
    rig.downtime_s = 20
    rig.befall("account", "crash")
    await rig.aim(1)
    await rig.aim(0.3, then_s=10)
    assert (rig.starts, len(rig.sent), rig.exposure) == (2, 1, pytest.approx(0.3, abs=0.01))


@scene()
async def test_a_restart_does_not_trade_an_old_target_while_a_newer_bar_is_on_its_way(rig):
    await rig.aim(0.5)
    rig.downtime_s = 20
    rig.befall("submit", "crash")
    await rig.aim(0)
    rig.world.set_feed(rig.listing, "stalled")
    await rig.aim(0.5, then_s=25)
    rig.world.set_feed(rig.listing, "flowing")
    await rig.recovers()
    assert (rig.starts, len(rig.sent)) == (2, 1)


@scene("perpetual")
async def test_a_bar_that_is_not_all_numbers_is_missing_and_blocks_nothing(rig):
    await rig.aim(math.nan)
    await rig.aim(0.5)
    await rig.recovers()
    assert rig.held == 50


@scene("perpetual")
async def test_a_skewed_clock_makes_no_bar_stale(rig):
    for skew_ms, target in ((120_000, 0.5), (-120_000, 1)):
        rig.set_clock(skew_ms)
        await rig.aim(target)
        assert rig.exposure == pytest.approx(target, abs=0.01)
    assert rig.latched() == []


@scene("future", seconds_to_midnight=90)
async def test_the_venues_clock_says_when_the_market_is_shut_and_that_is_not_stale(rig):
    rig.set_clock(-50_000)
    await sleep(50)
    await rig.aim(1, then_s=40)
    (order,) = rig.engine.trades
    assert (order.time_ms >= MIDNIGHT_MS, rig.statuses(), rig.latched()) == (True, ["filled"], [])


@scene()
async def test_a_full_disk_stops_new_orders_and_loses_no_row(rig):
    rig.disk.fill()
    await rig.aim(1, then_s=60)
    assert rig.sent == []
    rig.disk.free()
    await rig.recovers()
    (decisions,) = rig.disk.connection.execute("SELECT count(*) FROM decisions").fetchone()
    assert (decisions, rig.held > 0) == (len(rig.listing.bars), True)


@scene()
async def test_a_full_disk_does_not_stop_a_flatten(rig):
    await rig.aim(1)
    rig.disk.fill()
    rig.move(0.9)
    await sleep(10)
    assert rig.held == 0
    rig.disk.free()
    await rig.recovers()


@scene()
async def test_a_flatten_that_the_journal_lost_halts_the_next_start_and_its_id_is_not_reused(rig):
    rig.set_clock(-50_000)
    await rig.aim(1)
    rig.disk.fill()
    rig.command("halt")
    await sleep(1)
    rig.kill()
    rig.disk.free()
    await rig.recovers()
    assert (rig.held, rig.switches) == (0, {"unexplained-position"})


@scene("perpetual")
async def test_a_fill_that_comes_as_the_disk_fills_still_gets_its_stop(rig):
    rig.engine.on_trade.append(lambda *_: rig.disk.fill())
    await rig.aim(1)
    assert [stop.quantity for stop in rig.stops] == [-rig.held]


@scene("perpetual")
async def test_an_hour_of_faults_and_reconnects_leaves_no_task_or_record_behind(rig):
    def counts():
        gc.collect()
        records = sum(type(each) in (OrderRecord, Decision) for each in gc.get_objects())
        return len(asyncio.all_tasks()), records

    await rig.aim(1)
    tasks, records = counts()
    rig.weather.failure_rate = 0.05
    for bar in range(240):
        rig.venue.reconnects += 1
        await rig.aim(0.5 + bar % 2 * 0.1)
    rig.weather.failure_rate = 0
    await rig.recovers()
    tasks_now, records_now = counts()
    assert len(rig.sent) > 50
    assert (tasks_now, records_now <= records) == (tasks, True)


@scene("perpetual")
async def test_a_clock_that_is_set_back_does_not_crowd_old_orders_into_one_minute(rig):
    for bar in range(40):
        await rig.aim(0.3 + bar % 2 * 0.3)
    rig.set_clock(-3_600_000)
    await rig.aim(1)
    assert (len(rig.sent), rig.latched()) == (41, [])


@scene("perpetual", execution={"mark_interval_s": 1})
async def test_orders_that_never_went_out_do_not_count_towards_the_order_rate(rig):
    rig.disk.fill()
    await rig.aim(1, then_s=60)
    rig.disk.free()
    await rig.recovers()
    assert rig.latched() == []


@scene("spot", "perpetual", seconds_to_midnight=120)
async def test_the_day_after_a_daily_loss_waits_for_the_bar_that_closed_at_midnight(rig):
    await rig.aim(1)
    rig.move(0.94)
    await rig.until(lambda: rig.world.now_ms() > MIDNIGHT_MS - 10_000, within_s=120)
    rig.world.set_feed(rig.listing, "stalled")
    await rig.aim(0.2, then_s=6)
    assert (rig.held, rig.switches) == (0, set())
    rig.world.set_feed(rig.listing, "flowing")
    await sleep(3)
    assert (len(rig.sent), rig.exposure) == (3, pytest.approx(0.2, abs=0.01))


@scene("perpetual")
async def test_a_row_that_the_journal_cannot_store_does_not_stop_a_flatten(rig):
    await rig.aim(1)
    rig.trader.page.add_payment(Payment("from the far future", 2**70, ZERO))
    rig.move(0.9)
    await sleep(10)
    assert rig.held == 0
    assert all("too large" in fault for fault in rig.judge.faults if "intent" not in fault)
    rig.judge.faults.clear()


@scene("perpetual")
async def test_a_reason_that_is_not_utf_8_blocks_no_commit(rig):
    rig.trader.switches.latch(Switch.UNVALUED, "The venue said: caf\udce9")
    await rig.aim(0.5, then_s=40)
    assert rig.statuses() == ["filled"]


@scene(("perpetual", "perpetual"))
async def test_a_halt_that_missed_the_disk_goes_with_another_books_next_commit(rig):
    rig.disk.fill()
    rig.command("hold", "a")
    rig.disk.free()
    rig.run.books[1].page.secure()
    rig.kill()
    await sleep(10)
    assert rig.switches == {"operator-hold"}
