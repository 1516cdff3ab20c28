"""When each kill switch comes on, what it allows, and what clears it."""

from asyncio import sleep
from decimal import Decimal

import pytest

from adapters.times.wall_clock import wall_ms
from tests.faults.world import NOT_A_NUMBER
from tests.service.trading.scenes import NO_DAILY_LIMIT, scene


def drop_stops(rig):
    """Leave it to the daemon, and not the venue, to act on a loss."""
    rig.lose_stop()
    for book in rig.judge.books.values():
        for stop in book.stops():
            rig.engine.cancel(stop)


@scene(target=1, risk=NO_DAILY_LIMIT)
async def test_drawdown_counts_from_the_peak_and_only_a_resume_starts_a_new_one(rig):
    for factor in (1.3, 0.83):
        rig.move(factor)
        await sleep(12)
    assert (rig.drawdown, rig.switches) == (pytest.approx(0.17, abs=0.005), set())
    rig.move(0.95)  # which leaves a profit on the capital
    await sleep(40)
    assert (rig.is_flat, rig.switches) == (True, {"drawdown"})
    rig.command("resume")
    await sleep(10)
    assert (rig.exposure, rig.drawdown) == (pytest.approx(1, abs=0.03), pytest.approx(0, abs=0.002))


@scene("binance", "okx", target=1, seconds_to_turn=45)
async def test_a_days_loss_flattens_between_bars_and_only_the_next_day_clears_it(rig):
    drop_stops(rig)
    rig.move(0.94)
    await rig.flattens(within_s=7)
    rig.command("resume")
    await sleep(25)
    assert (rig.is_flat, rig.switches) == (True, {"daily-loss"})
    await sleep(30)
    assert (rig.exposure, rig.switches) == (pytest.approx(1, abs=0.01), set())


@scene(target=1)
async def test_a_forward_step_of_the_clock_does_not_clear_a_days_loss(rig):
    rig.move(0.94)
    await rig.until(lambda: "daily-loss" in rig.switches)
    rig.set_clock(86_400_000)
    await sleep(20)
    rig.kill()
    await sleep(20)
    assert (rig.is_flat, rig.switches) == (True, {"daily-loss"})


@scene("binance", target=1)
async def test_a_crash_between_latch_and_exit_undoes_neither(rig):
    drop_stops(rig)
    rig.befall("order", "crash")
    rig.move(0.9)
    await rig.until(lambda: not rig.daemon)
    rig.move(1 / 0.9)
    await rig.calms()
    assert (rig.is_flat, rig.switches) == (True, {"daily-loss"})


@scene("bybit", "ibkr", target=0.5)
async def test_an_account_that_cannot_be_valued_may_shrink_its_position_but_not_add(rig):
    rig.spell("empty" if rig.world.is_ib else "error", "balance")
    await rig.aim(1, then_s=10)
    assert (rig.exposure, rig.switches) == (pytest.approx(0.5, abs=0.01), {"unvalued"})
    await rig.aim(0.2, then_s=10)
    assert rig.exposure == pytest.approx(0.2, abs=0.01)
    await rig.calms()


@scene("okx", target=0.5)
async def test_an_unusable_target_holds_the_position_until_a_good_one_comes(rig):
    for target in (NOT_A_NUMBER, 3.0):
        await rig.aim(target)
        assert (len(rig.sent), rig.switches) == (1, {"model-output"})
    await rig.aim(1)
    assert (len(rig.sent), rig.switches) == (2, set())


@scene()
async def test_a_run_of_refusals_stops_ordering_for_a_while(rig):
    rig.spell("refusal", "order")
    await rig.aim(1, then_s=0)
    await rig.until(lambda: rig.switches)
    await sleep(10)
    assert (len(rig.sent), rig.switches) == (5, {"refused-orders"})
    await rig.calms()


@scene("bybit", terms={"max_quantity": Decimal(2)}, risk={"max_orders_per_minute": 4})
async def test_too_many_orders_stop_ordering_but_not_an_exit(rig):
    await rig.aim(1, then_s=20)
    assert (rig.held, rig.switches) == (24, {"order-rate"})  # 4 orders, and two for each of 4 bars
    rig.command("halt")
    await rig.flattens(within_s=10)


@scene("binanceusdm", target=-1, risk=NO_DAILY_LIMIT)
async def test_a_position_that_drifts_a_tenth_past_the_cap_is_trimmed_between_bars(rig):
    rig.world.set_feed(rig.listing, "stalled")
    rig.move(1.04)
    await sleep(10)
    assert rig.exposure == pytest.approx(-1.08, abs=0.01)
    rig.move(1.02)
    await sleep(10)
    assert rig.exposure == pytest.approx(-1, abs=0.01)


@scene(target=1)
async def test_a_hold_keeps_the_position_but_a_loss_still_flattens_it(rig):
    rig.command("hold")
    await rig.aim(0)
    assert len(rig.sent) == 1
    drop_stops(rig)
    rig.move(0.9)
    await rig.flattens(within_s=8)


@scene("bybit")
async def test_a_resume_that_was_overtaken_by_a_second_halt_clears_nothing(rig):
    rig.command("halt")
    await sleep(1)
    issued_ms = wall_ms()
    await sleep(1)
    rig.command("halt")
    assert not rig.command("resume", issued_ms=issued_ms).ok
    assert rig.switches == {"operator"}


@scene(("okx", "okx"), target=1)
async def test_the_accounts_loss_flattens_every_book_and_one_books_loss_only_itself(rig):
    other = rig.world.listings[1]
    rig.move(0.93)
    await sleep(10)
    assert rig.held == 0 < rig.world.position(other)
    rig.move(0.96, other)
    await sleep(10)
    assert rig.world.position(other) == 0
    assert "daily-loss" in rig.daemon.status().risk.switches


@scene(("bybit", "bybit"))
async def test_one_books_broken_policy_does_not_stall_another(rig):
    rig.listing.target, rig.world.listings[1].target = 1, NOT_A_NUMBER
    await sleep(15)
    assert (rig.exposure, rig.switches) == (pytest.approx(1, abs=0.01), set())
    assert set(rig.daemon.status().books[1].risk.switches) == {"model-output"}
