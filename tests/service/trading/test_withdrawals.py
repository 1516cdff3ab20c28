"""Orders that wait for a venue's rate limit, while the world moves on."""

import asyncio

from tests.service.trading.scenes import scene


async def waiting_order(rig, target, wait_s):
    rig.weather.order_wait_s = wait_s
    await rig.aim(target, then_s=0)
    await rig.until(rig.trader.execution.in_flight)


@scene()
async def test_new_risk_does_not_go_out_after_a_halt_that_came_as_it_waited(rig):
    await waiting_order(rig, 1, wait_s=3)
    rig.command("halt")
    await asyncio.sleep(20)
    assert (rig.sent, rig.statuses()) == ([], ["withdrawn"])


@scene(risk={"max_refused_orders": 1})
async def test_new_risk_that_waited_too_long_is_sized_again_and_is_no_refusal(rig):
    await waiting_order(rig, 0.5, wait_s=12)
    rig.weather.order_wait_s = 0
    await asyncio.sleep(20)
    assert (rig.statuses(), rig.latched()) == (["withdrawn", "filled"], [])


@scene()
async def test_slow_answers_before_an_order_count_towards_the_age_of_its_price(rig):
    rig.weather.next["account"].extend(["slow", "slow"])
    await waiting_order(rig, 0.5, wait_s=3)
    rig.weather.order_wait_s = 0
    await asyncio.sleep(40)
    assert rig.statuses() == ["withdrawn", "filled"]


@scene()
async def test_a_flatten_goes_out_however_long_it_waited(rig):
    await rig.aim(0.5)
    rig.weather.order_wait_s = 20
    rig.command("halt")
    await rig.until(lambda: not rig.held)
    assert "withdrawn" not in rig.statuses()


@scene()
async def test_a_hold_that_comes_as_a_reduction_waits_keeps_the_position(rig):
    await rig.aim(0.5)
    held = rig.held
    await waiting_order(rig, 0, wait_s=3)
    rig.command("hold")
    await asyncio.sleep(20)
    assert (rig.held, rig.statuses()) == (held, ["filled", "withdrawn"])


@scene("perpetual")
async def test_a_stop_that_is_waiting_gives_way_to_a_flatten(rig):
    await waiting_order(rig, 1, wait_s=3)
    await rig.until(lambda: rig.trader.protection.stops())
    rig.command("halt")
    await rig.recovers()
    query = "SELECT reason, status FROM orders ORDER BY id"
    outcomes = [("target", "filled"), ("stop", "withdrawn"), ("flatten", "filled")]
    assert rig.disk.connection.execute(query).fetchall() == outcomes
