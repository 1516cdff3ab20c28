from asyncio import sleep

import pytest

from service.errors import UserError
from tests.faults.rig import Rig
from tests.faults.virtual_time import simulate
from tests.faults.world import KINDS
from tests.service.trading.scenes import NO_DAILY_LIMIT, scene


@scene()
async def test_a_deposit_and_its_withdrawal_are_neither_profit_nor_drawdown(rig):
    await rig.aim(1)
    equity = rig.judge.account.equity()
    for amount in (50_000, -50_000):
        rig.deposit(amount)
        await rig.recovers()
        assert rig.trader.losses.marks.equity == pytest.approx(equity, abs=2)
    assert (rig.latched(), len(rig.sent)) == ([], 1)


@scene("perpetual", "future", risk=NO_DAILY_LIMIT)
async def test_a_withdrawal_of_capital_shrinks_the_position_and_the_limits_hold_the_rest(rig):
    await rig.aim(1)
    full = float(rig.held)
    rig.deposit(-5000)
    await sleep(60)
    assert float(rig.held) == pytest.approx(full / 2, rel=0.03)
    assert (rig.latched(), rig.drawdown) == ([], pytest.approx(0, abs=0.003))
    assert float(rig.stops[0].stop_price) == pytest.approx(80, abs=1)


@scene("perpetual", risk=NO_DAILY_LIMIT)
async def test_a_fall_between_our_mark_and_the_venues_valuation_is_not_a_withdrawal(rig):
    await rig.aim(1)
    rig.world.set_feed(rig.listing, "stalled")
    rig.weather.ambushes["account"] = lambda: rig.move(0.82)
    await sleep(60)
    assert (rig.drawdown, rig.held > 0) == (pytest.approx(0.18, abs=0.002), True)


@scene("perpetual", risk=NO_DAILY_LIMIT)
async def test_a_loss_while_we_were_down_is_a_drawdown_and_not_a_withdrawal(rig):
    await rig.aim(1)
    rig.kill()
    rig.move(0.85)
    await rig.recovers()
    assert (rig.drawdown, rig.latched()) == (pytest.approx(0.15, abs=0.002), [])


@scene(("perpetual", "spot"))
async def test_cash_that_a_spot_book_has_spent_is_not_missed_by_a_margined_one(rig):
    rig.world.listings[1].target = 1
    await sleep(30)
    await rig.aim(1, then_s=40)
    assert rig.exposure == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("kind", KINDS)
def test_books_whose_capitals_add_up_to_more_than_the_account_are_refused(kind):
    async def start():
        rig = Rig(kind, kind)
        rig.deposit(-5000)
        rig.start()
        await sleep(3)
        rig.raise_faults()

    with pytest.raises(UserError, match=r"holds 15,000\.00 USD, less than .* capital of 20,000"):
        simulate(start())
