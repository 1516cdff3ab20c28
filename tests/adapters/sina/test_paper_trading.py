"""The real daemon trades IF on paper, with the unmodified akshare and a fake site."""

import asyncio
from decimal import Decimal

from adapters.market import to_decimal
from service.config.schema import Settings
from service.engine.daemon import open_daemon
from tests.venues.sina import at, ms, price
from tests.waiting import eventually

HALF_TICK = Decimal("0.1")


async def test_a_decision_at_the_lunch_break_fills_at_the_afternoons_price(server, tmp_path):
    book = {"instrument": "IF", "interval": "5m", "strategy": "buy-and-hold", "capital": 5_000_000}
    settings = Settings(
        mode="paper",
        state_dir=tmp_path,
        venue={"name": "sina", "base_url": server.url, "timeout_s": 60},
        books=[book],
        execution={"mark_interval_s": 0.1, "confirm_delay_s": 0.05},
    )
    server.now, events = at("05 11:31"), []
    async with open_daemon(settings, clock=server.clock_ms) as daemon:
        daemon.driver.account.journal.listeners.append(events.append)
        serving = asyncio.create_task(daemon.serve())
        try:
            await eventually(lambda: daemon.status().books[0].last_bar_ms == ms("05 11:25"))
            assert daemon.status().books[0].position == 0
            server.now = at("05 13:04:30")
            await eventually(lambda: daemon.status().books[0].fills)
            server.now = at("05 13:05:10")
            await eventually(lambda: daemon.status().books[0].last_bar_ms == ms("05 13:00"))
        finally:
            daemon.stop()
            await serving
    (fill,) = (event.values for event in events if event.kind == "fill")
    assert (fill["symbol"], fill["quantity"]) == ("IF2403", "4")
    assert (paid := Decimal(fill["price"])) == to_decimal(
        price("IF2403", at("05 13:04:30"))
    ) + HALF_TICK
    assert Decimal(fill["fee_value"]) == 4 * 300 * paid * Decimal("0.00003")
    assert not [event for event in events if event.kind in ("fault", "switch-on")]
