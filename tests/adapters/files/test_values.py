"""Numbers, faulty prices, duplicates and several instruments."""

import pytest

from tests.adapters.files.samples import labels_of, prices_of

HEADER = "date,open,high,low,close\n"
SOUND = HEADER + "2024-01-02,10,12,9,11\n2024-01-03,11,13,10,12\n"


def column(*cells, separator=";", header="close"):
    rows = (f'2024-01-{day:02}{separator}"{cell}"' for day, cell in enumerate(cells, start=2))
    return "\n".join([f"date{separator}{header}", *rows])


@pytest.mark.parametrize(
    ("cells", "closes"),
    [
        (["1.234,5", "1.235"], [1234.5, 1235]),
        (["1,234.5", "1,235"], [1234.5, 1235]),
        (["3,001.10", "3,012.15"], [3001.1, 3012.15]),  # no 3 January 2010
        (["1\u00a0234,5", "1'235"], [1234.5, 1235]),
        (["1,23,456.5", "1,23,457"], [123456.5, 123457]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1,5E-3", "2e-3"], [0.0015, 0.002]),
        (["1.5K", "2M", "1B", "3万"], [1500, 2e6, 1e9, 3e4]),
        (["１２．５", "HK$ 13"], [12.5, 13]),
    ],
)
def test_numbers_are_read_in_their_spelling(read, cells, closes):
    assert read(column(*cells)).bars.close.tolist() == closes


@pytest.mark.parametrize(("mark", "point", "comma"), [(".", 1.234, 1234), (",", 1234, 1.234)])
def test_a_mark_that_could_be_either_needs_stating(read, refusal, mark, point, comma):
    text = column(f"1{mark}234", f"1{mark}235")
    assert "line 2" in refusal(text)
    assert "--decimal" in refusal(text)
    assert read(text, decimal="point").bars.close[0] == point
    assert read(text, decimal="comma").bars.close[0] == comma


def test_beside_whole_prices_a_volumes_mark_needs_stating(read, refusal):
    text = "date;close;volume\n2024-01-02;493;12.991\n2024-01-03;485;17.034\n"
    assert "--decimal" in refusal(text)
    assert read(text, decimal="comma").bars.volume.tolist() == [12991, 17034]


def test_a_number_in_the_other_convention_is_refused(refusal):
    assert "line 4: the close is not a number" in refusal(column("10.5", "10.75", "10,5"))


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("11,13,10,0", "the close is not positive"),
        ("11,13,10,-12", "the close is not positive"),
        ("11,13,-1,12", "the low is not positive"),
        ("about 11,13,10,12", "the open is not a number"),
        ("11,inf,10,12", "the high is not a number"),
        ("11,13,10,5000", "the close lies far outside the high and the low"),
    ],
)
def test_an_impossible_price_is_refused_or_dropped_on_request(read, refusal, row, fault):
    text = f"{SOUND}\n2024-01-04,{row}\n"
    assert f"line 5: {fault}" in refusal(text)
    assert "--bad-prices drop" in refusal(text)
    prices = read(text, bad_prices="drop")
    assert (len(prices.bars), prices.findings.dropped[fault]) == (2, 1)


@pytest.mark.parametrize(
    ("row", "bar"),
    [
        (",13,10,12", (12, 13, 10, 12)),
        ("0,13,10,12", (12, 13, 10, 12)),
        ("1.1,13,10,12", (12, 13, 10, 12)),
        ("11,n/a,10,12", (11, 12, 10, 12)),
        ("11,13,0,12", (11, 13, 11, 12)),
        ("11,11.5,10,12", (11, 12, 10, 12)),
        ("11,10,13,12", (11, 13, 10, 12)),
    ],
)
def test_an_unsound_open_high_or_low_is_repaired_and_counted(read, row, bar):
    prices = read(f"{SOUND}2024-01-04,{row}\n")
    assert prices_of(prices)[2] == bar
    assert prices.findings.repaired.total() == 1


def test_a_spike_is_kept_and_pointed_out(read):
    prices = read(f"{SOUND}2024-01-04,11,13,0.1,12\n")
    assert prices.bars.low[2] == 0.1
    assert "kill switch" in prices.notes[0]


def test_closes_on_another_basis_than_the_range_are_refused(read, refusal):
    text = HEADER + "".join(f"2024-01-0{day},10,12,9,8\n" for day in range(2, 8))
    assert "not between the low and the high" in refusal(text)
    assert prices_of(read(text, columns="open=none,high=none,low=none"))[0] == (8, 8, 8, 8)


def test_rows_without_a_close_and_identical_duplicates_are_dropped(read):
    prices = read(f"{SOUND}2024-01-03,11,13,10,12.0\n2024-01-04,null,null,null,NaN\n")
    assert len(prices.bars) == 2
    assert prices.findings.dropped == {"no close": 1, "identical duplicate": 1}


def test_different_rows_for_one_stamp_need_choosing(read, refusal):
    text = f"{SOUND}2024-01-02,10,12,9,10\n"
    assert "line 2 and line 4 give different bars for 2024-01-02" in refusal(text)
    assert read(text, duplicates="first").bars.close.tolist() == [11, 12]
    assert read(text, duplicates="last").bars.close.tolist() == [10, 12]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2024-01-04,1,011,1,013,1,010,1,012", "line 4 has more than the table's 5 columns"),
        ('2024-01-04,"11,13,10,12', "line 4: a quotation mark"),
        ("2024-02-30,11,13,10,12", "line 4: '2024-02-30' cannot be read"),
        (",11,13,10,12", "line 4: '' cannot be read"),
    ],
)
def test_a_malformed_row_is_never_passed_over(refusal, row, message):
    assert message in refusal(f"{SOUND}{row}\n2024-01-05,11,13,10,12\n")


def test_a_last_line_that_was_cut_short_is_dropped(read):
    prices = read("date,close,volume\n2024-01-02,125.5,7\n2024-01-03,126.5,7\n2024-01-04,12")
    assert prices.bars.close.tolist() == [125.5, 126.5]
    assert "cut short" in prices.notes[0]


CONTRACTS = """date,contract,close
2020-01-02,CFFEX.if2001,4160.4
2020-01-02,CFFEX.if2002,4172.2
2020-01-02,CFFEX.IC2001,0
2020-01-03,CFFEX.if2001,4150.0
"""


def test_several_instruments_need_choosing(read, refusal):
    assert "--instrument" not in refusal("date,ticker,close\n2024-01-02,A,1\n2024-01-02,B,2\n")
    for part in ("line 3", "--select", "--instrument IF"):
        assert part in refusal(CONTRACTS)
    assert "'CFFEX.if2002'" in refusal(CONTRACTS, select="IF2009")
    assert labels_of(read(CONTRACTS, select="cffex.IF2001")) == ["2020-01-02", "2020-01-03"]


def test_a_futures_contracts_are_read_apart(read):
    contracts = read(CONTRACTS, "IF").contracts
    closes = {name: bars.close.tolist() for name, bars in contracts.items()}
    assert closes == {"IF2001": [4160.4, 4150], "IF2002": [4172.2]}


def test_contracts_may_be_files_in_a_folder(read, tmp_path):
    for name in ("IF2001", "IF2002"):
        (tmp_path / f"{name}.csv").write_text(SOUND)
    assert list(read(tmp_path, "IF").contracts) == ["IF2001", "IF2002"]


def test_an_instrument_in_a_folder_is_selected_by_its_files_name(read, refusal, tmp_path):
    (tmp_path / "AAA.csv").write_text(SOUND)
    (tmp_path / "BBB.csv").write_text(SOUND.replace(",9,11", ",9,10"))
    assert "AAA.csv, line 2 and" in refusal(tmp_path)
    assert read(tmp_path, select="bbb").bars.close.tolist() == [10, 12]


def test_funding_rates_are_read(read):
    text = "date,close,fundingRate\n2024-01-02,10,0.01%\n2024-01-03,11,\n2024-01-04,11,-0.0002\n"
    assert read(text).bars.funding_rate.tolist() == [0.0001, 0, -0.0002]


@pytest.mark.parametrize("columns", ["close", "shut=2", "close=9", "close=Last", "time=none"])
def test_a_mistaken_column_option_is_explained(refusal, columns):
    assert "--columns" in refusal(SOUND, columns=columns)


def test_a_choice_that_chooses_nothing_is_refused(read, refusal):
    assert "Leave out --sheet" in refusal(SOUND, sheet="Prices")
    assert "Correct --select" in refusal(SOUND, select="MSFT")
    apple = "date,AAPL.Close\n2024-01-02,10\n2024-01-03,11\n"
    assert "Correct --select" in refusal(apple, select="MSFT")
    assert read(apple, select="aapl").bars.close.tolist() == [10, 11]
