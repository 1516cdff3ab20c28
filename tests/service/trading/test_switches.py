from asyncio import sleep
from decimal import Decimal

import pytest

from tests.faults.world import NOT_A_NUMBER
from tests.service.trading.scenes import NO_DAILY_LIMIT, scene


@scene(risk=NO_DAILY_LIMIT)
async def test_drawdown_counts_from_the_peak_and_only_a_resume_starts_a_new_one(rig):
    await rig.aim(1)
    for factor in (1.3, 0.83):
        rig.move(factor)
        await sleep(10)
    assert (rig.drawdown, rig.switches) == (pytest.approx(0.17, abs=0.005), set())
    rig.move(0.95)  # which leaves a profit on the capital
    await sleep(60)
    assert (rig.held, rig.switches) == (0, {"drawdown"})
    rig.command("resume")
    await sleep(10)
    assert (rig.exposure, rig.drawdown) == (pytest.approx(1, abs=0.03), pytest.approx(0, abs=0.002))


@scene("spot", "perpetual", seconds_to_midnight=120)
async def test_a_days_loss_flattens_between_bars_and_only_the_next_day_clears_it(rig):
    await rig.aim(1)
    rig.move(0.94)
    await sleep(5)
    rig.command("resume")
    await sleep(60)
    assert (rig.held, rig.switches) == (0, {"daily-loss"})
    await sleep(60)
    assert (rig.exposure, rig.switches) == (pytest.approx(1, abs=0.01), set())


@scene()
async def test_one_bad_tick_neither_flattens_nor_trades_nor_raises_the_peak(rig):
    await rig.aim(1)
    for ticks in ([0.5], [3], [0.97, 1, 1, 1.4], [0.5, 3]):
        rig.befall("tick", *ticks)
        await sleep(30)
    assert (rig.latched(), len(rig.sent), rig.drawdown) == ([], 1, pytest.approx(0, abs=0.002))


@scene("spot", seconds_to_midnight=32)
async def test_a_day_does_not_open_at_a_bad_tick(rig):
    await rig.aim(1, then_s=24)
    rig.befall("tick", 0.5, 3)
    await sleep(60)
    assert rig.latched() == []


@scene("spot")
async def test_a_switch_flattens_even_if_telling_of_it_fails(rig):
    await rig.aim(1)
    rig.run.journal.listeners.insert(0, lambda event: 1 / 0)
    rig.move(0.7)
    await rig.recovers()
    assert rig.held == 0


@scene("spot")
async def test_a_crash_between_latch_and_flatten_undoes_neither(rig):
    await rig.aim(1, then_s=4)
    rig.befall("position", "crash")
    rig.move(0.9)
    await rig.until(lambda: not rig.run)
    rig.move(1 / 0.9)
    await rig.recovers()
    assert (rig.held, rig.switches) == (0, {"daily-loss"})


@scene()
async def test_a_flatten_goes_on_through_refusals_and_errors_until_flat(rig):
    await rig.aim(1)
    rig.befall("submit", *["refusal"] * 40, "error", "timeout", "late")
    rig.weather.down |= {"account", "open_orders", "payments"}
    rig.command("halt")
    await rig.until(lambda: not rig.held, within_s=300)


@scene()
async def test_a_flatten_needs_no_fresh_quote(rig):
    await rig.aim(1)
    rig.weather.down.add("quote")
    rig.command("halt")
    await rig.until(lambda: not rig.held, within_s=15)


@scene()
async def test_an_account_that_cannot_be_valued_may_shrink_its_position_but_not_add(rig):
    await rig.aim(0.5)
    rig.weather.down.add("account")
    await rig.aim(1, then_s=40)
    assert (rig.exposure, rig.switches) == (pytest.approx(0.5, abs=0.01), {"unvalued"})
    await rig.aim(0.2, then_s=40)
    assert rig.exposure == pytest.approx(0.2, abs=0.01)
    rig.weather.down.clear()
    await rig.recovers()


@scene()
async def test_an_unusable_target_holds_the_position_until_a_good_one_comes(rig):
    await rig.aim(0.5)
    for target in (NOT_A_NUMBER, 3.0):
        await rig.aim(target)
        assert (len(rig.sent), rig.switches) == (1, {"model-output"})
    await rig.aim(1)
    assert (len(rig.sent), rig.switches) == (2, set())


@scene()
async def test_a_run_of_refusals_stops_ordering(rig):
    rig.weather.refusal_rate = 1
    await rig.aim(1, then_s=120)
    assert (len(rig.sent), rig.switches) == (5, {"refused-orders"})


@scene("perpetual", terms={"max_quantity": Decimal(1)}, risk={"max_orders_per_minute": 4})
async def test_too_many_orders_stop_ordering_but_not_flattening(rig):
    await rig.aim(1, then_s=60)
    assert (rig.held, rig.switches) == (12, {"order-rate"})  # 4, and two for each of 4 bars
    rig.command("halt")
    await sleep(10)
    assert rig.held == 0


@scene("perpetual", risk=NO_DAILY_LIMIT)
async def test_a_position_that_drifts_a_tenth_past_the_cap_is_trimmed_between_bars(rig):
    await rig.aim(-1)
    rig.world.set_feed(rig.listing, "stalled")
    rig.move(1.04)
    await sleep(10)
    assert rig.exposure == pytest.approx(-1.08, abs=0.01)
    rig.move(1.02)
    await sleep(10)
    assert rig.exposure == pytest.approx(-1, abs=0.01)


@scene()
async def test_a_hold_keeps_the_position_but_a_loss_still_flattens_it(rig):
    await rig.aim(1)
    rig.command("hold")
    await rig.aim(0)
    assert len(rig.sent) == 1
    rig.move(0.9)
    await sleep(10)
    assert rig.held == 0


@scene("perpetual")
async def test_a_resume_that_was_overtaken_by_a_second_halt_clears_nothing(rig):
    rig.command("halt")
    await sleep(1)
    issued_ms = rig.clock_ms()
    await sleep(1)
    rig.command("halt")
    assert not rig.command("resume", issued_ms=issued_ms).ok
    assert rig.switches == {"operator"}


@scene("perpetual")
async def test_a_resume_in_the_midst_of_a_flatten_does_not_trade_at_its_unconfirmed_price(rig):
    await rig.aim(-0.5)
    rig.befall("tick", 0.5)
    rig.weather.ambushes["position"] = lambda: rig.command("resume")
    rig.command("halt")
    await sleep(20)
    assert (rig.resumes, len(rig.sent)) == (1, 1)


@scene(("perpetual", "perpetual"))
async def test_the_accounts_loss_flattens_every_book_and_one_books_loss_only_itself(rig):
    other = rig.world.listings[1]
    await rig.aim(1)
    rig.move(0.93)
    await sleep(10)
    assert rig.held == 0 < rig.world.position(other)
    rig.move(0.96, other)
    await sleep(10)
    assert rig.world.position(other) == 0
    assert set(rig.run.portfolio.switches.own) == {"daily-loss"}


@scene(("perpetual", "perpetual"))
async def test_one_books_broken_policy_does_not_stall_another(rig):
    rig.run.books[1].keeper.policy.signals = lambda prices: 1 / 0
    await rig.aim(1)
    assert rig.exposure == pytest.approx(1, abs=0.01)
    assert set(rig.run.books[1].trader.switches.own) == {"model-output"}
    assert "division by zero" in rig.judge.faults.pop()


@scene("perpetual")
async def test_a_flatten_does_not_wait_for_the_rest_of_a_slow_reconciliation(rig):
    await rig.aim(1)
    for request in ("open_orders", "payments"):
        rig.befall(request, "timeout")
    await rig.until(lambda: rig.weather.seen["timeout"])
    rig.move(0.9)
    await rig.until(lambda: not rig.held, within_s=13)  # one timeout, and a second reading
    await rig.recovers()
