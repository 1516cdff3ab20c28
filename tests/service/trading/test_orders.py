from asyncio import sleep
from decimal import Decimal

import pytest

from tests.faults.rig import ORPHAN_ID
from tests.service.trading.scenes import scene

THIN = {"depth": Decimal(4), "level_ticks": 12}  # three levels lie within the collar


@scene()
async def test_an_order_that_timed_out_after_it_was_taken_is_found_and_not_sent_again(rig):
    rig.befall("submit", "timeout-after")
    await rig.aim(0.5)
    await rig.recovers()
    assert rig.statuses() == ["filled"]


@scene()
async def test_an_order_that_arrives_late_is_waited_for(rig):
    rig.weather.order_lag_ms = 3000
    rig.befall("submit", "late")
    await rig.aim(0.5)
    await rig.recovers()
    assert len(rig.sent) == 1


@scene()
async def test_an_order_that_never_arrived_is_sent_afresh_once_it_no_longer_can(rig):
    rig.befall("submit", "error")
    await rig.aim(0.5)
    await rig.recovers()
    lost, second = rig.sent
    assert second.time_ms - lost.time_ms >= 10_000
    assert rig.statuses() == ["absent", "filled"]


@scene()
async def test_a_run_of_orders_that_never_show_up_stops_ordering(rig):
    rig.weather.next["submit"].extend(["error"] * 9)
    await rig.aim(0.5, then_s=180)
    assert (rig.statuses(), rig.switches) == (["absent"] * 5, {"refused-orders"})
    assert rig.trader.switches.in_force["refused-orders"].reason.endswith("submit: error")


@scene()
async def test_nothing_more_is_sent_while_an_outcome_cannot_be_looked_up(rig):
    rig.weather.down.add("lookup")
    await rig.aim(0.5)
    await rig.aim(1, then_s=120)
    assert len(rig.sent) == 1
    rig.weather.down.clear()
    await rig.recovers()
    assert rig.exposure == pytest.approx(1, abs=0.03)


@scene()
async def test_a_crash_on_either_side_of_the_request_neither_doubles_nor_loses_the_order(rig):
    for fault, target in (("crash", 0.3), ("crash-after", 0.8)):
        rig.befall("submit", fault)
        await rig.aim(target)
        await rig.recovers()
    assert rig.starts == 3
    assert rig.statuses() == ["absent", "filled", "filled"]


@scene("spot", "perpetual")
async def test_our_own_orphan_is_cancelled_and_other_orders_are_left_alone(rig):
    orphan, foreign = rig.leave_order(ORPHAN_ID), rig.leave_order("placed-by-hand")
    await sleep(35)
    assert (orphan.status, foreign.status) == ("cancelled", "open")


@scene("perpetual", execution={"reconcile_interval_s": 600})
async def test_orphans_are_sought_at_start_and_on_reconnecting(rig):
    for cause in (rig.kill, lambda: setattr(rig.venue, "reconnects", 1)):
        orphan = rig.leave_order(ORPHAN_ID)
        cause()
        await sleep(10)
        assert orphan.status == "cancelled"


@scene("spot", "perpetual", terms=THIN)
async def test_what_a_cancelled_order_filled_is_booked(rig):
    rig.weather.leaves_orders_resting = True
    await rig.aim(0.2)
    rig.engine.report_delay_ms = 8000
    rig.listing.markets[0].depth = Decimal(1)
    rig.move(1.0001)  # a little more fills, and shows only after the cancel
    await rig.until(lambda: "cancelled" in rig.statuses())
    assert rig.trader.ledger.position == rig.held == 15


@scene("spot", "perpetual")
async def test_a_part_filled_exit_is_cancelled_at_its_deadline_and_the_rest_planned_afresh(rig):
    await rig.aim(0.2)
    rig.weather.leaves_orders_resting = True
    market = rig.listing.markets[0]
    market.depth, market.level_ticks = THIN.values()
    rig.move(1)
    await rig.aim(0)
    await rig.until(lambda: "cancelled" in rig.statuses(), within_s=5)
    rig.move(1)
    await rig.recovers()
    assert [order.quantity for order in rig.sent[:3]] == [20, -20, -8]
    assert rig.held == 0


@scene(terms=THIN)
async def test_a_thin_book_fills_nothing_past_the_collar(rig):
    await rig.aim(1, then_s=60)
    assert rig.held == 12
    assert max(trade.price for trade in rig.engine.trades) <= Decimal("100.31")


@scene()
async def test_a_fill_that_is_shown_twice_or_again_after_a_restart_is_booked_once(rig):
    rig.weather.repeats_fills = True
    rig.befall("lookup", "crash-after")
    await rig.aim(0.5)
    await rig.recovers()
    assert rig.trader.ledger.fills == len(rig.engine.trades) == 1


@scene()
async def test_a_position_that_shows_before_its_fill_is_not_taken_for_a_strangers(rig):
    rig.engine.report_delay_ms = 40_000
    await rig.aim(0.5)
    await rig.recovers()
    assert (rig.trader.ledger.fills, rig.switches) == (1, set())


@scene("spot", terms={"fee_currency": "received"})
async def test_a_fee_in_the_coin_leaves_less_to_sell(rig):
    await rig.aim(0.79)
    assert rig.trader.ledger.position == rig.held == Decimal("78.9605")
    await rig.aim(0)
    assert [order.quantity for order in rig.sent] == [79, Decimal("-78.96")]
    assert rig.statuses() == ["filled", "filled"]


@scene("spot", terms={"fee_currency": "received"})
async def test_dust_is_shown_and_neither_blocks_a_flatten_nor_is_tried_again(rig):
    await rig.aim(0.79)
    rig.command("halt")
    await rig.recovers()
    assert len(rig.sent) == 2
    assert rig.run.status(ready=True).books[0].dust == 0.0005


@scene("spot", "perpetual", terms={"lot_step": Decimal(1), "min_notional": 300}, book={"band": 0})
async def test_sizes_are_whole_lots_and_a_change_under_the_minimum_is_skipped(rig):
    await rig.aim(0.498)
    await rig.aim(0.52, then_s=65)
    assert [order.quantity for order in rig.sent] == [50]
    assert rig.trader.state.decision.limits == "minimum-size"


@scene("perpetual", terms={"multiplier": Decimal(10)})
async def test_an_order_counts_contracts_and_not_coins(rig):
    await rig.aim(0.5)
    assert rig.held == 5


@scene("spot", "perpetual", terms={"max_quantity": Decimal(30)})
async def test_a_trade_past_the_largest_order_is_sliced_to_its_end(rig):
    await rig.aim(0.8)
    assert [order.quantity for order in rig.sent] == [30, 30, 20]


@scene("perpetual", terms={"max_quantity": Decimal(10)})
async def test_slow_slices_do_not_keep_the_book_from_its_marks_or_its_stop(rig):
    rig.engine.fill_delay_ms = 3000
    await rig.aim(1, then_s=0)
    await rig.until(lambda: rig.stops)
    assert rig.held <= 40


@scene("perpetual", "future")
async def test_a_reversal_closes_with_a_reduce_only_order_and_then_opens(rig):
    await rig.aim(0.5)
    await rig.aim(-0.5)
    assert [order.reduce_only for order in rig.sent] == [False, True, False]
    assert rig.exposure == pytest.approx(-0.5, abs=0.02)


@scene("perpetual")
async def test_a_reversal_whose_first_fill_shows_that_the_price_has_jumped_is_sized_anew(rig):
    await rig.aim(1)
    rig.weather.ambushes["submit"] = lambda: rig.move(1.15)
    await rig.aim(-1, then_s=10)
    assert rig.exposure == pytest.approx(-1, abs=0.01)


@scene("spot")
async def test_a_negative_target_on_spot_is_flat(rig):
    await rig.aim(0.5)
    await rig.aim(-1)
    assert (rig.held, rig.trader.state.decision.limits) == (0, "long-only")


@scene("perpetual", terms={"min_notional": 1000}, book={"band": 0})
async def test_a_sale_that_its_collar_takes_under_the_minimum_is_skipped(rig):
    await rig.aim(-0.1001, then_s=60)
    assert (rig.sent, rig.switches) == ([], set())
    await rig.aim(-0.101)
    assert rig.held == Decimal("-10.1")
