"""Known bars, written in a random dialect, come back the same or the ambiguity is named."""

import csv
import gzip
import io
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

from adapters.errors import InputError
from tests.adapters.files.samples import times_of

NAMES = {
    "utf-8": ["Date", "Time", "Open", "High", "Low", "Close", "Volume", "Adj Close"],
    "gbk": ["日期", "时间", "开盘价", "最高价", "最低价", "收盘价", "成交量", "前收盘"],
    "cp1252": ["Datum", "Uhrzeit", "Eröffnung", "Hoch", "Tief", "Schlusskurs", "Stücke", "Vortag"],
}
DATES = {
    "%Y-%m-%d": None, "%Y%m%d": None, "%Y/%-m/%-d": None, "%Y.%m.%d": None, "%b %d, %Y": None,
    "%d %B %Y": None, "%d/%m/%Y": "dmy", "%-m/%-d/%Y": "mdy", "%d.%m.%y": "dmy", "%m-%d-%y": "mdy",
}  # fmt: skip
CLOCKS = ["%H:%M:%S", "%-H:%M", "%I:%M:%S %p", "%H%M%S"]


def known_bars(chance):
    step = timedelta(minutes=chance.choice([1, 5, 60, 1440, 1440]))
    start = datetime(1995, 1, 1, tzinfo=UTC) + timedelta(days=chance.randrange(11_000))
    decimals = chance.randrange(6)
    close = chance.choice([990, 31_000, 3 * 10**decimals + 500, 2_500_000])
    bars = []
    for index in range(chance.randrange(3, 40)):
        opening = close + chance.randrange(-2, 3)
        close = opening + chance.choice([-1, 1]) * chance.randrange(5, 12)
        ticks = (opening, max(opening, close) + 3, min(opening, close) - 4, close)
        prices = [tick / 10**decimals for tick in ticks]
        bars.append((start + index * step, *prices, chance.randrange(1, 10**5)))
    return bars, decimals, step < timedelta(days=1)


def stamp_writer(chance, intraday):
    """Return a function from a moment to its one or two cells, and the order of day and month."""
    date, clock = chance.choice(list(DATES)), chance.choice(CLOCKS)
    if chance.random() < 0.2:
        scale = chance.choice([1, 10**3, 10**6])
        return lambda t: [str(int(t.timestamp()) * scale)], None
    if not intraday:
        return lambda t: [t.strftime(date)], DATES[date]
    zone = timezone(timedelta(minutes=chance.choice([-300, 0, 330, 480])))
    writers = [
        lambda t: [t.strftime(date), t.strftime(clock)],
        lambda t: [t.strftime(f"{date} {clock}")],
        lambda t: [t.astimezone(zone).strftime(f"{date} %H:%M:%S%z")],
    ]
    return chance.choice(writers), DATES[date]


def number_writer(chance, separator, decimals):
    # Between commas, 31.001 has a decimal point unless other numbers show a decimal comma.
    mark = "." if separator == "," and not decimals else chance.choice(".,")
    group = chance.choice(["", "", "'", " ", "," if mark == "." else "."])
    trim = chance.random() < 0.5

    def write(number, decimals):
        text = f"{number:,.{decimals}f}"
        text = text.rstrip("0").rstrip(".") if trim and decimals else text
        return text.translate({ord(","): group, ord("."): mark})

    return write, "point" if mark == "." else "comma"


def written(chance, bars, decimals, intraday):
    """Return a file, and the options that state its dialect."""
    stamp, date_order = stamp_writer(chance, intraday)
    separator = chance.choice(",;\t")
    number, decimal = number_writer(chance, separator, decimals)
    rows = [
        [
            *stamp(t),
            *(number(p, decimals) for p in prices),
            number(v, 0),
            number(prices[0], decimals),
        ]
        for t, *prices, v in bars[:: chance.choice([1, -1])]
    ]
    encoding, names = chance.choice(list(NAMES.items()))
    names = [chance.choice([str, str.upper, str.lower])(name) for name in names]
    if len(rows[0]) < len(names):
        del names[1]
    rows.insert(chance.randrange(len(rows)), chance.choice([[], rows[0], names]))
    if chance.random() < 0.8 or names in rows:
        order = chance.sample(range(len(names)), len(names))
        rows = [[row[i] for i in order if row] for row in [names, *rows]]
    rows = (
        [["Prices"], []] * chance.randrange(2) + rows + [["Source: a vendor"]] * chance.randrange(2)
    )
    text = io.StringIO()
    csv.writer(
        text,
        delimiter=separator,
        lineterminator=chance.choice(["\n", "\r\n", "\r"]),
        quoting=chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ).writerows(rows)
    data = text.getvalue().encode(chance.choice([encoding, encoding, "utf-8-sig", "utf-16"]))
    return chance.choice([bytes, gzip.compress])(data), {
        "date_order": date_order,
        "decimal": decimal,
    }


@pytest.mark.parametrize("seed", range(150))
def test_bars_survive_any_dialect(read, seed):
    chance = random.Random(seed)
    bars, decimals, intraday = known_bars(chance)
    data, dialect = written(chance, bars, decimals, intraday)
    options, prices = {}, None
    while prices is None:
        try:
            prices = read(data, **options)
        except InputError as error:
            asked = [name for name in dialect if f"--{name.replace('_', '-')}" in str(error)]
            if not asked or asked[0] in options:
                raise
            options[asked[0]] = dialect[asked[0]]
    found = [(t, *bar[1:6]) for t, bar in zip(times_of(prices), prices.bars, strict=True)]
    assert found == bars
