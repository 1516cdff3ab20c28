"""Setting books up on a venue, refusing what cannot be traded correctly. It sends no order."""

import asyncio
import sqlite3
from dataclasses import dataclass
from decimal import Decimal

from adapters.errors import VenueError
from adapters.market import ZERO, Account, to_decimal
from adapters.ports import BarFeed, Broker, Venue
from adapters.times.hours import DAY_MS
from adapters.times.intervals import format_interval
from service.config.resolving import book_plan, interval_ms, run_plan, with_stated_costs
from service.config.schema import BookSettings, Settings
from service.config.specs import BookPlan
from service.engine.book import Book
from service.engine.run import Run
from service.errors import UserError
from service.journal.writer import Clock, Journal
from service.models.store import ModelStore

_FUNDED_SHARE = Decimal("0.95")  # of the stated capital, leaving room for fees and a moving price
_LIQUIDATION_ROOM = Decimal("1.1")  # a stop fills a little past its price
_LARGE_SKEW_MS = 1000
_LONGEST_CLOSURE_MS = 12 * DAY_MS


@dataclass(frozen=True)
class Seat:
    """What the venue told us of one book."""

    settings: BookSettings
    plan: BookPlan
    feed: BarFeed
    price: Decimal | None  # None where the market is shut, or has published nothing yet
    broker: Broker | None
    account: Account | None
    held: Decimal


async def prepare(
    settings: Settings,
    venue: Venue,
    connection: sqlite3.Connection,
    store: ModelStore,
    clock: Clock,
) -> tuple[Run, list[BarFeed], list[str]]:
    """Return the run, each book's feed, and what was found, in sentences."""
    await venue.connect()
    seats = await asyncio.gather(*(_seat(settings, book, venue, clock) for book in settings.books))
    account = await venue.account_id() if settings.mode == "live" else "paper"
    run = Run(run_plan(settings, store, account), Journal(connection, clock, simulated=False))
    findings = [f"Connected to {settings.venue.name}, as account {account}.", _skew(venue)]
    newcomers = [seat for seat in seats if seat.plan.name not in run.earlier_books]
    for seat in seats:
        plan = seat.plan
        book = run.add_book(
            plan, plan.capital or plan.default_capital(seat.price or ZERO), seat.broker
        )
        if plan.name not in run.earlier_books:
            _check_first_start(book, seat)
            _check_funds(seat, newcomers if plan.instrument.spot_asset else seats)
            book.trader.ledger.paid_until_ms -= venue.clock_skew_ms  # on the venue's clock
        _check_liquidation(seat, settings)
        findings += describe(book, seat.price)
    run.begin()
    return run, [seat.feed for seat in seats], findings


def describe(book: Book, price: Decimal | None = None) -> list[str]:
    plan, instrument, keeper = book.plan, book.plan.instrument, book.keeper
    capital = f"{book.trader.losses.capital:,.0f} {instrument.currency}".strip()
    lines = [
        f"{plan.strategy.name} on {format_interval(plan.interval_ms)} bars of {instrument.name}, "
        f"with a capital of {capital}, "
        f"costing {instrument.costs.entries[-1].describe(instrument.currency)}."
    ]
    if keeper.model:
        lines.append(f"Model {keeper.label} fits the bar interval.")
    elif plan.strategy.learns:
        lines.append(f"It will train on up to {keeper.window_days} trading days before it trades.")
    if price and (warning := book.few_lots_warning(price)):
        lines.append(warning)
    if instrument.spot_asset:
        lines.append("Spot is long only: a negative target becomes flat, and no stop rests.")
    lines += [
        f"Switch {switch} is on: {latch.reason}"
        for switch, latch in book.trader.switches.in_force.items()
    ]
    return [f"{plan.name}: {line}" for line in lines]


async def _seat(settings: Settings, book: BookSettings, venue: Venue, clock: Clock) -> Seat:
    instrument = with_stated_costs(await venue.instrument(book.instrument or ""), book)
    plan = book_plan(book, instrument, interval_ms(book))
    feed = venue.feed(instrument, plan.interval_ms)
    symbol = instrument.symbol_on(instrument.hours.trading_day(clock()))
    if settings.mode != "live":
        return Seat(book, plan, feed, await _price(feed, plan, symbol, clock), None, None, ZERO)
    broker = await venue.broker(instrument)
    price = await _price(feed, plan, symbol, clock)
    return Seat(
        book, plan, feed, price, broker, await broker.account(), await broker.position(symbol)
    )


async def _price(feed: BarFeed, plan: BookPlan, symbol: str, clock: Clock) -> Decimal | None:
    try:
        return (await feed.quote(symbol)).mark
    except VenueError:
        is_open = plan.instrument.hours.is_open(clock())
        bars = await feed.history(
            clock() - 3 * plan.interval_ms - _LONGEST_CLOSURE_MS * (not is_open)
        )
        return to_decimal(bars.close[-1]) if len(bars) else None


def _check_first_start(book: Book, seat: Seat) -> None:
    """Only a new book is refused for its size. One that has traded must go on being guarded."""
    trader, plan, price = book.trader, seat.plan, seat.price
    if price is None:
        if seat.broker:
            raise VenueError(f"There is no price for {plan.instrument.name} to check it against.")
        return
    sizer, capital = trader.sizer, trader.losses.capital
    if not sizer.next_quantity(ZERO, sizer.full_size(capital, price), price):
        raise UserError(
            f"Book {plan.name!r}: a capital of {capital:,f} does not reach the smallest order in "
            f"{plan.instrument.name} at {price:f}. Raise `capital`."
        )
    if seat.held:
        if not (seat.settings.adopt_position or sizer.is_dust(seat.held, price)):
            raise UserError(
                f"The account already holds {seat.held:f} {plan.instrument.name}. Close that, or "
                f"set `adopt_position = true` to let book {plan.name!r} trade it as its own."
            )
        trader.reconciler.adopt(seat.held, price)


def _check_funds(seat: Seat, sharers: list[Seat]) -> None:
    """The account must hold the capital of all the books that draw on it."""
    if seat.account is None:
        return
    needed, funds = sum((each.plan.capital or ZERO for each in sharers), ZERO), seat.account.equity
    for other in sharers:  # on spot, the venue's figure has the cash and one book's coins
        if other is not seat and other.plan.instrument.spot_asset:
            funds += other.held * (other.price or ZERO)
    if funds < _FUNDED_SHARE * needed:
        raise UserError(
            f"The account holds {funds:,.2f} {seat.plan.instrument.currency}, less than the "
            f"stated capital of {needed:,f}. Lower `capital`, or make a deposit."
        )


def _check_liquidation(seat: Seat, settings: Settings) -> None:
    move = seat.account.liquidation_move if seat.account else None
    stop_move = settings.risk.max_drawdown / seat.plan.leverage
    if move is not None and move < _LIQUIDATION_ROOM * stop_move:
        raise UserError(
            f"At its leverage and margin mode the venue would liquidate book {seat.plan.name!r} "
            f"after a move of {move:.1%}, before its stop at {stop_move:.1%} is safely filled. "
            "Lower the leverage at the venue, use cross margin, or lower `max_drawdown`."
        )


def _skew(venue: Venue) -> str:
    skew_ms = venue.clock_skew_ms
    advice = " It is allowed for, but set up NTP." if abs(skew_ms) > _LARGE_SKEW_MS else ""
    return f"The clock is {skew_ms:+} ms from the venue's.{advice}"
