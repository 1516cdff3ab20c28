"""From settings to plans: names become instruments, strategies, models and bars."""

import re
from dataclasses import replace
from pathlib import Path

from adapters.catalogue import find_instrument, has_specification, is_crypto
from adapters.files.tape import Tape, read_tape
from adapters.market import CostSchedule, Instrument
from adapters.support.wording import storable
from adapters.times.intervals import parse_interval
from service.config.schema import BookSettings, Settings
from service.config.specs import BookPlan, ReplayBook, RunPlan
from service.errors import UserError
from strategies.bundle import Card, load_model
from strategies.catalog import load_strategy


def run_plan(settings: Settings, account: str = "paper") -> RunPlan:
    replaying = settings.mode == "replay"
    return RunPlan(
        name=settings.name,
        mode=settings.mode,
        venue="file" if replaying else settings.venue.name.lower(),
        account=account,
        fill=settings.replay.fill if replaying else "live",
        risk=settings.risk,
        execution=settings.execution,
    )


def book_plan(book: BookSettings, instrument: Instrument, interval_ms: int) -> BookPlan:
    strategy = load_strategy(book.strategy, book.preset, book.options)
    if book.retrain.model_fields_set and not strategy.learns:
        raise UserError(f"{strategy.name} is a fixed rule, with nothing to retrain.")
    plan = BookPlan(
        instruments=(instrument,),
        interval_ms=interval_ms,
        strategy=strategy,
        name=book.name,
        preset=book.preset,
        options=book.options,
        model=load_model(book.model) if book.model else None,
        any_market=book.any_market,
        seed=book.seed,
        capital=book.capital,
        leverage=book.leverage,
        band=book.band,
        retrain=book.retrain,
        plain_file=not instrument.currency,
        variants_tried=book.variants_tried,
    )
    if plan.model and plan.model.card.strategy == strategy.name and not plan.schedule.every_days:
        _refuse_other_recipe(book, plan.model.card)
    return plan


def _refuse_other_recipe(book: BookSettings, card: Card) -> None:
    """A bundle that is never retrained trades as it was trained, whatever else is asked for."""
    recipe = {"preset": card.preset, "seed": card.seed, **card.settings}
    asked = book.model_dump(include={"preset", "seed"}, exclude_defaults=True) | book.options
    for key, value in asked.items():
        if value != recipe.get(key):
            raise UserError(
                f"{book.model} was trained with {key} = {recipe.get(key)}, so {value} would have "
                "no effect. Leave that out, or train another model with it."
            )


def with_stated_costs(instrument: Instrument, book: BookSettings) -> Instrument:
    if book.cost_bps is None:
        return instrument
    return replace(instrument, costs=CostSchedule.flat(book.cost_bps))


def future(book: BookSettings, contracts_file: Path | None) -> Instrument:
    from adapters.futures.contracts import load_instrument

    return load_instrument(book.instrument or "", book.periods, contracts_file)


def book_tape(book: BookSettings, contracts_file: Path | None, venue: str = "") -> Tape:
    """Read a book's file. A crypto symbol pays the fees of its `exchange`, or else `venue`."""
    assert book.file is not None
    exchange = book.exchange or (venue if is_crypto(book.instrument) else None)
    named = find_instrument(book.instrument, exchange, book.periods, contracts_file, book.file)
    instrument = with_stated_costs(named or Instrument(_plain_name(book)), book)
    reading = replace(book.read, interval=book.interval or book.read.interval)
    if has_specification(book.file):  # a download holds what was settled during each bar
        reading = replace(reading, funding_every=reading.funding_every or "bar")
    tape = read_tape(book.file, reading, instrument, book.funding)
    if instrument.expiries and not tape.instrument.expiries and book.read.select:
        return replace(tape, instrument=replace(tape.instrument, name=book.read.select.upper()))
    return tape


def _plain_name(book: BookSettings) -> str:
    """Books that take different markets from one file must not share a name."""
    assert book.file is not None
    read = book.read
    close = re.search(r"(?i)\bclose\s*=([^,]*)", read.columns or "")
    parts = [read.select or book.file.stem, read.sheet, close and close[1]]
    return storable(" ".join(part.strip() for part in parts if part))


def exchange_of(settings: Settings) -> str:
    return settings.venue.name if settings.venue.name and settings.venue.is_exchange else ""


def replay_books(settings: Settings) -> list[ReplayBook]:
    books, dates = [], settings.replay
    for book in settings.books:
        tape = book_tape(book, settings.contracts_file, exchange_of(settings))
        tape.require_bars(dates.first_day, dates.last_day)
        tape = tape.until(dates.last_day)
        plan = book_plan(book, tape.instrument, tape.bars.interval_ms)
        plan = replace(
            plan,
            bars=tape.bars,
            is_index=tape.is_index,
            has_opens=bool((tape.bars.open != tape.bars.close).any()),
        )
        books.append(ReplayBook.of(plan, tape, tape.first_on(dates.first_day)))
    return books


def interval_ms(book: BookSettings) -> int:
    return parse_interval(book.interval or "")
