import pytest

from tests.venues.ibkr_market import hong_kong


@pytest.fixture
async def market():
    async with hong_kong() as opened:
        yield opened
