import pytest

from tests.servers import NotifySocket, get
from tests.waiting import eventually


@pytest.fixture
def systemd(monkeypatch):
    with NotifySocket() as listener:
        monkeypatch.setenv("NOTIFY_SOCKET", listener.address)
        yield listener


async def test_only_the_trading_loop_feeds_the_watchdog(monitor, systemd):
    async with monitor() as watching:
        await eventually(lambda: systemd.count("READY=1") >= 2)
        assert systemd.count("WATCHDOG=1") == 0
        watching.heartbeat()
        assert systemd.count("WATCHDOG=1") == 1
    assert systemd.count("STOPPING=1") == 1
    assert systemd.count("STATUS=paper: trading, equity 1,050,000.00, drawdown 4.0% (limit 20%)")


async def test_a_stuck_book_starves_the_watchdog_and_fails_health(monitor, systemd, port):
    async with monitor(stall_s=60) as watching:
        watching.heartbeat(idle_s=61)
        assert (await get(port, "/healthz"))[0] == 503
    assert systemd.count("WATCHDOG=1") == 0


async def test_ready_is_told_only_once_every_book_is(monitor, control, systemd):
    control.change(ready=False)
    async with monitor():
        await eventually(lambda: systemd.count("STATUS=paper: starting"))
        assert systemd.count("READY=1") == 0
        control.change(ready=True)
        await eventually(lambda: systemd.count("READY=1"))


async def test_a_socket_that_nobody_reads_blocks_nothing(monitor, systemd):
    watching = monitor()
    for _ in range(2000):
        watching.heartbeat()
    assert 0 < systemd.count("WATCHDOG=1") < 2000
