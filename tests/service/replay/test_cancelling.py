import asyncio
from contextlib import suppress

from service.config.specs import RunPlan
from service.engine.backtest.driver import BacktestDriver
from service.journal.database import create_or_open
from tests.service.support import random_walk, replay_book


def test_a_cancelled_replay_leaves_nothing_playing():
    async def cancel_at_first_decision():
        loop = BacktestDriver(
            RunPlan(), [replay_book(random_walk(50))], create_or_open(None), None, 0.001
        )
        trading = asyncio.create_task(loop.trade(None, lambda *_: trading.cancel()))
        with suppress(asyncio.CancelledError):
            await trading
        await asyncio.sleep(0)
        return asyncio.all_tasks() - {asyncio.current_task()}

    assert not asyncio.run(cancel_at_first_decision())
