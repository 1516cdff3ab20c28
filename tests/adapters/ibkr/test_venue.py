from decimal import Decimal

import pytest

from adapters.errors import InputError, VenueError
from adapters.futures.contracts import load_instrument
from adapters.ibkr.venue import IbVenue
from tests.venues.ibkr_desk import ACCOUNT


async def test_a_future_that_ib_does_not_list_is_refused(market):
    with pytest.raises(InputError, match="IF2704"):
        await market.venue().instrument("IF")


async def test_terms_that_differ_from_ibs_are_refused(market):
    market.engine.markets["HSI2703"].multiplier = Decimal(10)

    with pytest.raises(InputError, match=r"HKD, 10, 1\.0, not HKD, 50, 1"):
        await market.venue().instrument("HSI")


async def test_a_contract_that_would_expire_before_its_roll_is_refused(market):
    listings = market.gateway.listings
    listings.update({key: each._replace(last_date="20270324") for key, each in listings.items()})
    del listings[700_002]

    with pytest.raises(InputError, match="2027-03-24"):
        await market.venue().instrument("HSI")


async def test_a_login_with_several_accounts_must_name_one(market):
    market.gateway.accounts = ["DU7654321", ACCOUNT]

    with pytest.raises(InputError, match=f"DU7654321, {ACCOUNT}"):
        await market.venue().account_id()
    assert await market.venue(account=ACCOUNT, client_id=18).account_id() == ACCOUNT


async def test_a_client_id_that_is_in_use_is_named(market):
    await market.venue().connect()

    with pytest.raises(VenueError, match="client id 17 is free"):
        await market.venue(timeout_s=0.3).connect()


async def test_the_skew_is_the_local_clock_minus_the_gateways(market):
    venue = IbVenue(market.config, load_instrument, lambda: market.clock() + 80_000)
    market.venues.append(venue)

    await venue.connect()

    assert venue.clock_skew_ms == pytest.approx(80_000, abs=10_000)
