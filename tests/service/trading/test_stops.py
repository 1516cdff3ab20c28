from asyncio import sleep
from decimal import Decimal

import pytest

from tests.service.trading.scenes import DERIVATIVES, NO_DAILY_LIMIT, scene


@scene(*DERIVATIVES)
async def test_the_stop_is_resized_with_the_position_and_removed_with_it(rig):
    for target in (1, 0.5, -0.7):
        await rig.aim(target)
        assert [stop.quantity for stop in rig.stops] == [-rig.held]
    await rig.aim(0)
    assert rig.stops == []


@scene("perpetual")
async def test_the_stop_follows_the_peak_up_and_never_down(rig):
    await rig.aim(1)
    prices = []
    for factor in (1, 1.1, 0.98):
        rig.move(factor)
        await sleep(10)
        prices += [float(stop.stop_price) for stop in rig.stops]
    assert prices == pytest.approx([80, 88, 88], abs=0.2)


@scene(*DERIVATIVES, risk=NO_DAILY_LIMIT)
async def test_the_stop_guards_a_dead_host_and_its_fill_latches_the_drawdown_switch(rig):
    await rig.aim(1)
    rig.downtime_s = 30
    rig.kill()
    rig.move(0.79)
    rig.move(1.3)
    assert rig.held == 0
    await rig.recovers()
    assert (rig.held, rig.switches) == (0, {"drawdown"})


@scene("perpetual")
async def test_a_stop_that_fires_on_a_wick_latches_even_if_it_fills_at_no_loss(rig):
    await rig.aim(1)
    rig.engine.fill_delay_ms = 200
    rig.move(0.75)
    rig.move(1 / 0.75)
    await rig.recovers()
    assert (rig.held, rig.switches, rig.drawdown < 0.01) == (0, {"drawdown"}, True)


@scene("perpetual")
async def test_the_old_stop_stays_and_no_risk_is_added_until_a_new_one_rests(rig):
    await rig.aim(0.5)
    (old,) = rig.stops
    rig.befall("submit", None, *["refusal"] * 8)
    await rig.aim(0.7)
    await rig.aim(1)
    assert (rig.stops, rig.switches) == ([old], {"unprotected"})
    assert rig.exposure == pytest.approx(0.7, abs=0.01)
    await rig.recovers()
    assert rig.exposure == pytest.approx(1, abs=0.01)


@scene("perpetual")
async def test_a_venue_that_acknowledges_stops_and_then_drops_them_is_given_no_more_risk(rig):
    await rig.aim(0.5)
    for tenth in range(600):
        for stop in rig.stops:
            rig.engine.cancel(stop)
        rig.listing.target = 1 if tenth > 400 else 0.5
        await sleep(0.1)
    assert (rig.held, rig.switches) == (50, {"unprotected"})
    await rig.recovers()


@scene(*DERIVATIVES)
async def test_a_stop_that_someone_cancels_is_placed_again(rig):
    await rig.aim(1)
    rig.engine.cancel(rig.stops[0])
    await sleep(35)
    assert [stop.quantity for stop in rig.stops] == [-rig.held]


@scene("future")
async def test_a_stop_that_made_way_for_an_exit_that_failed_is_placed_again_at_once(rig):
    await rig.aim(1)
    rig.befall("submit", "refusal")
    await rig.aim(0, then_s=2)
    assert [stop.quantity for stop in rig.stops] == [-rig.held] == [-49]


@scene("future")
async def test_a_flatten_waits_for_a_stop_that_may_yet_arrive_and_outlive_the_position(rig):
    rig.befall("submit", None, "late")
    await rig.aim(1, then_s=0)
    await rig.until(lambda: rig.weather.seen["late"])
    rig.command("halt")
    await rig.until(lambda: not rig.held)
    for _ in range(100):
        assert rig.stops == []
        await sleep(0.1)


@scene("perpetual")
async def test_a_slow_flatten_leaves_its_stop_in_place_until_flat(rig):
    await rig.aim(1)
    (stop,) = rig.stops
    rig.listing.markets[0].depth = Decimal(4)
    rig.command("halt")
    while rig.held:
        assert rig.stops == [stop]
        rig.move(1)
        await sleep(1)
    await sleep(2)
    assert rig.stops == []
