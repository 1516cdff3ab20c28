"""The engine is the yardstick for every broker, so its own sums are checked by hand."""

from decimal import Decimal

import pytest

from tests.venues.engine import Engine, RejectedError
from tests.venues.markets import Market


class Clock:
    now_ms = 0

    def __call__(self):
        return self.now_ms


def open_engine(**terms):
    engine = Engine(Clock())
    engine.add(Market("X", tick=Decimal(1), fee_rate=Decimal("0.001"), **terms), price=100)
    engine.deposit("USDT", 1000)
    return engine


def test_a_limit_order_walks_a_thin_book_as_far_as_its_limit():
    engine = open_engine(depth=Decimal(2))
    order = engine.place("X", Decimal(9), limit_price=Decimal(102))
    assert [(t.quantity, t.price) for t in order.trades] == [(2, 101), (2, 102)]
    assert order.status == "expired"
    assert engine.equity("USDT") == 1000 - 6 - Decimal("0.406")


def test_a_reversal_realises_profit_and_reduce_only_stops_at_flat():
    engine = open_engine()
    engine.place("X", Decimal(3))
    engine.set_price("X", 111)
    engine.place("X", Decimal(-5))
    assert engine.ledger.balances["USDT"] == 1000 + 27 - Decimal("0.853")
    assert engine.place("X", Decimal(4), reduce_only=True).filled == 2
    with pytest.raises(RejectedError, match="reduce_only"):
        engine.place("X", Decimal(1), reduce_only=True)


def test_a_stop_fires_on_an_extreme_that_nobody_watched():
    engine = open_engine()
    engine.replay("X", [(100, 101, 80, 100, 1)], 0, 1000)
    engine.place("X", Decimal(1))
    stop = engine.place("X", Decimal(-1), stop_price=Decimal(90), reduce_only=True)
    engine.clock_ms.now_ms = 5000
    assert engine.position("X") == 0
    assert [(t.time_ms, t.price) for t in stop.spawned.trades] == [(250, 79)]


def test_a_client_id_is_free_again_once_its_late_fill_has_come():
    engine = open_engine()
    engine.fill_delay_ms = 10
    engine.place("X", Decimal(1), "a")
    with pytest.raises(RejectedError, match="duplicate"):
        engine.place("X", Decimal(1), "a")
    engine.clock_ms.now_ms = 10
    assert engine.place("X", Decimal(1), "a") is engine.find("a")
    assert engine.position("X") == 1


def test_a_spot_purchase_pays_its_fee_in_the_coin():
    engine = open_engine(kind="spot", fee_currency="received")
    engine.place("X", Decimal(1))
    assert engine.position("X") == Decimal("0.999")
    with pytest.raises(RejectedError, match="funds"):
        engine.place("X", Decimal(-1))


def test_a_long_pays_funding_and_is_liquidated_past_its_margin():
    terms = {"funding_rate": Decimal("0.01"), "funding_every_ms": 8}
    engine = open_engine(isolated=True, leverage=Decimal(10), **terms)
    engine.place("X", Decimal(2))
    engine.clock_ms.now_ms = 17
    engine.set_price("X", 92)
    assert [funding.amount for funding in engine.fundings] == [-2, -2]
    assert engine.position("X") == 2
    engine.set_price("X", 91)
    assert engine.position("X") == 0
