"""Seeded faults around a roll, with the real daemon on the real IB client.

Set IB_SCHEDULES to run more of them.
"""

import os
import random
from decimal import Decimal

import pytest

from tests.service.futures.live_run import CAPITAL, live_settings, running
from tests.venues.ibkr_market import hong_kong

MONTHS = ["MHI2703", "MHI2704"]
REQUESTS = [
    "place",
    "place",
    "place",
    "cancel",
    "positions",
    "open_orders",
    "executions",
    "history",
]
SHIFTS = [
    [
        ("03-24 15:00:06", "03-24 13:00"),
        ("03-24 16:30:06", "03-24 15:00"),
        ("03-24 17:15:01", None),
    ],
    [("03-24 19:15:06", "03-24 17:15"), ("03-24 21:15:06", "03-24 19:15")],
]
NEEDS_A_PERSON = {"unexplained-position", "refused-orders", "order-rate", "drawdown"}


@pytest.mark.parametrize("seed", range(int(os.environ.get("IB_SCHEDULES", 2))))
async def test_faults_around_a_roll_double_no_order_and_lose_no_fill(tmp_path, seed):
    rng, holdings = random.Random(seed), []
    async with hong_kong("2027-03-24 14:00") as market:
        market.replay_prices(seed=seed)
        engine, gateway = market.engine, market.gateway
        gateway.desk.position_lag_ms = 300 * (seed % 2)

        def after_trade(order, _trade):
            holdings.append(list(map(engine.ledger.value, MONTHS)))
            # A thin book fills this order in part, and is deep again for the next.
            engine.at(engine.now_ms + 1, setattr, engine.markets[order.symbol], "depth", None)

        engine.on_trade.append(after_trade)
        for shift in SHIFTS:  # the daemon is restarted between them
            async with running(market, live_settings(market, tmp_path, timeout_s=1)) as run:
                for moment, bar in shift:
                    for request in rng.sample(REQUESTS, 2):
                        gateway.faults[request].append(rng.choice(["drop_before", "drop_after"]))
                    engine.report_delay_ms = rng.choice([0, 300])
                    engine.markets[rng.choice(MONTHS)].depth = Decimal(1)
                    await run.reach(moment, bar)
                    assert run.equity_gap() == 0
                for faults in gateway.faults.values():
                    faults.clear()
            assert not [e for e in run.events if e.subject in NEEDS_A_PERSON or e.kind == "fault"]

    references = [ticket.reference for ticket in gateway.desk.tickets.values()]
    assert len(set(references)) == len(references)
    assert all(0 in held and abs(sum(held)) < CAPITAL * 1.05 for held in holdings)
    assert (run.book.symbol, run.book.fills) == ("MHI2704", len(engine.trades))
    assert engine.position("MHI2703") == 0
