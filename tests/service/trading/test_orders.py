"""An order is sent once, sized within the venue's rules, and followed to its end."""

from asyncio import sleep
from decimal import Decimal

import pytest

from tests.faults.rig import ORPHAN_ID
from tests.faults.world import EXCHANGES, VENUES
from tests.service.trading.scenes import NO_DAILY_LIMIT, scene

THIN = {"depth": Decimal(4), "level_ticks": 12}  # three levels lie within the collar


def quantities(rig):
    return [order.quantity for order in rig.sent]


@scene()
async def test_an_order_that_timed_out_after_it_was_taken_is_found_and_not_sent_again(rig):
    rig.befall("order", "timeout-after")
    await rig.aim(0.5)
    await rig.calms()
    assert rig.statuses() == ["filled"]


@scene(*VENUES, risk=NO_DAILY_LIMIT)
async def test_an_order_that_is_acknowledged_and_shows_25_s_late_is_sent_once(rig):
    rig.delay_showing(25)
    await rig.aim(0.8)
    rig.trend = 0.999
    await sleep(45)
    await rig.calms()
    assert (rig.statuses(), rig.switches) == (["filled"], set())


@scene("binanceusdm", "bybit", "okx-spot")
async def test_an_order_that_got_no_answer_and_shows_25_s_late_is_sent_once(rig):
    rig.delay_showing(25)
    rig.befall("order", "error-after")
    await rig.aim(0.4, then_s=45)
    await rig.calms()
    assert (rig.statuses(), rig.switches) == (["filled"], set())


@scene("binanceusdm", "okx", risk=NO_DAILY_LIMIT)
async def test_a_request_that_reached_the_venue_twice_is_booked_and_trimmed_to_the_cap(rig):
    rig.befall("order", "repeated")
    await rig.aim(1, then_s=1)
    rig.trend = 0.9995
    assert rig.exposure > 1.9
    await rig.until(lambda: rig.exposure < 1.1, within_s=45)
    await rig.calms()


@scene()
async def test_an_order_that_never_arrived_is_sent_afresh_once_it_no_longer_can(rig):
    rig.befall("order", "error")
    await rig.aim(0.5)
    await rig.calms()
    lost, second = rig.sent
    assert second.time_s - lost.time_s >= 10
    assert rig.statuses() == ["absent", "filled"]


@scene("binance", "bybit")
async def test_an_outage_of_the_order_endpoint_stops_ordering_and_clears_by_itself(rig):
    rig.spell("error", "order")
    await rig.aim(0.5, then_s=90)
    assert (rig.statuses()[:5], rig.latched()) == (["absent"] * 5, ["refused-orders"])
    await rig.calms()
    assert rig.exposure == pytest.approx(0.5, abs=0.01)


@scene("binance", "okx")
async def test_nothing_more_is_sent_while_an_outcome_cannot_be_looked_up(rig):
    rig.spell("error", "lookup", "trades")
    await rig.aim(0.5)
    await rig.aim(1, then_s=60)
    assert len(rig.sent) == 1
    await rig.calms()
    assert rig.exposure == pytest.approx(1, abs=0.03)


@scene()
async def test_a_crash_on_either_side_of_the_request_neither_doubles_nor_loses_the_order(rig):
    for fault, target in (("crash", 0.3), ("crash-after", 0.8)):
        rig.befall("order", fault)
        await rig.aim(target)
        await rig.calms()
    assert rig.starts == 3
    assert rig.statuses() == ["absent", "filled", "filled"]


@scene(*EXCHANGES[::2])
async def test_our_own_orphan_is_cancelled_and_other_orders_are_left_alone(rig):
    orphan, foreign = rig.leave_order(ORPHAN_ID), rig.leave_order("byhand")
    await sleep(35)
    assert (orphan.status, foreign.status) == ("cancelled", "open")


@scene("bybit", execution={"reconcile_interval_s": 600})
async def test_orphans_are_sought_at_start_and_on_reconnecting(rig):
    for cause in (rig.kill, rig.line.hang_up):
        orphan = rig.leave_order(ORPHAN_ID)
        cause()
        await sleep(12)
        assert orphan.status == "cancelled"


@scene("okx-spot", "binanceusdm", terms=THIN)
async def test_a_thin_book_fills_nothing_past_the_collar_and_the_rest_is_planned_afresh(rig):
    await rig.aim(0.3, then_s=0.5)
    assert rig.held == pytest.approx(12, abs=Decimal("0.1"))
    await rig.recovers()
    assert (rig.statuses()[0], rig.exposure) == ("cancelled", pytest.approx(0.3, abs=0.06))
    assert max(trade.price for trade in rig.engine.trades) <= Decimal("100.31")


@scene("bybit", terms=THIN)
async def test_a_part_fill_is_booked_once_while_the_others_are_still_hidden(rig):
    rig.engine.on_trade.append(lambda *_: setattr(rig.engine, "report_delay_ms", 3000))
    await rig.aim(0.12, then_s=2)
    assert (rig.status.position, rig.held) == (4, 12)
    await rig.calms()


@scene()
async def test_a_fill_that_is_shown_again_after_a_restart_is_booked_once(rig):
    await rig.aim(0.5, then_s=0)
    await rig.until(lambda: rig.held)
    rig.kill()
    await rig.calms()
    assert rig.status.fills == len(rig.engine.trades) == 1


@scene()
async def test_a_position_that_shows_before_its_fill_is_not_taken_for_a_strangers(rig):
    rig.engine.report_delay_ms = 40_000
    await rig.aim(0.5)
    await rig.calms()
    assert (rig.status.fills, rig.switches) == (1, set())


@scene("binance")
async def test_a_fee_in_the_coin_leaves_less_to_sell_and_the_dust_is_shown_and_left(rig):
    await rig.aim(0.79)
    assert rig.held == Decimal("78.921")
    rig.command("halt")
    await rig.calms(at_least_s=20)
    assert (quantities(rig), rig.status.dust) == ([79, -78.92], pytest.approx(0.001))


@scene("bybit", terms={"lot_step": Decimal(1), "min_notional": Decimal(300)}, book={"band": 0})
async def test_sizes_are_whole_lots_and_a_change_under_the_minimum_is_skipped(rig):
    await rig.aim(0.498)
    await rig.aim(0.52, then_s=20)
    assert (quantities(rig), rig.limits()) == ([50], "minimum-size")


@scene("okx", target=0.5, terms={"multiplier": Decimal(10)})
async def test_an_order_counts_contracts_and_not_coins(rig):
    assert rig.held == 5


@scene("binance", "okx", target=0.8, terms={"max_quantity": Decimal(30)})
async def test_a_trade_past_the_largest_order_is_sliced_to_its_end(rig):
    assert quantities(rig) == pytest.approx([30, 30, 20], abs=0.1)


@scene("okx", terms={"max_quantity": Decimal(40)})
async def test_a_slice_that_was_filled_twice_is_counted_before_the_next(rig):
    rig.befall("order", "repeated")
    await rig.aim(1, then_s=60)
    assert sum(quantities(rig)) == pytest.approx(60, abs=1)
    assert rig.exposure == pytest.approx(1, abs=0.02)


@scene("bybit", terms={"max_quantity": Decimal(10)})
async def test_slow_slices_do_not_keep_the_book_from_its_stop(rig):
    rig.engine.fill_delay_ms = 3000
    await rig.aim(1, then_s=0)
    await rig.until(lambda: rig.stops)
    assert rig.held <= 40


@scene("binanceusdm", "ibkr", target=0.5)
async def test_a_reversal_closes_with_a_reduce_only_order_and_then_opens(rig):
    await rig.aim(-0.5)
    assert [order.adds_risk for order in rig.sent] == [True, False, True]
    assert rig.exposure == pytest.approx(-0.5, abs=0.02)


@scene("bybit", target=1)
async def test_a_reversal_whose_first_fill_shows_that_the_price_has_jumped_is_sized_anew(rig):
    rig.weather.ambushes["order"] = lambda: rig.move(1.15)
    await rig.aim(-1, then_s=10)
    assert rig.exposure == pytest.approx(-1, abs=0.01)


@scene("bybit-spot", target=0.5)
async def test_a_negative_target_on_spot_is_flat(rig):
    await rig.aim(-1)
    assert (rig.is_flat, "long-only" in rig.limits()) == (True, True)


@scene("bybit", terms={"min_notional": Decimal(1000)}, book={"band": 0})
async def test_a_sale_that_its_collar_takes_under_the_minimum_is_skipped(rig):
    await rig.aim(-0.1, then_s=30)
    assert (rig.sent, rig.switches) == ([], set())
    await rig.aim(-0.11)
    assert rig.held == -11


@scene("binance", "bybit")
async def test_new_risk_does_not_go_out_after_a_halt_that_came_as_it_was_being_sized(rig):
    await rig.aim(1, then_s=-0.5)
    rig.weather.reply_delay_s = 2
    await sleep(3)
    rig.command("halt")
    await sleep(20)
    assert rig.sent == []


@scene("bybit", target=0.5)
async def test_a_hold_that_comes_as_a_reduction_is_being_sized_keeps_the_position(rig):
    await rig.aim(0, then_s=-0.5)
    rig.weather.reply_delay_s = 2
    await sleep(3)
    rig.command("hold")
    await sleep(20)
    assert rig.statuses() == ["filled"]
