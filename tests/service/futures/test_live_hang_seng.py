from service.events import EventKind
from tests.service.futures.live_run import live_settings, running
from tests.venues.ibkr_market import hong_kong, hong_kong_ms

ROUTINE = {EventKind.TARGET, EventKind.FILL, EventKind.ROLL}
ROUTINE |= {EventKind.BARS_MISSED, EventKind.DOWNTIME}  # the tests skip hours, and restart
ROLL_MS = hong_kong_ms("2027-03-24 17:15")
# Each moment, and the two-hour bar that has just closed then, if any.
WEDNESDAY = [
    ("03-24 11:15:06", "03-24 09:15"),
    ("03-24 12:00:06", "03-24 11:15"),
    ("03-24 12:59", None),
    ("03-24 13:00:01", None),
    ("03-24 15:00:06", "03-24 13:00"),
    ("03-24 16:30:06", "03-24 15:00"),
    ("03-24 17:00", None),
    ("03-24 17:15:01", None),
    ("03-24 19:15:06", "03-24 17:15"),
    ("03-24 23:15:06", "03-24 21:15"),
    ("03-25 03:00:06", "03-25 01:15"),
]
THURSDAY_AND_EASTER = [
    ("03-25 09:15:01", None),
    ("03-25 12:00:06", "03-25 11:15"),
    ("03-25 16:30:06", "03-25 15:00"),
    ("03-25 21:15:06", "03-25 19:15"),
    ("03-26 01:15:06", "03-25 23:15"),
    ("03-26 03:00:06", "03-26 01:15"),
    ("03-26 11:00", None),
    ("03-29 15:00", None),
    ("03-30 09:15:01", None),
    ("03-30 11:15:06", "03-30 09:15"),
]


def alarms(run):
    return [event[2:5] for event in run.events if event.kind not in ROUTINE]


async def test_a_live_run_crosses_lunch_a_night_a_roll_a_restart_and_a_holiday(tmp_path):
    async with hong_kong("2027-03-24 10:00") as market:
        market.replay_prices()
        engine, gateway = market.engine, market.gateway
        async with running(market, live_settings(market, tmp_path)) as run:

            async def follow(steps):
                for moment, bar in steps:
                    await run.reach(moment, bar)
                    assert run.equity_gap() == 0
                    if run.book.market_open:
                        assert abs(run.book.exposure - run.book.target) < 0.08

            await follow(WEDNESDAY)
            gateway.shut_down()
            errors = run.book.errors
            market.clock.set("2027-03-25 05:00")
            while run.book.errors < errors + 5:
                await run.cycles(1)
            gateway.is_up = True
            while not run.daemon.status().reconnects:
                await run.cycles(1)
            await follow(THURSDAY_AND_EASTER)

            assert alarms(run) == []

    assert [e.subject for e in run.events if e.kind == EventKind.ROLL] == ["MHI2704"]
    assert gateway.desk.rejections == gateway.data.pacing_violations == []
    march = [trade for trade in engine.trades if trade.symbol == "MHI2703"]
    april = [trade for trade in engine.trades if trade.symbol == "MHI2704"]
    assert sum(trade.quantity for trade in march) == 0
    assert march[-2].time_ms < ROLL_MS <= march[-1].time_ms <= april[0].time_ms < ROLL_MS + 600_000


async def test_a_daily_book_decides_at_the_close_and_trades_at_the_next_open(tmp_path):
    async with hong_kong("2027-03-23 16:40") as market:
        market.replay_prices()
        book = {"strategy": "buy-and-hold", "interval": "1d", "periods": None}
        async with running(market, live_settings(market, tmp_path, **book)) as run:
            await run.reach("03-23 22:00", "03-23")
            assert (run.book.target, market.engine.trades) == (1, [])
            await run.reach("03-24 09:15:01")
            await run.reach("03-24 16:30:06", "03-24")
            await run.reach("03-24 22:00")
            await run.reach("03-25 09:15:01")

            assert alarms(run) == []

    hours = [
        (t.time_ms - hong_kong_ms("2027-03-24 09:15")) // 3_600_000 for t in market.engine.trades
    ]
    assert hours == [0, 24, 24]
    assert [t.symbol for t in market.engine.trades] == ["MHI2703", "MHI2703", "MHI2704"]


async def test_a_stop_that_fires_in_a_night_that_the_book_sits_out_halts_it(tmp_path):
    async with hong_kong("2027-03-23 10:00") as market:
        market.replay_prices()
        engine, book = market.engine, {"strategy": "buy-and-hold", "periods": None}
        async with running(market, live_settings(market, tmp_path, **book)) as run:
            await run.reach("03-23 11:15:06", "03-23 09:15")
            await run.reach("03-23 16:30:06", "03-23 15:00")
            market.clock.set("2027-03-23 22:00")
            engine.set_price("MHI2703", 19_000)
            await run.reach("03-24 09:15:01")
            await run.reach("03-24 11:15:06", "03-24 09:15")

            assert run.equity_gap() == 0
            assert "drawdown" in {subject for _, subject, _ in alarms(run)}
            assert "unexplained-position" not in {subject for _, subject, _ in alarms(run)}

    assert engine.position("MHI2703") == 0
    assert engine.orders[engine.trades[-1].order_id].origin == "stop"
