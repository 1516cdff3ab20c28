"""What is downloaded through akshare reads back with no option."""

from datetime import date

import pytest

from adapters.files.description import describe
from adapters.files.download import Wanted, download
from adapters.files.options import ReadOptions
from adapters.futures.contracts import load_instrument
from adapters.times.intervals import parse_interval
from tests.venues.sina import at, price


@pytest.mark.parametrize(
    ("symbol", "interval", "rows", "first_time", "last_contract"),
    [
        ("IF", "1d", 11, "2024-03-05", "IF2404"),
        ("csi300", "1d", 11, "2024-03-05", "sh000300"),
        ("CSI300", "1h", 44, "2024-03-05T09:30:00+08:00", "sh000300"),
    ],
)
async def test_a_download_reads_back(
    server, tmp_path, symbol, interval, rows, first_time, last_contract
):
    days = date(2024, 3, 5), date(2024, 3, 19)
    wanted = Wanted(symbol, None, parse_interval(interval), *days, server.url)
    await download(wanted, tmp_path / "bars.csv", print, overwrite=False)
    found = describe(tmp_path / "bars.csv", ReadOptions(), load_instrument("IF"))
    assert (found["rows"], found["first_time"], found["gaps"]) == (rows, first_time, 0)
    assert found["last_close"] == price(last_contract, at("19 15:00"))
    assert [path.name for path in tmp_path.iterdir()] == ["bars.csv"]
