"""Clients of the metrics port that idle, dawdle or talk nonsense."""

import asyncio
from contextlib import asynccontextmanager, suppress

from prometheus_client import CollectorRegistry

from service.config.schema import MetricsSettings
from service.monitoring.listener import MAX_CONNECTIONS, listen
from service.monitoring.vitals import Vitals
from tests.servers import get
from tests.waiting import eventually


def listening(control, port, deadline_s):
    vitals = Vitals(control, stall_s=3600)
    return listen(MetricsSettings(port=port), CollectorRegistry(), vitals, deadline_s)


@asynccontextmanager
async def clients(port, *requests):
    """Yield a task for each client, which ends when the listener hangs up."""

    async def hung_up(reader):
        with suppress(ConnectionError):
            return await reader.read()

    writers, tasks = [], []
    for request in requests:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(request)
        writers.append(writer)
        tasks.append(asyncio.create_task(hung_up(reader)))
    yield tasks, writers
    for writer in writers:
        writer.close()
    await asyncio.wait(tasks)


async def test_idle_connections_are_capped_and_a_probe_still_gets_through(control, port, caplog):
    async with listening(control, port, 3600), clients(port, *[b"GET /met"] * 300) as (idle, _):
        await eventually(lambda: sum(not task.done() for task in idle) == MAX_CONNECTIONS)
        assert await get(port, "/healthz") == (200, "ok\n")
        assert (await get(port, "/metrics"))[0] == 200
    assert not caplog.records


async def test_a_request_that_trickles_in_is_cut_off_at_the_deadline(control, port):
    def cut_off_or_trickle():
        writers[0].write(b"a")
        return slow[0].done()

    request = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nSlow: "
    async with listening(control, port, 0.2), clients(port, request) as (slow, writers):
        await eventually(cut_off_or_trickle)
    assert not slow[0].result()


async def test_nonsense_is_answered_and_stays_out_of_the_log(control, port, caplog):
    nonsense = [
        b"\x16\x03\x01 not HTTP\r\n\r\n",
        b"GET /metrics HTTP/1.1\r\nHost: [\r\n\r\n",
        b"GET /metrics HTTP/1.1\r\nHost: localhost:port\r\n\r\n",
        b"GET http://[ HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"GET http://localhost:99999999/ HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"GET /" + b"a" * 20_000 + b" HTTP/1.1\r\n\r\n",
        b"POST /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n",
    ]
    async with listening(control, port, 1), clients(port, *nonsense) as (tasks, _):
        answers = await asyncio.gather(*tasks)
    assert not any(b" 200 " in (answer or b"") for answer in answers)
    assert not caplog.records
