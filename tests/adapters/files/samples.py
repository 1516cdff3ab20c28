"""Made-up bars, and ways to compare what was read with them."""

from datetime import UTC, datetime, timedelta

from service.config.loading import settings_from_options
from service.config.resolving import book_tape

PRICES = [
    (4100.5, 4130.25, 4090.75, 4120.5),
    (4121.5, 4160.25, 4110.75, 4150.5),
    (4149.5, 4155.25, 4080.75, 4095.5),
    (4096.5, 4125.25, 4070.75, 4118.5),
]
DAYS = [datetime(2024, 1, 29, tzinfo=UTC) + timedelta(days=n) for n in range(4)]
MINUTES = [datetime(2024, 1, 29, 12, 58, tzinfo=UTC) + timedelta(minutes=n) for n in range(4)]


def table(header, row, times=DAYS):
    """Fill a row's template with each bar. `x` is a price that is not the bar's."""
    lines = [
        row.format(
            t=t, s=int(t.timestamp()), o=o, h=h, l=low, c=c, x=c - 7, v=1500 + i, i=i,
            de={k: str(p).replace(".", ",") for k, p in zip("ohlc", (o, h, low, c), strict=True)},
        )
        for i, (t, (o, h, low, c)) in enumerate(zip(times, PRICES, strict=True))
    ]  # fmt: skip
    return "\n".join([header, *lines] if header else lines) + "\n"


def closes_at(*stamps, header="time,close"):
    return "\n".join([header, *(f"{stamp},{100.5 + i}" for i, stamp in enumerate(stamps))]) + "\n"


def prices_of(prices):
    return [bar[1:5] for bar in prices.bars]


def times_of(prices):
    return [datetime.fromtimestamp(ms / 1000, UTC) for ms in prices.bars.time_ms.tolist()]


def utc_of(prices):
    return [f"{moment:%Y-%m-%d %H:%M}" for moment in times_of(prices)]


def labels_of(prices):
    return [prices.label(ms) for ms in prices.bars.time_ms]


def tape_of(path, **book):
    settings = settings_from_options(books=[{"file": path, "strategy": "momentum", **book}])
    return book_tape(settings.books[0], None)
