import asyncio
from contextlib import asynccontextmanager, suppress
from decimal import Decimal

import pytest

from adapters.bars import Bar, Bars
from adapters.errors import InputError, VenueError
from adapters.futures.contracts import load_instrument
from adapters.market import Instrument, Quote
from adapters.mqtt.broker import MqttBroker, subscribe, until_lost
from adapters.mqtt.venue import MqttVenue
from adapters.times.hours import HOUR_MS
from adapters.times.wall_clock import wall_ms
from tests.servers import Mosquitto
from tests.waiting import PATIENCE_S, eventually

BARS, QUOTES = "t/bars/IF/1h", "t/quotes/IF/IF"
START_MS = wall_ms()


def bar(hours_ago, close=100.0, **changes):
    """A bar that closed so long before the tests began."""
    prices = {"open": close, "high": close + 1, "low": close - 1, "close": close}
    return {"time_ms": START_MS - round((hours_ago + 1) * HOUR_MS), **prices, **changes}


@pytest.fixture
async def broker(tmp_path):
    async with Mosquitto(tmp_path) as mosquitto:
        yield mosquitto


@pytest.fixture
def venue(broker, tmp_path):
    @asynccontextmanager
    async def opened(seed=None):
        address = MqttBroker("127.0.0.1", broker.port)
        venue = MqttVenue(address, "t", tmp_path / "bars.sqlite", Instrument, seed)
        try:
            yield venue
        finally:
            await venue.close()

    return opened


@asynccontextmanager
async def streaming(venue, after_ms=0):
    """Yield the feed, and a function that waits for the closes of so many bars."""
    feed, closes = venue.feed(await venue.instrument("IF"), HOUR_MS), []

    async def follow():
        async for batch in feed.stream(after_ms):
            closes.extend(each.close for each in batch)

    async def first(count):
        await eventually(lambda: len(closes) >= count)
        return closes

    task = asyncio.create_task(follow())
    await eventually(lambda: feed.connections)
    yield feed, first
    task.cancel()


async def test_bars_come_once_and_in_order(venue, broker):
    async with venue() as opened, streaming(opened) as (_, first):
        await broker.publish(BARS, [bar(5, 10), bar(4, 11)], bar(4, 99), bar(6, 98), bar(3, 12))
        assert await first(3) == [10, 11, 12]


async def test_no_unsound_bar_gets_through(venue, broker, caplog):
    unsound = [
        bar(-0.5),  # still forming
        bar(-1000),
        bar(8.5),  # of a shorter interval
        bar(3, time_ms=START_MS // 1000),
        bar(3, high=50),
        bar(3, close=float("nan")),
        bar(3, close=-5),
        bar(3, volume="many"),
        bar(3, rol_ratio=1.01),
        [bar(2), bar(3)],
        [bar(3), bar(2, low=500)],
        "[" * 100_000,
        b"\xff",
        " " * 2_000_000,
    ]
    async with venue() as opened, streaming(opened) as (_, first):
        await broker.publish(BARS, bar(9, 10), *unsound, bar(1, 11))
        assert await first(2) == [10, 11]
    assert "has not closed yet" in caplog.text


async def test_history_and_what_came_meanwhile_survive_a_restart(venue, broker):
    async with venue() as opened, streaming(opened) as (_, first):
        await broker.publish(BARS, bar(600, 1000))
        await first(1)
    await broker.publish(BARS, *(bar(599 - count, 1001 + count) for count in range(500)))
    async with venue() as opened, streaming(opened) as (feed, first):
        assert await first(501) == list(range(1000, 1501))
        assert len(await feed.history(bar(101)["time_ms"])) == 2


async def test_a_retained_array_is_the_first_history(venue, broker):
    await broker.publish(BARS, [bar(2, 10), bar(1, 11)], retain=True)
    async with venue() as opened, asyncio.timeout(PATIENCE_S):
        history = await opened.feed(Instrument("IF"), HOUR_MS).history(0)
    assert history.close.tolist() == [10, 11]


async def test_bars_outside_the_trading_hours_are_left_out(venue, broker):
    ten_in_the_morning_ms = 1_704_160_800_000  # in Hong Kong, on 2024-01-02
    morning, night = (bar(0, time_ms=ten_in_the_morning_ms + h * HOUR_MS) for h in (0, 10))
    async with venue() as opened:
        feed = opened.feed(load_instrument("HSI"), HOUR_MS)
        stream = asyncio.ensure_future(anext(feed.stream(0)))
        await eventually(lambda: feed.connections)
        await broker.publish(
            "t/bars/HSI/1h", bar(0, time_ms=10**11 + 1), bar(0, time_ms=10**13 - 1)
        )
        await broker.publish("t/bars/HSI/1h", [morning, night])
        async with asyncio.timeout(PATIENCE_S):
            assert [each.time_ms for each in await stream] == [morning["time_ms"]]
        assert opened.reconnects == 0


async def test_a_seed_gives_history_less_its_forming_bar(venue):
    rows = [Bar(volume=0, **bar(hours_ago)) for hours_ago in (2, 1, -0.5)]
    async with venue(seed=lambda *_: Bars.from_rows(HOUR_MS, rows)) as opened:
        assert list(await opened.feed(Instrument("IF"), HOUR_MS).history(0)) == rows[:2]
        with pytest.raises(InputError, match="holds 1h bars"):
            opened.feed(Instrument("IF"), 2 * HOUR_MS)


async def test_it_reconnects_by_itself(venue, broker):
    async with venue() as opened, streaming(opened) as (_, first):
        broker.kill()
        with pytest.raises(VenueError, match="No connection"):
            await opened.connect()
        await broker.start()
        await eventually(lambda: opened.reconnects == 1)
        await broker.publish(BARS, bar(1, 10))
        assert await first(1) == [10]


async def test_a_quote_is_never_stale_or_of_another_contract(venue, broker):
    async def quoted(mark):
        return (await feed.quote("IF")).mark == mark

    async with venue() as opened, streaming(opened) as (feed, first):
        await broker.publish(BARS, bar(5, 10))
        await first(1)
        with pytest.raises(VenueError, match="No recent bar"):
            await feed.quote("IF")

        old = {"time_ms": START_MS - 600_000, "mark": 7, "bid": 7, "ask": 7}
        await broker.publish(QUOTES, old)
        await broker.publish(BARS, bar(0.5, 10.1))
        await first(2)
        assert await feed.quote("IF") == Quote(
            Decimal("10.1"), None, None, START_MS - HOUR_MS // 2, awaits_next_open=True
        )
        with pytest.raises(VenueError, match="needs a quote on t/quotes/IF/IF2712"):
            await feed.quote("IF2712")

        await broker.publish(QUOTES, {"time_ms": wall_ms(), "mark": 11, "bid": 11, "ask": None})
        await eventually(lambda: quoted(11))
        quote = await feed.quote("IF")
        assert (quote.bid, quote.ask, quote.awaits_next_open) == (11, None, False)


async def test_a_quote_from_before_the_night_cannot_be_traded_at_the_open(broker, tmp_path):
    close_ms = 1_704_178_800_000  # of IF, on 2024-01-02
    clock_ms = [close_ms]
    address = MqttBroker("127.0.0.1", broker.port)
    venue = MqttVenue(address, "t", tmp_path / "bars", load_instrument, None, lambda: clock_ms[0])

    async def is_quoted():
        with suppress(VenueError):
            return await feed.quote("IF2401")

    async with streaming(venue) as (feed, _):
        last = {"time_ms": close_ms, "mark": 3400, "bid": 3399, "ask": 3401}
        await broker.publish("t/quotes/IF/IF2401", last)
        await eventually(is_quoted)
        clock_ms[0] += 18 * HOUR_MS + HOUR_MS // 2 + 1_000
        quote = await feed.quote("IF2401")
    await venue.close()

    assert quote == Quote(3400, None, None, close_ms, awaits_next_open=True)


async def test_it_cannot_be_traded_live(venue):
    async with venue() as opened:
        with pytest.raises(InputError, match="prices only"):
            await opened.broker(Instrument("IF"))


async def test_a_receiver_that_fails_on_one_message_keeps_its_connection(broker):
    clients, received = [], []

    async def use(client):
        await subscribe(client, "t/numbers")
        clients.append(client)
        await until_lost(client)

    address = MqttBroker("127.0.0.1", broker.port)
    listening = asyncio.create_task(
        address.stay_connected(use, lambda message: received.append(1 / int(message.payload)))
    )
    await eventually(lambda: clients)
    await broker.publish("t/numbers", 0, 2)
    await eventually(lambda: received)
    listening.cancel()
    await asyncio.wait([listening])
    assert (received, len(clients)) == ([0.5], 1)
