"""What a backtest trades: total returns, filler bars, funding, hours and rolls."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from adapters.catalogue import find_instrument
from adapters.errors import InputError
from adapters.times.hours import day_date
from service.config.loading import settings_from_options
from service.config.resolving import replay_books
from tests.adapters.files.samples import tape_of
from tests.in_process import tillerd

DAYS = pd.bdate_range("2024-01-01", periods=30)
HOURS = pd.date_range("2024-01-01", periods=72, freq="h")
# What a holder earns. On row 10 a share becomes two, and on row 20 it pays a fiftieth of its price.
EARNED = 100 * 1.01 ** np.arange(30)
SPLIT, PAID = np.arange(30) >= 10, np.arange(30) >= 20
CLOSE = EARNED / np.where(SPLIT, 2, 1) / np.where(PAID, 1.02, 1)
DIVIDEND = np.where(np.arange(30) == 20, CLOSE * 0.02, 0)


def on_split_day(value, otherwise):
    return np.where(np.arange(30) == 10, value, otherwise)


@pytest.fixture
def saved(tmp_path):
    def saved(times, columns, name="prices.csv"):
        pd.DataFrame({"time": times, **columns}).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return saved


@pytest.mark.parametrize(
    "columns",
    [
        {"Adj Close": EARNED / 7},
        {"Adj. Close": EARNED, "Ex-Dividend": DIVIDEND, "Split Ratio": on_split_day(2, 1)},
        {"divCash": DIVIDEND, "splitFactor": on_split_day(2, 1)},
        {"dividend": DIVIDEND, "split": on_split_day(0.5, np.nan)},
        {"Dividends": DIVIDEND, "Stock Splits": on_split_day(2, 0)},
        {"adj_factor": EARNED / CLOSE},
        {"pre_close": CLOSE / 1.01},
    ],
    ids=lambda columns: ",".join(columns),
)
def test_a_backtest_trades_total_returns(saved, columns):
    path = saved(DAYS, {"open": CLOSE / 1.005, "close": CLOSE, **columns})
    tape = tape_of(path)
    assert tape.bars.close == pytest.approx(EARNED * CLOSE[-1] / EARNED[-1])
    assert tape.bars.open == pytest.approx(tape.bars.close / 1.005)
    assert "by 2 on 2024-01-15" in tape.notes[-1]
    assert tape_of(path, interval="1w").bars.close == pytest.approx(tape.bars.close[4::5])
    assert json.loads(tillerd("data", "inspect", path, "--json"))["first_close"] == 100


def test_prices_that_are_adjusted_already_are_left_alone(saved):
    events = {"Dividends": DIVIDEND, "Stock Splits": on_split_day(2, 0)}
    assert tape_of(saved(DAYS, {"Close": EARNED, **events})).bars.close == pytest.approx(EARNED)


def test_each_of_several_tickers_takes_its_own_adjusted_close(saved):
    columns = {"A.Close": EARNED, "A.Adjusted": EARNED * CLOSE, "B.Close": CLOSE}
    path = saved(DAYS, columns | {"B Adj Close": EARNED})
    close = tape_of(path, read={"select": "B"}).bars.close
    assert close / close[0] == pytest.approx(EARNED / 100)


@pytest.mark.parametrize("ratio", [1.5, 2, 7, 0.1])
def test_a_gap_like_a_split_is_refused_with_the_option_that_settles_it(saved, ratio):
    path = saved(DAYS, {"close": EARNED / np.where(SPLIT, ratio, 1)})
    with pytest.raises(InputError, match="On 2024-01-15") as caught:
        tape_of(path)
    suggested = str(caught.value).split("--splits ")[1].partition(". ")[0]
    assert tape_of(path, read={"splits": suggested}).bars.close == pytest.approx(EARNED / ratio)
    assert tape_of(path, read={"splits": "none"}).bars.close[0] == 100


@pytest.mark.parametrize(
    "closes", [[100] * 15 + [72] * 15, [100, 130] * 7 + [100] + [50, 70] * 7 + [50]]
)
def test_a_crash_is_no_split(saved, closes):
    assert tape_of(saved(DAYS, {"close": closes})).bars.close.tolist() == closes


def test_filler_bars_are_marked_and_lend_no_price_to_a_longer_bar(saved):
    closes, volumes = [10, 11, 11, 11, 11, 11, 11, 8, 8, 9], [5, 5, 0, 0, 0, 0, 0, 5, 5, 0]
    path = saved(DAYS[:10], {"close": closes, "volume": volumes})
    tape = tape_of(path)
    assert np.flatnonzero(tape.is_filler).tolist() == [2, 3, 4, 5, 6]
    assert len(tape.until(DAYS[3].date()).is_filler) == 4
    assert "between 2024-01-03 and 2024-01-09" in tape.notes[-1]
    assert next(iter(tape_of(path, interval="1w").bars[1:]))[1:5] == (8, 9, 8, 9)
    assert not tape_of(saved(DAYS[:10], {"close": closes, "volume": 0})).is_filler.any()


def test_the_notes_name_what_was_dropped_and_repaired(saved):
    path = saved(DAYS[:3], {"open": [20, 20, 0], "close": [20, -36.5, 21]})
    notes = " ".join(tape_of(path, read={"bad_prices": "drop"}).notes)
    assert "(-36.5 on 2024-01-02)" in notes
    assert "the close stands in (0 on 2024-01-03)" in notes


EVERY_8H = np.where(HOURS.hour % 8 == 0, 1.0, np.nan)


@pytest.mark.parametrize(
    ("name", "rate"),
    [("funding_rate", 0.0002), ("Funding Rate (%)", 0.02), ("funding_bps", 2), ("funding %", 0.02)],
)
def test_funding_is_read_in_the_unit_that_its_column_names(saved, name, rate):
    tape = tape_of(saved(HOURS, {"close": 100, name: EVERY_8H * rate}))
    assert tape.bars.funding_rate.sum() == pytest.approx(9 * 0.0002)


def test_a_rate_that_is_repeated_between_settlements_is_paid_once(saved):
    rates = np.repeat(np.arange(1, 10) / 1e4, 8)
    paid = tape_of(saved(HOURS, {"close": 100, "funding_rate": rates})).bars.funding_rate
    assert paid[7::8] == pytest.approx([*rates[8::8], 0])
    assert np.count_nonzero(paid) == 8


@pytest.mark.parametrize(
    ("rates", "every", "total"), [(0.0001, "8h", 0.0008), (EVERY_8H / 100, "bar", 0.09)]
)
def test_doubtful_funding_needs_stating(saved, rates, every, total):
    path = saved(HOURS, {"close": 100, "funding_rate": rates})
    with pytest.raises(InputError, match=f"--funding-every {every}"):
        tape_of(path)
    assert tape_of(path, read={"funding_every": every}).bars.funding_rate.sum() == pytest.approx(
        total
    )


def test_a_perpetual_with_unknown_funding_pays_the_base_rate(saved):
    path = saved(HOURS, {"close": 100})
    tape = tape_of(path, instrument="BTC/USDT:USDT", interval="1d")
    assert tape.bars.funding_rate == pytest.approx([0.0003] * 3)
    assert tape.instrument.funding_is_assumed
    assert not tape_of(path, instrument="BTC/USDT").bars.funding_rate.any()


def test_bars_older_than_the_funding_history_pay_the_base_rate(saved):
    path = saved(DAYS[:4], {"close": 100, "funding_rate": [0, 0, -0.001, 0]})
    tape = tape_of(path, instrument="BTC/USDT:USDT")
    assert tape.bars.funding_rate == pytest.approx([0.0003, 0.0002, -0.001, 0])
    assert tape.funding_is_assumed.tolist() == [True, True, False, False]


def test_a_file_of_settlements_is_used_where_it_reaches(saved):
    times = HOURS[24::8].as_unit("ms").asi8 + 3
    rates = saved(times, {"symbol": "BTCUSDT", "fundingRate": -0.0005, "markPrice": 9}, "rates.csv")
    path = saved(HOURS, {"close": 100})
    tape = tape_of(path, instrument="BTC/USDT:USDT", funding=rates)
    assert tape.bars.funding_rate[7::8] == pytest.approx([1e-4] * 2 + [-5e-4] * 6 + [1e-4])
    assert np.flatnonzero(tape.funding_is_assumed).tolist() == [7, 15, 71]
    with pytest.raises(InputError, match="pays no funding"):
        tape_of(path, instrument="BTC/USDT", funding=rates)


@pytest.mark.parametrize(
    ("name", "exchange", "cause"),
    [
        ("BTCUSDT", None, "like BTC/USDT"),
        ("BTC/USD:BTC", None, "Inverse"),
        ("BTC/USDT", "binanceusdm", "Did you mean BTC/USDT:USDT"),
        ("BTC/USDT", "binanse", "not one of ccxt's"),
        (None, "okx", "--instrument"),
    ],
)
def test_a_market_that_cannot_be_traded_is_explained(name, exchange, cause):
    with pytest.raises(InputError, match=cause):
        find_instrument(name, exchange)


def test_a_book_pays_the_fee_of_its_exchange_or_else_of_the_venue(saved):
    book = {"file": saved(DAYS, {"close": EARNED}), "strategy": "buy-and-hold"}
    books = [
        book | {"name": "a", "instrument": "btc/usdt"},
        book | {"name": "b", "instrument": "ETH/USDT", "exchange": "kraken"},
    ]
    played = replay_books(settings_from_options(books=books, venue={"name": "okx"}))
    fees = [each.tapes[0].instrument.costs.on(0).fee_rate for each in played]
    assert fees == [Decimal("0.0015"), Decimal("0.0026")]


def test_night_bars_are_dropped_unless_the_book_trades_them(saved):
    path = saved([f"2024-01-02 {hour}:00" for hour in (10, 11, 14, 18, 19)], {"close": 17000})
    assert len(tape_of(path, instrument="HSI").bars) == 3
    assert len(tape_of(path, instrument="HSI", periods=["morning", "night"]).bars) == 4


def test_a_continuous_future_rolls_by_its_calendar_and_one_contract_never(saved):
    columns = {"open": np.arange(20) + 3000, "close": 3010}
    tape = tape_of(saved(DAYS[1:21], columns), instrument="IF")
    ((time_ms, price),) = tape.roll_exits.items()
    row = tape.bars.time_ms.searchsorted(time_ms)
    assert (str(day_date(int(tape.trading_days[row]))), price) == (
        "2024-01-18",
        tape.bars.open[row],
    )
    assert tape.instrument.symbol_on(int(tape.trading_days[row])) == "IF2402"
    assert not tape_of(
        saved(DAYS[1:21], columns, "IF2403.csv"), instrument="IF"
    ).instrument.expiries


def test_markets_from_one_file_have_different_names(saved):
    path = saved(DAYS, {"A": EARNED, "B": EARNED + 1})
    choices = [{"select": "A"}, {"select": "B"}, {"columns": "close=A"}, {"columns": "close=B"}]
    assert len({tape_of(path, read=each).instrument.name for each in choices}) == 4


@pytest.mark.parametrize(
    ("name", "closes", "instrument", "is_index"),
    [
        ("csi300_daily.csv", EARNED, None, True),
        ("^GSPC.csv", EARNED, None, True),
        ("btcusdt.csv", EARNED, None, False),
        ("orcl.csv", EARNED, None, False),
        ("hsi_futures.csv", EARNED, None, False),
        ("prices.csv", EARNED, "IF", True),
        ("prices.csv", EARNED.round(), "IF", False),
    ],
)
def test_an_index_is_known_by_its_name_or_by_prices_off_the_tick(
    saved, name, closes, instrument, is_index
):
    assert tape_of(saved(DAYS, {"close": closes}, name), instrument=instrument).is_index == is_index


def test_awkward_files_are_read_as_expected(market_data):
    folder = market_data / "awkward"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        command = expected["run"].split()
        if command[0] == "data" and "refusal" not in expected:
            found = json.loads(tillerd(*command[:2], folder / name, *command[2:], "--json"))
            keys = expected.keys() - {"kind", "run"}
            assert {key: found[key] for key in keys} == {key: expected[key] for key in keys}, name
    for name, cause in (("nautilus_bars.parquet", "binary"), ("wide_ticker_c.csv", "'AMZN', 'C'")):
        with pytest.raises(InputError, match=cause):
            tape_of(folder / name)
    oil = tape_of(folder / "negative_wti.csv", read={"bad_prices": "drop"})
    assert "-36.98 on 2020-04-20" in oil.notes[0]
    close = tape_of(folder / "split_orcl_2000.csv").bars.close
    assert close[-1] / close[0] - 1 == pytest.approx(-0.01575, abs=1e-5)
    assert tape_of(folder / "suspended.csv").is_filler.sum() == 25
