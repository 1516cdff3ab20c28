"""A request that goes wrong is an error, never an answer, and never shows a secret."""

import asyncio
import logging
import random
import traceback
from contextlib import suppress
from decimal import Decimal

import pytest

from adapters.errors import InputError, OrderRefusedError, VenueError
from tests.venues.faults import KINDS, emptied, thinned
from tests.venues.front import API_KEY, PASSWORD, SECRET
from tests.venues.harness import ccxt_harness, connected
from tests.venues.server import FRONTS, FakeVenue

exchanges = pytest.mark.parametrize("exchange", FRONTS)
QUICK_KINDS = [kind for kind in KINDS if kind != "timeout"]


async def failure(fake, request):
    """Return the error of a request, having checked all that it could ever print."""
    with pytest.raises(Exception, match="did not") as caught:
        await request
    error, shown = caught.value, ""
    while error:
        shown += "".join(traceback.format_exception(error)) + repr(error)
        error = error.__cause__ or error.__context__
    assert not [x for x in (API_KEY, SECRET, PASSWORD, *fake.front.signatures) if x in shown]
    return caught.value


@exchanges
async def test_a_broken_reply_to_an_order_is_unknown_and_the_order_is_found(exchange):
    async with ccxt_harness(exchange) as h:
        for kind in QUICK_KINDS:
            order = h.order(1)
            h.fake.inject(kind, "order", acted=True)
            assert type(await failure(h.fake, h.broker.submit(order))) is not OrderRefusedError
            assert (await h.settled(order)).filled == 1, kind
        assert h.fake.front.count("order") == len(h.engine.trades) == len(QUICK_KINDS)


@exchanges
async def test_a_broken_reply_is_never_a_flat_account_or_an_absent_order(exchange, caplog):
    caplog.set_level(logging.DEBUG)
    async with ccxt_harness(exchange) as h:
        broker, order = h.broker, h.order(1)
        requests = [
            lambda: broker.position(h.symbol),
            broker.account,
            lambda: broker.lookup(order),
            lambda: broker.open_orders(h.symbol),
            lambda: h.venue.feed(h.instrument, 60_000).quote(h.symbol),
        ]
        for kind in ("html", "524", "cut", "empty"):
            fault = h.fake.inject(kind, times=1000)
            for request in requests:
                assert isinstance(await failure(h.fake, request()), VenueError)
            fault.times = 0
        assert API_KEY not in caplog.text


@pytest.mark.parametrize(
    ("exchange", "code"),
    [("binance", -1007), ("binanceusdm", -1000), ("bybit", 170146), ("okx", 51149)],
)
async def test_a_venues_own_timeout_and_a_duplicate_id_are_not_refusals(exchange, code):
    async with ccxt_harness(exchange) as h:
        h.engine.fill_delay_ms, order = 600_000, h.order(1)
        h.fake.inject("code", "order", code=code, acted=True)
        for _ in range(2):
            assert type(await failure(h.fake, h.broker.submit(order))) is not OrderRefusedError
        assert len(h.engine.orders) == 1


@pytest.mark.parametrize(
    ("exchange", "stop"), [("binanceusdm", None), ("bybit", None), ("okx", "0.1")]
)
async def test_an_order_held_up_past_its_lifetime_can_no_longer_arrive(exchange, stop):
    async with ccxt_harness(exchange, skew_ms=8000) as h:

        def hold_up(call, acted):
            if call.route.role == "order" and not acted:
                h.fake.skew_ms -= round(h.broker.request_lifetime_s * 1000)

        h.fake.front.on_call.append(hold_up)
        assert "timestamp" in str(await failure(h.fake, h.broker.submit(h.order(-1, stop=stop))))
        assert not h.engine.orders


async def test_a_request_that_is_never_answered_ends_and_counts_as_a_reconnect():
    async with ccxt_harness("binanceusdm", config={"timeout_s": 3}) as h:
        h.fake.inject("timeout", "order", acted=True)
        order = h.order(1)
        assert "within 3 s" in str(await failure(h.fake, h.broker.submit(order)))
        assert (await h.settled(order)).filled == 1
        assert h.venue.reconnects == 1


@exchanges
async def test_a_drifting_clock_is_measured_and_signed_requests_go_on(exchange):
    async with ccxt_harness(exchange, skew_ms=-40_000) as h:
        assert h.venue.clock_skew_ms == pytest.approx(-40_000, abs=3000)
        assert (await h.trade(1)).filled == 1
        h.fake.skew_ms = 40_000
        assert await h.broker.position(h.symbol) > 0
        assert h.venue.clock_skew_ms == pytest.approx(40_000, abs=3000)


async def test_a_failure_that_many_books_share_is_told_once():
    async with ccxt_harness("binanceusdm") as h:
        h.fake.inject("code", code=-1021, times=1000)
        feed = h.venue.feed(h.instrument, 60_000)
        errors = await asyncio.gather(*(failure(h.fake, feed.quote(h.symbol)) for _ in range(3)))
        assert [str(error).count("did not") for error in errors] == [1, 1, 1]


async def test_nothing_is_sent_while_the_venue_says_to_wait():
    async with ccxt_harness("okx") as h:
        h.fake.inject("429", "position", delay_s=120)
        await failure(h.fake, h.broker.position(h.symbol))
        calls = len(h.fake.front.calls)
        assert "rate limit" in str(await failure(h.fake, h.broker.account()))
        assert len(h.fake.front.calls) == calls


async def test_a_redirect_takes_no_order_and_no_key_to_another_host():
    with FakeVenue("bybit", still=True) as other:
        async with ccxt_harness("bybit") as h:
            h.fake.inject("redirect", "order", location=f"{other.url}/v5/order/create")
            assert "redirect" in str(await failure(h.fake, h.broker.submit(h.order(1))))
        assert not other.front.calls


@exchanges
@pytest.mark.parametrize("wrong", ["api_key", "secret"])
async def test_a_wrong_key_is_the_users_to_fix(exchange, wrong):
    with FakeVenue(exchange, still=True) as fake:
        async with connected(fake, **{wrong: "mistyped"}) as venue:
            error = await failure(fake, venue.broker(await venue.instrument(fake.symbol)))
    assert isinstance(error, InputError)
    assert "Check the key" in str(error)


@pytest.mark.parametrize("exchange", ["binanceusdm", "bybit", "okx"])
async def test_stale_or_crossed_prices_are_a_failure(exchange):
    async with ccxt_harness(exchange) as h:
        feed = h.venue.feed(h.instrument, 60_000)
        assert (await feed.quote(h.symbol))[:3] == (100, Decimal("99.99"), Decimal("100.01"))
        h.fake.front.price_age_ms = 60_000
        assert "s old" in str(await failure(h.fake, feed.quote(h.symbol)))
        h.fake.front.price_age_ms, h.fake.market.spread_ticks = 0, -1
        assert "no sense" in str(await failure(h.fake, feed.quote(h.symbol)))


@exchanges
async def test_a_balance_with_rows_or_fields_missing_is_an_error_and_never_a_zero(exchange):
    async with ccxt_harness(exchange) as h:
        await h.trade(1)
        true, chance = await h.broker.account(), random.Random(0)
        role = "position" if exchange == "binance" else "balance"
        h.fake.inject("edit", role, edit=emptied)
        with pytest.raises(VenueError, match=r"no balance at all.*move money"):
            await h.broker.account()
        h.fake.inject("edit", role, edit=lambda body: thinned(body, chance, 0.1), times=8)
        for _ in range(8):
            with suppress(VenueError):
                assert await h.broker.account() == true


@pytest.mark.parametrize(
    ("exchange", "codes"),
    [
        ("binanceusdm", [-4024, -4131, -4400, -1015]),
        (
            "bybit",
            [30208, 30209, 33004, 110009, 110120, 110121, 170371, 170372, 170381, 170382, 10006],
        ),
        ("okx", [51137, 51138, 51185, 51250, 50061, 50011]),
    ],
)
async def test_a_definite_rejection_is_a_refusal(exchange, codes):
    async with ccxt_harness(exchange) as h:
        for code in codes:
            h.fake.inject("code", "order", code=code)
            with pytest.raises(OrderRefusedError, match=str(code)):
                await h.broker.submit(h.order(1))


@pytest.mark.parametrize("exchange", ["binanceusdm", "bybit", "okx"])
async def test_a_stale_reading_does_not_set_the_clock_back(exchange):
    async with ccxt_harness(exchange) as h:
        h.fake.skew_ms = 600_000
        await h.broker.position(h.symbol)  # its refusal reads the clock, and a cache keeps that
        h.fake.skew_ms = 0
        h.fake.inject("stale", "time", times=100)
        with pytest.raises(VenueError, match="stands still"):
            async with connected(h.fake):
                pass


async def test_a_ban_that_was_a_mistake_delays_an_exit_only_until_the_next_probe():
    async with ccxt_harness("bybit") as h:
        await h.trade(1)
        h.fake.front.calls.clear()
        h.fake.inject("403")
        assert not isinstance(await failure(h.fake, h.broker.position(h.symbol)), InputError)
        assert (await h.trade(-1, reduce_only=True)).filled == -1
        banned, probe = (call.time_s for call in list(h.fake.front.calls)[:2])
        assert probe - banned >= 2
