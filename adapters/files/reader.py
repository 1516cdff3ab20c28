"""A price file in, clean bars out."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from adapters.bars import Bars
from adapters.errors import InputError
from adapters.files import timing
from adapters.files.checks import Checks
from adapters.files.columns import PRICES, is_called
from adapters.files.findings import Findings
from adapters.files.instruments import by_instrument, symbol_of_file
from adapters.files.labels import Labeller, dates_in, like_rows
from adapters.files.layout import Roles
from adapters.files.options import ReadOptions
from adapters.files.repairs import repaired
from adapters.files.resample import resample
from adapters.files.rows import read_rows
from adapters.files.sources import read_sources
from adapters.files.tables import WORKBOOK_MARKS, open_table
from adapters.files.zones import is_zone
from adapters.support.wording import quoted
from adapters.times.hours import DAY_MS, AlwaysOpen, Hours
from adapters.times.intervals import parse_interval

_NO_OPTIONS, _ALWAYS_OPEN = ReadOptions(), AlwaysOpen()


@dataclass(frozen=True)
class PriceFile:
    bars: Bars  # of a file with several contracts, the one with most bars
    label: Labeller  # a bar's time, as the file would write it
    findings: Findings
    contracts: dict[str, Bars] = field(default_factory=dict)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was dropped, repaired or assumed, in sentences."""
        return self.findings.sentences()


def read_prices(
    path: Path,
    options: ReadOptions = _NO_OPTIONS,
    hours: Hours = _ALWAYS_OPEN,
    *,
    contracts_of: str | None = None,
) -> PriceFile:
    """Read a file, an archive or a folder. An `InputError` names the line and the mend.

    With `contracts_of`, such as "IF", a file of that future's contracts fills `contracts`.
    """
    if options.zone is not None and not is_zone(options.zone):
        raise InputError(
            f"{quoted(options.zone)} is no time zone. Give --zone one like Asia/Shanghai."
        )
    wanted_ms = None if options.interval is None else parse_interval(options.interval)
    rows, roles, checks = _read_tables(Path(path), options, contracts_of)
    if options.select and not (rows["symbol"].count() or is_called(roles["close"], options.select)):
        raise InputError(
            f"No row, column or file of {path} is named for {quoted(options.select)}. "
            "Correct --select, or leave it out if the prices are of one instrument."
        )
    parts = _priced(path, by_instrument(rows, checks, contracts_of), checks)
    longest = max(parts, key=lambda name: len(parts[name]))
    daily = timing.is_daily(parts[longest])
    parts = {
        name: _ordered(part, roles, checks, hours, daily=daily) for name, part in parts.items()
    }
    clock = timing.find_clock(parts[longest], roles["time"], checks, hours, daily=daily)
    series = {name: _bars(part, clock, checks.findings) for name, part in parts.items()}
    label = like_rows(parts[longest], series[longest].time_ms)
    if wanted_ms is not None and wanted_ms != clock.interval_ms:
        series = {
            name: resample(bars, wanted_ms, hours, checks.findings) for name, bars in series.items()
        }
        label = like_rows(parts[longest], parts[longest]["time"].to_numpy())
    if series[longest].interval_ms >= DAY_MS:
        label = dates_in(hours.zone)
    contracts = {name: bars for name, bars in series.items() if name}
    return PriceFile(series[longest], label, checks.findings, contracts)


def _read_tables(
    path: Path, options: ReadOptions, product: str | None
) -> tuple[pl.DataFrame, Roles, Checks]:
    findings = Findings()
    frames: list[pl.DataFrame] = []
    places, roles, has_sheets = [], [], False
    for source in read_sources(path, findings):
        table = open_table(source, options.sheet, findings)
        rows = read_rows(table, options, findings)
        frame = rows.frame.with_columns(table=pl.lit(len(frames), pl.UInt32))
        if symbol := symbol_of_file(source.name, product, options.select):
            frame = frame.with_columns(pl.col("symbol").fill_null(symbol))
        frames.append(frame)
        places.append(table.place_prefix)
        roles.append(rows.roles)
        has_sheets |= source.begins_with(*WORKBOOK_MARKS)
    if options.sheet and not has_sheets:
        raise InputError(f"{path} holds no workbook, so it has no sheets. Leave out --sheet.")
    return pl.concat(frames), roles[0], Checks(places, options, findings)


def _priced(path: Path, parts: dict[str, pl.DataFrame], checks: Checks) -> dict[str, pl.DataFrame]:
    parts = {name: checks.with_prices(part) for name, part in sorted(parts.items())}
    if not any(map(len, parts.values())):
        raise InputError(
            f"{path} has no row with both a stamp and a close. Check it, or --columns."
        )
    return {name: part for name, part in parts.items() if len(part)}


def _ordered(
    rows: pl.DataFrame, roles: Roles, checks: Checks, hours: Hours, *, daily: bool
) -> pl.DataFrame:
    zone = checks.options.zone or hours.zone
    if daily:
        at_close = timing.stated_close(roles["time"], checks.options) is True
        rows = timing.with_dates(rows, zone, hours.zone, at_close=at_close)
    else:
        checks.check_nights(rows)
        rows = timing.with_times(rows, zone, checks)
    rows = checks.in_order(rows, daily=daily)
    if "open" in roles and not (roles["open"].meaning or checks.options.columns):
        checks.check_open_is_first(rows)
    checks.check_ranges(rows)
    return rows


def _bars(rows: pl.DataFrame, clock: timing.BarClock, findings: Findings) -> Bars:
    rows = repaired(rows, findings)
    # One block is filled on all cores, and each of its columns is contiguous.
    numbers = rows.select(*PRICES, "volume").to_numpy(order="fortran", writable=True).T
    open_, high, low, close, volume = numbers
    funding_rate = np.zeros(len(rows))
    if rows["funding"].count():
        funding_rate[:] = rows["funding"].fill_null(0)
    time_ms, no_rolls = clock.opens(rows["time"].to_numpy(writable=True)), np.ones(len(rows))
    return Bars(clock.interval_ms, time_ms, open_, high, low, close, volume, no_rolls, funding_rate)
