"""Encodings, archives, folders, workbooks, Parquet, Feather and the size limit."""

import gzip
import io
import json
import random
import zipfile
from datetime import datetime, time

import polars as pl
import pytest
import xlsxwriter

from adapters.errors import InputError
from adapters.files.sources import MAX_BYTES
from adapters.files.tables import MAX_ROWS
from tests.adapters.files.samples import DAYS, MINUTES, PRICES, prices_of, table, times_of, utc_of

ROW = "{t:%F},{o},{h},{l},{c}"
TEXT = table("date,open,high,low,close", ROW)


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(**sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("header", "encoding"),
    [
        ("date,open,high,low,close", "utf-16-le"),
        ("date,open,high,low,close", "utf-16-be"),
        *(("日期,收盘,最高,最低,开盘", each) for each in ("gbk", "utf-8-sig", "utf-16", "gb18030")),
        ("日期,收盤價,最高價,最低價,開盤價", "big5"),
        ("日期,收盤,最高,最低,開盤", "big5"),
        ("日付,終値,高値,安値,始値", "cp932"),
        ("Datum,Schluß,Höchst,Tief,Eröffnung", "cp1252"),
        ("Datum,Schluss,Hoch,Tief,Eröffnung", "cp1252"),
    ],
)
def test_text_is_read_in_its_encoding(read, header, encoding):
    row = ROW if header.startswith("date") else "{t:%F},{c},{h},{l},{o}"
    assert prices_of(read(table(header, row).encode(encoding))) == PRICES
    long = table(header, row) + table("", row) * 70
    assert prices_of(read(long.encode(encoding))) == PRICES


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(TEXT.encode()),
        zipped(prices=TEXT),
        zipped(**{"a.csv.gz": gzip.compress(TEXT.encode()), "__MACOSX/a.csv": "x", "b.pdf": "x"}),
    ],
    ids=["gzip", "zip", "nested"],
)
def test_archives_are_unpacked(read, content):
    assert prices_of(read(content)) == PRICES


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("indent", [None, 2])
def test_freqtrades_json_is_read(read, pack, indent):
    rows = [[int(t.timestamp()) * 1000, *bar, 7.5] for t, bar in zip(MINUTES, PRICES, strict=True)]
    prices = read(pack(json.dumps(rows, indent=indent).encode()))
    assert (times_of(prices), prices_of(prices)) == (MINUTES, PRICES)


def test_binary_prices_are_refused_whatever_numbers_are_left(refusal):
    buffer = io.BytesIO()
    pl.DataFrame({"close": [b"a", b"b"], "date": DAYS[:2], "size": [1, 2]}).write_parquet(buffer)
    assert "the price columns are binary" in refusal(buffer.getvalue())


def test_a_folder_joins_overlapping_files_of_any_kind(read, tmp_path):
    (tmp_path / "2024").mkdir()
    (tmp_path / "2024" / "b.csv").write_text("\n".join(TEXT.splitlines()[:4]))
    later = table("", "{s};{o};{h};{l};{c}").splitlines()[2:]
    (tmp_path / "a.zip").write_bytes(zipped(prices="\n".join(later)))
    (tmp_path / "README.txt").write_text("Prices")
    prices = read(tmp_path)
    assert (times_of(prices), prices_of(prices)) == (DAYS, PRICES)
    assert prices.findings.dropped == {"identical duplicate": 1}


def test_a_workbook_with_text_numbers_two_languages_and_a_footer(read):
    rows = [
        ["Index history"],
        [],
        ["日期\nDate", "开盘\nOpen", "最高 High", "最低Low", "收盘价\nClose"],
    ]
    for day, prices in zip(DAYS, PRICES, strict=True):
        rows += [[int(f"{day:%Y%m%d}"), *(f"{price:,}" for price in prices[:3]), prices[3]], []]
    prices = read(workbook(Notes=[["About"]], Prices=[*rows, ["数据来源：某网站"]]))
    assert (times_of(prices), prices_of(prices)) == (DAYS, PRICES)


def test_a_workbooks_own_dates_times_and_small_numbers_are_exact(read):
    day = datetime.fromisoformat("2024-01-02")
    rows = [["Date", "Time", "Close"], *([day, time(9, m), 1.23456789e-7] for m in (15, 20))]
    prices = read(workbook(Prices=rows))
    assert utc_of(prices) == ["2024-01-02 09:15", "2024-01-02 09:20"]
    assert prices.bars.close[0] == 1.23456789e-7


def test_several_sheets_of_prices_need_choosing(read, refusal):
    sheets = {
        name: [["Date", "Close"], ["2024-01-02", close], ["2024-01-03", close]]
        for name, close in (("A", 1), ("B", 2))
    }
    assert "--sheet" in refusal(workbook(**sheets))
    assert "--sheet" in refusal(workbook(**sheets), sheet="C")
    assert read(workbook(**sheets), sheet="B").bars.close[0] == 2


@pytest.mark.parametrize("write", [pl.DataFrame.write_parquet, pl.DataFrame.write_ipc])
@pytest.mark.parametrize(
    "stamps",
    [
        {"__index_level_0__": pl.col("t").dt.convert_time_zone("Asia/Tokyo")},
        {"timestamp": pl.col("t").dt.epoch("ms")},
        {"date": pl.col("t").dt.date(), "time": pl.col("t").dt.time()},
    ],
)
def test_typed_columns_are_read(read, write, stamps):
    frame = pl.DataFrame(
        PRICES, dict.fromkeys(["Open", "High", "Low", "Close"], pl.Float32), orient="row"
    )
    buffer = io.BytesIO()
    write(
        frame.with_columns(t=pl.Series(MINUTES), tags=[1]).with_columns(**stamps).drop("t"), buffer
    )
    prices = read(buffer.getvalue())
    assert (times_of(prices), prices_of(prices)) == (MINUTES, PRICES)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_long_file_is_checked_to_its_end(read, refusal, tmp_path, ending):
    rows = ["time,close", *(f"{1_700_000_040 + 60 * n},{100 + n}.5" for n in range(20_000))]
    path = tmp_path / "[a] *.csv"
    path.write_bytes(ending.join([*rows, "Source: a vendor"]).encode())
    assert read(path).bars.close[-1] == 20_099.5
    path.write_bytes(ending.join([*rows, "1800000000,-1"]).encode())
    assert "line 20002: the close is not positive" in refusal(path)


def test_a_file_past_the_limit_is_refused_unread(refusal, tmp_path):
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(MAX_BYTES + 1)
    assert "limit of 2 GiB" in refusal(tmp_path / "huge.csv")


def test_the_limits_count_what_is_unpacked(refusal):
    assert "limit of 2 GiB" in refusal(gzip.compress(b"0" * 2**25) * (MAX_BYTES // 2**25 + 1))
    assert "rows" in refusal(gzip.compress(TEXT.encode() + b"\n" * MAX_ROWS))


def test_a_workbook_with_a_stray_cell_far_out_is_refused(refusal):
    rows = [["Date", "Close"], *[[]] * 4000, [None] * 16_383 + ["stray"]]
    assert "cell XFD4002, past the limit" in refusal(workbook(Prices=rows))


def test_a_missing_file_is_explained(refusal, tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.csv")
    assert "holds no price file" in refusal(tmp_path)


def test_damage_never_crashes_the_reader(read):
    chance, parquet = random.Random(1), io.BytesIO()
    pl.read_csv(TEXT.encode()).write_parquet(parquet)
    rows = [line.split(",") for line in TEXT.splitlines()]
    wholes = [gzip.compress(TEXT.encode()), zipped(a=TEXT), workbook(A=rows), parquet.getvalue()]
    refused = 0
    for whole in [*wholes, *[TEXT.encode()] * 4] * 15:
        cut = chance.randrange(len(whole))
        noise = bytes(chance.choices(b'\x00\xff",;\n\r-:e9 ', k=chance.randrange(4)))
        try:
            bars = read(whole[:cut] + noise + whole[cut + chance.choice([1, 9, 9999]) :]).bars
        except InputError:
            refused += 1
        else:
            assert ((bars.low > 0) & (bars.low <= bars.close) & (bars.close <= bars.high)).all()
    assert 0 < refused < 120
