"""Dates, zones, what stamps mark, intervals and resampling."""

import pandas as pd
import pytest

from adapters.times.hours import DAY_MS, MINUTE_MS, AlwaysOpen, day_number
from tests.adapters.files.samples import closes_at, labels_of, prices_of, utc_of


def minutes(day, *spans, step="1min"):
    ranges = (pd.date_range(f"{day} {start}", f"{day} {end}", freq=step) for start, end in spans)
    return [str(moment) for each in ranges for moment in each]


def clocks_of(prices):
    return [label[11:16] for label in labels_of(prices)]


def test_day_against_month_needs_stating(read, refusal):
    text = closes_at("01/02/2024", "01/03/2024", "01/04/2024")
    for part in ("line 2", "'01/02/2024'", "--date-order dmy or --date-order mdy"):
        assert part in refusal(text)
    assert labels_of(read(text, date_order="dmy"))[-1] == "2024-04-01"
    assert labels_of(read(text, date_order="mdy"))[-1] == "2024-01-04"


def test_one_late_date_settles_the_order(read):
    stamps = [
        f"{moment:%d/%m/%Y %H:%M}" for moment in pd.date_range("2024-02-01", "2024-02-13", freq="h")
    ]
    assert labels_of(read(closes_at(*stamps)))[0] == "2024-02-01T00:00:00"


def test_dates_in_both_orders_are_refused(refusal):
    assert "line 4" in refusal(closes_at("13/01/2024", "14/01/2024", "01/15/2024"))


def test_two_digit_years_within_one_month_need_stating(refusal):
    assert "--date-order ymd" in refusal(closes_at("15/01/20", "16/01/20", "17/01/20"))


def test_epochs_may_change_their_unit(read):
    text = closes_at(1704067200, 1704070800000, 1704074400000000, 1704078000000000000)
    assert utc_of(read(text, zone="Asia/Tokyo")) == [f"2024-01-01 0{hour}:00" for hour in range(4)]


def test_dot_net_ticks_are_told_from_nanoseconds_of_1990(read):
    ticks = (638_396_640_000_000_000, 638_396_643_000_000_000)
    assert utc_of(read(closes_at(*ticks))) == ["2024-01-01 00:00", "2024-01-01 00:05"]
    nanoseconds = (638_396_640_000_000_000 + n * 60 * 10**9 for n in (0, 5))
    assert utc_of(read(closes_at(*nanoseconds))) == ["1990-03-25 20:24", "1990-03-25 20:29"]


def test_epochs_that_a_spreadsheet_rounded_are_refused_whatever_the_options(read, refusal):
    rounded = closes_at("1.70407E+12", "1.70415E+12", "1.70424E+12")
    assert "line 2: a spreadsheet has rounded" in refusal(rounded, duplicates="last")
    assert utc_of(read(closes_at("1.7040672E+12", "1.7041536E+12")))[0] == "2024-01-01 00:00"


def test_spreadsheet_serials_are_dates(read):
    assert utc_of(read(closes_at(45292.385417, 45292.388889))) == [
        "2024-01-01 09:15",
        "2024-01-01 09:20",
    ]


def test_days_since_1970_are_not_taken_for_serials(read, refusal):
    weekdays = [day for day in range(28) if day % 7 < 5]
    assert "Sunday before 1970" in refusal(closes_at(*(19_359 + day for day in weekdays)))
    assert labels_of(read(closes_at(*(19_364 + day for day in weekdays))))[0] == "1953-01-05"


@pytest.mark.parametrize(
    ("name", "winter", "summer"),
    [
        ("Time (ET)", "14:30", "13:30"),
        ("Time (EET)", "07:30", "06:30"),
        ("时间(北京)", "01:30", "01:30"),
    ],
)
def test_a_zone_in_the_columns_name_follows_summer_time(read, name, winter, summer):
    stamps = (f"2024-{month}-15 09:3{minute}" for month in ("01", "07") for minute in range(3))
    times = utc_of(read(closes_at(*stamps, header=f"{name},close")))
    assert times[::3] == [f"2024-01-15 {winter}", f"2024-07-15 {summer}"]


def test_timestamps_that_read_both_as_epochs_and_as_dates_are_refused(read, refusal):
    assert "could be an epoch or a date" in refusal(closes_at(2401310915, 2401310916, 2401310917))
    assert utc_of(read(closes_at(*range(1701011200, 1701011270))))[0] == "2023-11-26 15:06"
    assert utc_of(read(closes_at(1701011100, 1701011220)))[0] == "2023-11-26 15:05"


def test_the_end_of_a_span_is_not_taken_for_an_offset(refusal):
    spans = (f"2024-01-31 {hour:02}:00-{hour + 1:02}:00" for hour in range(12))
    assert "look like spans" in refusal(closes_at(*spans))


def test_many_bars_to_a_date_point_to_a_missing_time_of_day(refusal):
    assert "--columns clock=" in refusal(closes_at(*["2024-01-30"] * 5, *["2024-01-31"] * 5))


def test_six_digit_dates_are_not_taken_for_serials(read, refusal):
    assert "--date-order" in refusal(closes_at("050104", "050105"))
    assert labels_of(read(closes_at("050104", "050105"), date_order="ymd"))[0] == "2005-01-04"


def test_a_counter_is_no_time(refusal):
    assert "line 2" in refusal(closes_at(1, 2, 3))


@pytest.mark.parametrize(
    ("header", "suffix", "options", "utc"),
    [
        ("time", "", {}, "10:00"),
        ("time", "", {"instrument": "HSI"}, "02:00"),
        ("time", "", {"instrument": "HSI", "zone": "Asia/Tokyo"}, "01:00"),
        ("time", "+05:30", {"zone": "Asia/Tokyo"}, "04:30"),
        ("time", " US/Eastern", {}, "15:00"),
        ("time", " CST", {"zone": "Asia/Shanghai"}, "02:00"),
        ("Time (UTC)", "", {"instrument": "HSI"}, "10:00"),
        ("Time (UTC+8)", "", {}, "02:00"),
    ],
)
def test_the_zone_comes_from_the_file_the_option_or_the_instrument(
    read, header, suffix, options, utc
):
    text = closes_at(
        f"2024-01-02 10:00{suffix}", f"2024-01-02 10:01{suffix}", header=f"{header},close"
    )
    assert utc_of(read(text, **options))[0] == f"2024-01-02 {utc}"


@pytest.mark.parametrize(
    ("stamp", "options"),
    [
        ("2024-01-02 10:0{} CST", {}),
        ("2024-01-02 10:0{}", {"zone": "../Mars"}),
        ("2024-01-02 02:0{}", {"instrument": "IF"}),
        ("2024-03-10 02:3{}", {"zone": "America/New_York"}),
    ],
)
def test_a_doubtful_zone_is_refused(refusal, stamp, options):
    assert "--zone" in refusal(closes_at(stamp.format(0), stamp.format(1)), **options)


@pytest.mark.parametrize("direction", [1, -1])
def test_the_hour_that_comes_twice_follows_the_rows_order(read, direction):
    header, *rows = closes_at(*(f"2024-11-03 0{hour}:00" for hour in (0, 1, 1, 2))).splitlines()
    prices = read("\n".join([header, *rows[::direction]]), zone="America/New_York")
    assert utc_of(prices) == [f"2024-11-03 0{hour}:00" for hour in (4, 5, 6, 7)]
    assert prices.bars.close.tolist() == [100.5, 101.5, 102.5, 103.5]


@pytest.mark.parametrize(
    "stamps",
    [
        ("2024-01-02", "2024-01-03"),
        ("2024-01-02 15:00", "2024-01-03 15:00"),
        ("2024-01-02T23:00:00-05:00", "2024-01-03T23:00:00-05:00"),
        ("2024-01-01T16:00:00Z", "2024-01-02T16:00:00Z"),
        (1704153600, 1704240000),
        (1704124800, 1704211200),
    ],
)
def test_a_daily_bar_keeps_its_date(read, stamps):
    prices = read(closes_at(*stamps), "IF")
    assert utc_of(prices) == ["2024-01-01 16:00", "2024-01-02 16:00"]
    assert labels_of(prices) == ["2024-01-02", "2024-01-03"]


def test_stamps_at_the_close_are_moved_to_the_open(read):
    text = closes_at(*minutes("2024-01-02", ("09:35", "11:30"), ("13:05", "15:00"), step="5min"))
    assert utc_of(read(text, stamps="close"))[0] == "2024-01-02 09:30"
    assert utc_of(read(text, "IF"))[0] == "2024-01-02 01:30"
    assert utc_of(read(text, "IF", stamps="open"))[0] == "2024-01-02 01:35"
    assert clocks_of(read(text, "IF"))[0] == "09:35"


def test_a_close_time_is_known_by_its_name_or_its_last_millisecond(read):
    named = closes_at(1704070800, 1704074400, header="close_time,close")
    for text in (named, closes_at(1704070799999, 1704074399999)):
        assert utc_of(read(text)) == ["2024-01-01 00:00", "2024-01-01 01:00"]


def test_short_bars_at_a_periods_edge_open_within_it(read):
    text = closes_at(
        *(
            f"2024-01-02 {clock}"
            for clock in ("10:15", "11:15", "12:00", "14:00", "15:00", "16:00", "16:30")
        )
    )
    opens = [stamp[11:] for stamp in utc_of(read(text, "HSI"))]
    assert opens == ["01:15", "02:15", "03:15", "05:00", "06:00", "07:00", "08:00"]


def test_a_row_out_of_order_is_sorted_and_pointed_out(read):
    prices = read(closes_at("2024-01-02", "2042-01-03", "2024-01-04", "2024-01-05"))
    assert labels_of(prices)[-1] == "2042-01-03"
    assert "line 4 breaks the order" in prices.notes[0]


def test_a_bar_that_crowds_another_is_pointed_out(read):
    stamps = minutes("2024-01-02", ("10:00", "10:20"), ("10:21", "10:21"), step="5min")
    assert (
        "line 7 follows the bar before it by far less than 5m" in read(closes_at(*stamps)).notes[0]
    )


def test_evenings_dated_by_trading_day_are_refused(refusal):
    stamps = minutes("2024-01-03", ("21:00", "21:05"), ("09:00", "09:05"))
    assert "line 7: this evening" in refusal(closes_at(*stamps))


@pytest.mark.parametrize(
    ("stamps", "interval_ms"),
    [
        (["2024-01-05", "2024-01-08"], DAY_MS),
        (["2024-01-05", "2024-01-12", "2024-01-18", "2024-01-26"], 7 * DAY_MS),
        ([f"2024-01-02 10:{m:02}" for m in (0, 2, 4, 5, 7, 8, 10)], MINUTE_MS),
        (
            [f"2024-01-0{d} {c}" for d in (2, 3) for c in ("10:30", "11:30", "14:00", "15:00")],
            60 * MINUTE_MS,
        ),
    ],
)
def test_the_interval_is_found(read, stamps, interval_ms):
    assert read(closes_at(*stamps)).bars.interval_ms == interval_ms


def test_resampling_joins_prices_and_volumes(read):
    rows = (f"2024-01-02 10:0{m},{10 + m},{20 + m},{5 + m},{11 + m},2" for m in range(3, 10))
    prices = read("\n".join(["time,open,high,low,close,volume", *rows]), interval="5m")
    assert prices_of(prices) == [(13, 24, 8, 15), (15, 29, 10, 20)]
    assert (clocks_of(prices), prices.bars.volume.tolist()) == (["10:00", "10:05"], [4, 10])


HSI_DAYS = closes_at(
    *minutes("2024-01-02", ("09:15", "12:00"), ("13:00", "16:29")),
    *minutes("2024-01-03", ("09:15", "11:59"), ("13:00", "16:29")),
)


def test_resampling_begins_anew_in_each_trading_period(read):
    prices = read(HSI_DAYS, "HSI", interval="2h")
    assert clocks_of(prices) == ["09:15", "11:15", "13:00", "15:00"] * 2
    assert prices.findings.dropped == {"outside trading hours": 1}
    assert labels_of(read(HSI_DAYS, "HSI", interval="1d")) == ["2024-01-02", "2024-01-03"]


def test_without_an_instrument_resampling_still_stops_at_a_daily_break(read):
    assert clocks_of(read(HSI_DAYS, interval="8h")) == ["08:00", "13:00", "16:00"] * 2


def test_weeks_begin_on_monday(read):
    text = closes_at(*(day.date() for day in pd.bdate_range("2024-01-03", "2024-01-12")))
    assert labels_of(read(text, "HSI", interval="1w")) == ["2024-01-01", "2024-01-08"]


@pytest.mark.parametrize("interval", ["30s", "90s"])
def test_bars_are_never_split(refusal, interval):
    assert "--interval" in refusal(HSI_DAYS, interval=interval)


@pytest.mark.parametrize(
    ("suffix", "options"),
    [("", {"zone": "Australia/Sydney"}), ("+11:00", {"zone": "Australia/Sydney"}), ("+11:00", {})],
)
def test_a_day_is_the_markets_own(read, suffix, options):
    times = (f"2024-01-0{day} {hour}:00{suffix}" for day in (8, 9) for hour in range(10, 16))
    prices = read(closes_at(*times), interval="1d", **options)
    assert labels_of(prices) == ["2024-01-08", "2024-01-09"]
    assert prices.bars.close.tolist() == [105.5, 111.5]


def test_a_zones_day_follows_summer_time():
    moments = pd.date_range("2024-03-09", "2024-11-05", freq="7h", tz="America/New_York")
    expected = [day_number(moment.date()) for moment in moments]
    hours, time_ms = AlwaysOpen("America/New_York"), moments.as_unit("ms").asi8
    assert hours.trading_days(time_ms, MINUTE_MS).tolist() == expected
    assert [hours.trading_day(ms) for ms in time_ms[:20].tolist()] == expected[:20]


def test_a_daily_bar_that_summer_time_moves_before_midnight_keeps_its_day(read):
    times = ("2024-03-28T00:00Z", "2024-03-29T00:00Z", "2024-03-31T23:00Z", "2024-04-01T23:00Z")
    assert labels_of(read(closes_at(*times)))[1:] == ["2024-03-29", "2024-04-01", "2024-04-02"]


@pytest.mark.parametrize(
    ("step", "live"),
    [("7D", "02-22 20:41"), ("7D", "02-21 00:00"), ("D", "01-08 14:07"), ("h", "01-01 07:12:31")],
)
def test_an_unfinished_last_bar_is_dropped(read, step, live):
    times = pd.date_range("2024-01-01", periods=8, freq=step)
    prices = read(closes_at(*times, pd.Timestamp(f"2024-{live}")))
    assert (len(prices.bars), prices.bars.close[-1]) == (8, 107.5)
    assert "unfinished (108.5 on 2024-" in prices.notes[0]
