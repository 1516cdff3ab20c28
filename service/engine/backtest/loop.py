"""The backtest's loop: it plays bars to the core as their prices would have come.

Each bar opens, goes to the extreme that is against the position, and closes. Orders fill at the
open. In a portfolio, a daily bar with one price stays unseen until it closes, and orders fill then:
its price is a close, which no other market may know any sooner.

The loop is written in the core's subset of Python, so that `compiling.py` can compile it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from service.execution.paper import paper_fill
from service.execution.planning import (
    END,
    EXIT,
    ROLL,
    UNFILLED,
    Trade,
    begin_exit,
    finish_roll,
    finish_trade,
    is_urgent,
    next_order,
    plan_trade,
    wants_to_trade,
)
from service.portfolio.account import (
    Capital,
    MarketRules,
    Position,
    book_fill,
    equity,
    funding,
    price_at_loss,
    set_target,
    sizing_equity,
    start_trading_day,
    unit_value,
)
from service.portfolio.allocation import RiskBudget, Stake, allocate
from service.portfolio.sizing import order_lots, to_tick
from service.risk.loss_limits import LossLimits, breaches, floor, mark, start_day
from service.risk.switches import DAILY_LOSS, DRAWDOWN, FLATTEN, MODEL_OUTPUT, OLD_MODEL

NEVER = 2**62
MOST_ORDERS = 30  # in one trade. Like the order rate, it leaves the rest for the next bar.
# What one step can add to the two logs, for each market: a roll, a trade and an exit.
FILLS_PER_STEP, NOTES_PER_STEP = 3 * MOST_ORDERS, 16
SWITCH_ON, SWITCH_OFF, ROLLED = range(3)


@dataclass(slots=True)
class BarRow:
    """One bar of one market, and what the loop decided on it."""

    time_ms: int
    close_ms: int
    trading_day: int
    open: float
    high: float
    low: float
    close: float
    funding_rate: float
    roll_exit: float  # on a new contract's first bar, the old contract's price; else 0
    fx_rate: float
    target: float
    volatility: float
    correlations: int  # where the matrix for its decision starts
    can_buy: bool
    can_sell: bool
    is_funding_assumed: bool
    is_decided: bool  # the policy has its window
    is_model_old: bool
    is_close_only: bool
    is_final: bool  # its market ends here, and its book goes on
    lots: float
    equity: float
    funding: float
    limits: int


@dataclass(slots=True)
class Cursor:
    """Where one market stands. At one instant closes come first, so their moments are even."""

    book: int
    row: int
    end: int
    is_open: bool
    can_buy: bool  # at its present price
    can_sell: bool
    switches: int
    decision_ms: int
    moment: int = 0
    decision_row: int = -1
    earlier_limits: int = 0  # of a decision that was made before these rows
    rolls: int = 0


@dataclass(slots=True)
class BookRow:
    """A book, or in the last place the account, which has no markets of its own."""

    first: int
    end: int
    switches: int


@dataclass(slots=True)
class FillRow:
    market: int
    time_ms: int
    decision_ms: int
    rolls: int  # how many came before it, which names its contract
    reason: int
    lots: float
    touch: float
    price: float
    fee: float
    lots_after: float


@dataclass(slots=True)
class Note:
    """A switch that changed, or a roll."""

    kind: int
    time_ms: int
    book: int
    market: int  # -1 for the whole book
    switch: int
    start: float
    equity: float


@dataclass(slots=True)
class Tally:
    until_moment: int
    fills_at_close: bool
    time_ms: int
    fills: int = 0
    notes: int = 0
    has_begun: bool = False


class Backtest(NamedTuple):
    tally: Sequence[Tally]  # this and `trade` hold one each
    trade: Sequence[Trade]
    bars: Sequence[BarRow]
    cursors: Sequence[Cursor]
    rules: Sequence[MarketRules]
    positions: Sequence[Position]
    books: Sequence[BookRow]
    capitals: Sequence[Capital]
    limits: Sequence[LossLimits]
    budgets: Sequence[RiskBudget]
    stakes: Sequence[Stake]
    correlations: Sequence[float]
    fills: Sequence[FillRow]
    notes: Sequence[Note]


def play(test: Backtest) -> bool:
    """Play every step up to the tally's moment. Return False if a log filled up first."""
    tally, markets, account = test.tally[0], len(test.cursors), len(test.books) - 1
    for market in range(markets):
        _set_moment(test, market)
    # An operator may have halted since the last run. A run that goes on has dealt with that.
    moment = _advance(test, -NEVER) if tally.has_begun else -NEVER
    tally.has_begun = True
    while moment <= tally.until_moment:
        if tally.fills + FILLS_PER_STEP * markets > len(test.fills):
            return False
        if tally.notes + NOTES_PER_STEP * markets > len(test.notes):
            return False
        if moment != -NEVER:
            _step(test, moment)
        for book in range(account):
            alone = test.books[book].end - test.books[book].first == 1 and moment != -NEVER
            if (
                test.books[account].switches | (0 if alone else test.books[book].switches)
            ) & FLATTEN:
                _exit_now(test, book, moment)
        moment = _advance(test, moment)
    return True


def _step(test: Backtest, moment: int) -> None:
    account, total = len(test.books) - 1, 0.0
    for book in range(account):
        if moment % 2:
            _open(test, book, moment)
        else:
            _close(test, book, moment)
        total += test.limits[book].equity
    if account > 1 or test.limits[account].max_drawdown:  # else its one book stands for it
        _mark(test, account, total)
    if moment % 2:  # only now, so that no book trades into a gap that halts the account
        on_target = not test.tally[0].fills_at_close
        for book in range(account):
            _trade_markets(test, book, moment, test.limits[book].equity, on_target)


def _open(test: Backtest, book: int, moment: int) -> None:
    first, end, opened = test.books[book].first, test.books[book].end, False
    for market in range(first, end):
        cursor = test.cursors[market]
        if cursor.moment == moment:
            bar = test.bars[cursor.row]
            test.tally[0].time_ms = bar.time_ms
            if bar.trading_day > test.positions[market].trading_day:
                _start_day(test, market, bar)
            if not bar.is_close_only:
                opened = True
                _take_open(test, market, bar)
    if opened:
        _mark_book(test, book)


def _take_open(test: Backtest, market: int, bar: BarRow) -> None:
    if bar.roll_exit:
        _roll(test, market, bar)
    test.positions[market].price = bar.open
    test.cursors[market].can_buy, test.cursors[market].can_sell = bar.can_buy, bar.can_sell


def _close(test: Backtest, book: int, moment: int) -> None:
    first, end, closed = test.books[book].first, test.books[book].end, False
    worth = _equity(test, book)
    for market in range(first, end):
        if test.cursors[market].moment == moment:
            bar, closed = test.bars[test.cursors[market].row], True
            test.tally[0].time_ms = bar.time_ms
            worth = worth if bar.is_close_only else _pass_extreme(test, market, bar, worth)
    if not closed:
        return
    for market in range(first, end):
        if test.cursors[market].moment == moment:
            _take_close(test, market, sizing_equity(test.capitals[book], worth))
    worth = _mark_book(test, book)
    for market in range(first, end):
        if test.cursors[market].moment == moment:
            worth += _decide(test, market)
    if test.rules[first].is_allocated:
        worth = _allocate(test, book, moment, worth)
    if test.tally[0].fills_at_close:
        _trade_markets(test, book, moment, worth, True)
        worth = _mark_book(test, book)
    for market in range(first, end):
        if test.cursors[market].moment == moment:
            bar = test.bars[test.cursors[market].row]
            bar.lots, bar.equity = test.positions[market].lots, worth


def _take_close(test: Backtest, market: int, sized_on: float) -> None:
    cursor = test.cursors[market]
    bar = test.bars[cursor.row]
    if bar.is_close_only:
        test.tally[0].time_ms = bar.time_ms
        _take_open(test, market, bar)
        _trade(test, market, sized_on, True)
        cursor.can_buy = cursor.can_sell = False  # what this close shows comes too late for it
    test.positions[market].price = bar.close


def _start_day(test: Backtest, market: int, bar: BarRow) -> None:
    for book in (len(test.books) - 1, test.cursors[market].book):
        if start_day(test.limits[book], bar.trading_day):
            _set_book_switch(test, book, DAILY_LOSS, False, 0.0, 0.0)
    start_trading_day(test.rules[market], test.positions[market], bar.trading_day, bar.fx_rate)


def _roll(test: Backtest, market: int, bar: BarRow) -> None:
    cursor, position = test.cursors[market], test.positions[market]
    held, position.price = position.lots, bar.roll_exit
    cursor.can_buy = cursor.can_sell = True
    if not bar.is_close_only:
        _mark_book(test, cursor.book)
    switches = _switches(test, market)
    _close_position(test, market, EXIT if switches & FLATTEN else ROLL)
    finish_roll(position, held, switches)
    cursor.rolls += 1
    _note(test, ROLLED, cursor.book, market, 0, 0.0, 0.0)


def _pass_extreme(test: Backtest, market: int, bar: BarRow, worth: float) -> float:
    """Stop the price where a switch fires, as marks between bars would have. Return equity.

    The favourable extreme raises no peak: a bar does not say whether it came first, and one false
    print in a file would let the switch sell at a price that never was. Other markets stand
    still meanwhile, since their extremes need not have come at the same time.
    """
    rules, position, book = test.rules[market], test.positions[market], test.cursors[market].book
    last, worst = position.price, bar.low if position.lots > 0 else bar.high
    at_worst = worth + unit_value(rules, position) * (worst - last)
    if not (position.lots and breaches(test.limits[book], at_worst)):
        return worth
    if not _switches(test, market) & FLATTEN:
        trigger = price_at_loss(rules, position, worth - floor(test.limits[book]))
        trigger = to_tick(trigger, rules.tick, position.lots < 0)
        position.price = min(max(trigger, min(last, worst)), max(last, worst))
        _mark_book(test, book)
        if _switches(test, market) & FLATTEN:
            _close_position(test, market, EXIT)
    position.price = worst
    return _mark_book(test, book)


def _decide(test: Backtest, market: int) -> float:
    """Settle the bar's funding and take its target. Return what the funding added to equity."""
    cursor, position = test.cursors[market], test.positions[market]
    bar = test.bars[cursor.row]
    rate, is_assumed = bar.funding_rate, bar.is_funding_assumed
    bar.funding = funding(test.rules[market], position, rate, bar.close, is_assumed)
    position.cash += bar.funding
    if bar.is_decided:
        _set_book_switch(test, cursor.book, OLD_MODEL, bar.is_model_old, 0.0, 0.0)
        unusable = not set_target(position, bar.target)
        if unusable != bool(cursor.switches & MODEL_OUTPUT):
            cursor.switches ^= MODEL_OUTPUT
            kind = SWITCH_ON if unusable else SWITCH_OFF
            _note(test, kind, cursor.book, market, MODEL_OUTPUT, 0.0, 0.0)
        cursor.decision_row, cursor.decision_ms = cursor.row, bar.time_ms
        bar.limits = _switches(test, market)
    return bar.funding * position.fx_rate


def _allocate(test: Backtest, book: int, moment: int, worth: float) -> float:
    """Allot lots to the markets that have just decided, close any that end, and return equity."""
    first, end, start = test.books[book].first, test.books[book].end, -1
    for market in range(first, end):
        stake, cursor = test.stakes[market], test.cursors[market]
        stake.is_deciding = cursor.moment == moment and test.bars[cursor.row].is_decided
        if stake.is_deciding:
            bar = test.bars[cursor.row]
            stake.close_ms, stake.close, stake.volatility = bar.close_ms, bar.close, bar.volatility
            start = bar.correlations
    if start < 0:
        return worth
    allocate(
        test.budgets[book],
        test.rules[first:end],
        test.positions[first:end],
        test.stakes[first:end],
        test.correlations[start : start + (end - first) ** 2],
        sizing_equity(test.capitals[book], worth),
        moment // 2,
    )
    for market in range(first, end):
        cursor, position = test.cursors[market], test.positions[market]
        if cursor.moment == moment and test.bars[cursor.row].is_decided:
            bar = test.bars[cursor.row]
            bar.limits |= test.stakes[market].limits
            if bar.is_close_only and _switches(test, market) & FLATTEN:
                position.allotted_lots = 0.0  # the day's limit clears before the next price comes
            if bar.is_final:
                cursor.can_buy = cursor.can_sell = True
                _close_position(test, market, END)
                position.has_target = position.is_rolling = False
                worth = _mark_book(test, book)
    return worth


def _trade_markets(test: Backtest, book: int, moment: int, worth: float, on_target: bool) -> None:
    """Each market is sized on the same equity, so their order in the book changes nothing."""
    sized_on = sizing_equity(test.capitals[book], worth)
    for market in range(test.books[book].first, test.books[book].end):
        cursor = test.cursors[market]
        if cursor.moment == moment and not test.bars[cursor.row].is_close_only:
            _trade(test, market, sized_on, on_target)


def _trade(test: Backtest, market: int, sized_on: float, on_target: bool) -> None:
    rules, position, switches = test.rules[market], test.positions[market], _switches(test, market)
    if (
        wants_to_trade(rules, position, sized_on, switches)
        if on_target
        else is_urgent(rules, position, sized_on, switches)
    ):
        if switches & FLATTEN:
            _close_position(test, market, EXIT)
        else:
            _rebalance(test, market, sized_on, switches)


def _rebalance(test: Backtest, market: int, sized_on: float, switches: int) -> None:
    trade, cursor = test.trade[0], test.cursors[market]
    rules, position = test.rules[market], test.positions[market]
    trade.bid = position.price if cursor.can_sell else 0.0
    trade.ask = position.price if cursor.can_buy else 0.0
    trade.equity = sized_on
    plan_trade(trade, rules, position, switches)
    for _ in range(MOST_ORDERS):
        lots = next_order(trade, rules, position, switches)
        if not lots:
            finish_trade(position, switches)
            break
        if not (trade.ask if lots > 0 else trade.bid):
            trade.limits |= UNFILLED
            break
        change = _fill(test, market, lots, trade.reason)
        trade.equity = sizing_equity(test.capitals[cursor.book], trade.equity + change)
    _note_limits(test, market, trade.limits)


def _exit_now(test: Backtest, book: int, moment: int) -> None:
    """Flatten, at its present price, each market that has just had one. Between runs, all."""
    for market in range(test.books[book].first, test.books[book].end):
        if test.positions[market].lots and moment in (test.cursors[market].moment, -NEVER):
            _close_position(test, market, EXIT)


def _close_position(test: Backtest, market: int, reason: int) -> None:
    cursor, position = test.cursors[market], test.positions[market]
    if reason == EXIT:
        begin_exit(position)
        _note_limits(test, market, _switches(test, market))
    for _ in range(MOST_ORDERS):
        lots = order_lots(test.rules[market], position.lots, 0.0, position.price)
        if not (lots and (cursor.can_buy if lots > 0 else cursor.can_sell)):
            break
        _fill(test, market, lots, reason)


def _fill(test: Backtest, market: int, lots: float, reason: int) -> float:
    tally, cursor = test.tally[0], test.cursors[market]
    rules, position, fill = test.rules[market], test.positions[market], test.fills[tally.fills]
    tally.fills += 1
    fill.market, fill.time_ms, fill.decision_ms = market, tally.time_ms, cursor.decision_ms
    fill.rolls, fill.reason, fill.lots, fill.touch = cursor.rolls, reason, lots, position.price
    fill.price, fill.fee = paper_fill(rules, position, lots, position.price)
    change = book_fill(rules, position, lots, fill.price, fill.fee)
    fill.lots_after = position.lots
    return change


def _equity(test: Backtest, book: int) -> float:
    markets = range(test.books[book].first, test.books[book].end)
    return equity(test.capitals[book], test.rules, test.positions, markets)


def _mark_book(test: Backtest, book: int) -> float:
    worth = _equity(test, book)
    _mark(test, book, worth)
    return worth


def _mark(test: Backtest, book: int, worth: float) -> None:
    limits = test.limits[book]
    tripped = mark(limits, worth, worth)
    if tripped & DRAWDOWN:
        _set_book_switch(test, book, DRAWDOWN, True, limits.peak, worth)
    if tripped & DAILY_LOSS:
        _set_book_switch(test, book, DAILY_LOSS, True, limits.day_open, worth)


def _switches(test: Backtest, market: int) -> int:
    cursor = test.cursors[market]
    return cursor.switches | test.books[cursor.book].switches | test.books[-1].switches


def _set_book_switch(
    test: Backtest, book: int, switch: int, on: bool, start: float, worth: float
) -> None:
    if on != bool(test.books[book].switches & switch):
        test.books[book].switches ^= switch
        _note(test, SWITCH_ON if on else SWITCH_OFF, book, -1, switch, start, worth)


def _note(
    test: Backtest, kind: int, book: int, market: int, switch: int, start: float, worth: float
) -> None:
    tally = test.tally[0]
    note = test.notes[tally.notes]
    tally.notes += 1
    note.kind, note.time_ms, note.book, note.market = kind, tally.time_ms, book, market
    note.switch, note.start, note.equity = switch, start, worth


def _note_limits(test: Backtest, market: int, limits: int) -> None:
    cursor = test.cursors[market]
    if cursor.decision_row < 0:
        cursor.earlier_limits |= limits
    else:
        test.bars[cursor.decision_row].limits |= limits


def _advance(test: Backtest, moment: int) -> int:
    """Move the markets that have just stepped, and return the moment of the next step."""
    earliest = NEVER
    for market in range(len(test.cursors)):
        cursor = test.cursors[market]
        if cursor.moment == moment:
            cursor.row += cursor.is_open
            cursor.is_open = not cursor.is_open
            _set_moment(test, market)
        earliest = min(earliest, cursor.moment)
    return earliest


def _set_moment(test: Backtest, market: int) -> None:
    cursor = test.cursors[market]
    if cursor.row == cursor.end:
        cursor.moment = NEVER
    elif cursor.is_open:
        cursor.moment = 2 * test.bars[cursor.row].close_ms
    else:
        cursor.moment = 2 * test.bars[cursor.row].time_ms + 1
