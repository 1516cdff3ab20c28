"""Many markets from one table or folder, exchange rates, and pysystemtrade's folder."""

import numpy as np
import polars as pl
import pytest

from adapters.errors import InputError
from adapters.files.options import ReadOptions
from adapters.panels.fx import read_fx
from adapters.panels.markets import market_names, read_markets
from adapters.panels.pysystemtrade import import_folder
from tests.in_process import tillerd

MONDAY = 19_723  # 2024-01-01
LAYOUTS = {
    "long": {
        "a.csv": "date,ticker,close\n2024-01-01,AA,10\n2024-01-02,C,20\n2024-01-02,AA,11\n"
        "2024-01-03,C,21\n2024-01-03,AA,12\n"
    },
    "wide": {"a.csv": "date,C,AA,NEW\n2024-01-01,,10,\n2024-01-02,20,11,\n2024-01-03,21,12,\n"},
    "stacked": {
        "a.csv": "Price,Close,Close,Volume,Volume\nTicker,AA,C,AA,C\nDate,,,,\n"
        "2024-01-01,10,,5,\n2024-01-02,11,20,5,6\n2024-01-03,12,21,5,6\n"
    },
    "affixed": {
        "a.csv": "date;AA.Close;C.Close\n03.01.2024;12,0;21\n02.01.2024;11;20\n01.01.2024;10;\n"
    },
    "folder": {
        "AA.csv": "date,close\n2024-01-01,10\n2024-01-02,11\n2024-01-03,12\n",
        "C.txt": "Date\tClose\n20240102\t20\n20240103\t21\n",
    },
}


@pytest.fixture
def saved(tmp_path):
    def saved(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path

    return saved


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_markets(saved, layout):
    folder = saved(LAYOUTS[layout])
    options = ReadOptions(date_order="dmy" if layout == "affixed" else None)
    tapes = read_markets(folder, options, market_names("all"))
    assert {name: tape.bars.close.tolist() for name, tape in tapes.items()} == {
        "AA": [10, 11, 12],
        "C": [20, 21],
    }
    assert tapes["C"].trading_days.tolist() == [MONDAY + 1, MONDAY + 2]
    assert not any("Dropped" in note for note in tapes["C"].notes)
    assert list(read_markets(folder, options, market_names("c, aa"))) == ["C", "AA"]
    with pytest.raises(InputError, match=r"no prices for 'X'.*'AA', 'C'"):
        read_markets(folder, options, ["AA", "X"])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2024-01-04,C,-1", "C: .*line 7: the close is not positive"),
        ("2024-01-03,C,22", "C: .*--duplicates"),
        ("2024-01-04,C,10.5", "C: .*2-for-1 split"),
        ("2024-01-04,,22", "line 7 names no market"),
        ("2024-01-04,D,5\n2024-01-11,D,5\n2024-01-18,D,5", "--interval 1w"),
    ],
)
def test_every_market_passes_the_checks_of_one_file(saved, row, cause):
    with pytest.raises(InputError, match=cause):
        read_markets(saved({"a.csv": LAYOUTS["long"]["a.csv"] + row}), ReadOptions())


def test_closes_joined_by_ratio_become_the_prices_of_each_held_contract(saved):
    text = (
        "market,date,close,unadjusted_close,contract,carry\n"
        "OIL,2024-01-01,10,50,202402,0.1\nOIL,2024-01-02,11,55,202402,\n"
        "OIL,2024-01-03,12,66,202403,-0.2\nOIL,2024-01-04,6,33,202403,0.3\n"
    )
    tape = read_markets(saved({"a.csv": text}), ReadOptions())["OIL"]
    assert tape.bars.close.tolist() == tape.bars.open.tolist() == [50, 55, 66, 33]
    assert tape.bars.close * tape.bars.roll_ratio.cumprod() == pytest.approx([50, 55, 60, 30])
    assert tape.roll_exits == {tape.bars.time_ms[2]: pytest.approx(60)}
    held = [tape.instrument.symbol_on(MONDAY + day) for day in (-9, 1, 2, 99)]
    assert held == ["OIL202402"] * 2 + ["OIL202403"] * 2
    assert tape.bars.carry.tolist() == [0.1, 0, -0.2, 0.3]


def test_a_rate_is_the_latest_that_was_known(saved):
    text = "date,EURUSD,USD/JPY\n2024-01-01,1.1,\n2024-01-02,1.2,100\n2024-01-05,1.25,125\n"
    rates, days = read_fx(saved({"fx.csv": text})), MONDAY + np.arange(1, 5)
    assert rates.on("EUR", days).tolist() == [1.2, 1.2, 1.2, 1.25]
    assert rates.on("EUR", days, "JPY") == pytest.approx([120, 120, 120, 156.25])
    for currency, day, cause in [("JPY", 0, "2024-01-01"), ("EUR", 99, "month"), ("GBP", 1, "GBP")]:
        with pytest.raises(InputError, match=cause):
            rates.on(currency, np.array([MONDAY + day]))


PYSYSTEMTRADE = {
    "csvconfig/instrumentconfig.csv": "Instrument,Pointsize,Currency,AssetClass,PerBlock,"
    "Percentage\nOIL,100,EUR,OilGas,1,0\n",
    "csvconfig/spreadcosts.csv": "Instrument,SpreadCost\nOIL,0.04\n",
    "fx_prices_csv/EURUSD.csv": "DATETIME,PRICE\n2024-01-01 00:00:00,1.1\n",
    "multiple_prices_csv/OIL.csv": "DATETIME,CARRY,CARRY_CONTRACT,PRICE,PRICE_CONTRACT\n"
    "2024-01-01 10:00:00,,20240600,39,20240300\n2024-01-01 23:00:00,39,20240600,40,20240300\n"
    "2024-01-02 23:00:00,,20240900,60,20240600\n",
    "multiple_prices_csv/GAS.csv": "DATETIME\n",
    "adjusted_prices_csv/OIL.csv": "DATETIME,price\n2024-01-01 10:00:00,-3\n"
    "2024-01-01 23:00:00,-2\n2024-01-02 23:00:00,2\n",
}


def test_pysystemtrades_folder_becomes_three_files(saved):
    folder = saved(PYSYSTEMTRADE)
    out = folder / "out"
    assert "Left out GAS" in tillerd("data", "import", "pysystemtrade", folder, "--out", out)
    prices = pl.read_parquet(out / "futures_daily.parquet")
    assert prices.drop("market", "date").rows() == [(40, 40, 202403, 0.1), (44, 60, 202406, None)]
    assert pl.read_csv(out / "futures_contracts.csv").rows() == [("OIL", "energy", "EUR", 100, 10)]
    assert read_fx(out / "fx_daily.csv").on("EUR", np.array([MONDAY])).tolist() == [1.1]
    with pytest.raises(InputError, match="--overwrite"):
        import_folder(folder, out)


def test_an_import_of_real_data_has_the_published_returns(market_data, tmp_path):
    import_folder(market_data / "pysystemtrade", tmp_path)
    imported = read_markets(tmp_path / "futures_daily.parquet", ReadOptions())
    published = read_markets(market_data / "futures_daily.parquet", ReadOptions(), list(imported))
    for name, tape in imported.items():
        theirs = published[name].bars[-len(tape.bars) :]
        assert tape.bars.close.tolist() == theirs.close.tolist()
        assert tape.bars.roll_ratio[1:] == pytest.approx(theirs.roll_ratio[1:])
        assert tape.bars.carry == pytest.approx(
            published[name].bars.carry[-len(theirs) :], abs=2e-5
        )
