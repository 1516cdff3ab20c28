"""How a price file was understood, as plain data and as text."""

from pathlib import Path
from typing import Any

from adapters.files.options import ReadOptions
from adapters.files.reader import read_prices
from adapters.files.survey import find_gaps, find_jumps
from adapters.market import Instrument
from adapters.support.wording import counted, listed, quoted
from adapters.times.intervals import format_interval

_SHOWN = 5


def describe(path: Path, options: ReadOptions, instrument: Instrument) -> dict[str, Any]:
    product = instrument.name if instrument.expiries else None
    prices = read_prices(path, options, instrument.hours, contracts_of=product)
    bars, label, findings = prices.bars, prices.label, prices.findings
    if prices.contracts:
        from adapters.futures.rolls import splice

        bars, _ = splice(prices.contracts, instrument)
    gaps, jumps = find_gaps(bars, instrument.hours), find_jumps(bars, instrument)
    return {
        "rows": len(bars),
        "first_time": label(bars.time_ms[0]),
        "last_time": label(bars.time_ms[-1]),
        "first_close": float(bars.close[0]),
        "last_close": float(bars.close[-1]),
        "interval": format_interval(bars.interval_ms),
        "zone": findings.zone,
        "stamps": findings.stamps,
        "columns": findings.columns,
        "contracts": list(prices.contracts),
        "dropped": dict(findings.dropped),
        "repaired": dict(findings.repaired),
        "gaps": len(gaps),
        "longest_gaps": [
            {"after": label(after), "before": label(before), "missing_bars": missing}
            for after, before, missing in gaps[:_SHOWN]
        ],
        "jumps": len(jumps),
        "largest_jumps": [
            {"time": label(time_ms), "change": round(change, 6), "looks_like": looks_like}
            for time_ms, change, looks_like in jumps[:_SHOWN]
        ],
        "notes": findings.odd,
    }


def as_text(found: dict[str, Any]) -> str:
    gaps = (
        f"{counted(gap['missing_bars'], 'bar')} missing between {gap['after']} and {gap['before']}"
        for gap in found["longest_gaps"]
    )
    jumps = (
        f"{jump['change']:+.1%} at {jump['time']}, like {jump['looks_like']}"
        for jump in found["largest_jumps"]
    )
    sections = {
        "Bars": [f"{found['rows']:,} of {found['interval']}"],
        "First": [f"{found['first_time']}, close {found['first_close']}"],
        "Last": [f"{found['last_time']}, close {found['last_close']}"],
        "Stamps": [found["stamps"]],
        "Zone": [found["zone"]],
        "Columns": [f"{role}: {quoted(name)}" for role, name in found["columns"].items()],
        "Contracts": [listed(found["contracts"])] if found["contracts"] else [],
        "Dropped": _tally(found["dropped"]),
        "Repaired": _tally(found["repaired"]),
        "Gaps": [f"{found['gaps'] or 'none'}", *gaps],
        "Jumps": [f"{found['jumps'] or 'none'}", *jumps],
        "Notes": found["notes"],
    }
    return "\n".join(
        f"{'' if index else title:<11}{line}"
        for title, lines in sections.items()
        for index, line in enumerate(lines)
    )


def _tally(counts: dict[str, int]) -> list[str]:
    return [f"{counted(count, 'row')}: {what}" for what, count in counts.items()] or ["none"]
