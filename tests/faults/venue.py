"""A thin Venue, BarFeed and Broker over the matching engine, which show the judge all they do."""

import asyncio
from contextlib import suppress
from decimal import Decimal

from adapters.bars import Bars
from adapters.errors import OrderRefusedError, VenueError
from adapters.market import ZERO, Account, Fill, Order, OrderReport, Payment, Quote
from tests.faults.network import LIFETIME_S
from tests.faults.world import BAR_MS, CASH
from tests.venues.engine import RejectedError

_BAD_TICKS = tuple(map(Decimal, ("0.1", "0.7", "0.93", "1.07", "1.4", "10")))


class SimulatedVenue:
    def __init__(self, world, line, judge):
        self._world, self._line, self._judge = world, line, judge
        self._listings = {listing.name: listing for listing in world.listings}
        self.clock_skew_ms = self.reconnects = 0

    async def connect(self):
        await self._line.request("connect", lambda: None)

    async def instrument(self, name):
        return self._listings[name].instrument

    def feed(self, instrument, _interval_ms):
        return Feed(*self._parts(instrument))

    async def broker(self, instrument):
        return (IbLikeBroker if instrument.expiries else Broker)(*self._parts(instrument))

    async def account_id(self):
        return "simulated"

    def _parts(self, instrument):
        name = instrument.name
        return self._world, self._listings[name], self._line, self._judge.books[name]


class _Port:
    def __init__(self, world, listing, line, judge):
        self._engine, self._listing, self._line, self._judge = world.engine, listing, line, judge
        self._weather = line.weather


class Feed(_Port):
    async def history(self, since_ms):
        bars = await self._line.request("history", lambda: self._after(since_ms - 1))
        self._judge.saw_bars(bars)
        return Bars.from_rows(BAR_MS, bars)

    async def stream(self, after_ms):
        while self._line.alive:
            if bars := self._after(after_ms):
                after_ms = bars[-1].time_ms
                self._judge.saw_bars(bars)
                yield bars
            else:
                self._listing.published.clear()
                await self._listing.published.wait()
        await self._line.request("stream", None)

    async def quote(self, symbol):
        quote = await self._line.request("quote", lambda: self._quote(symbol))
        self._judge.saw_quote()
        return quote

    def _after(self, after_ms):
        return [bar for bar in self._listing.bars if bar.time_ms > after_ms]

    def _quote(self, symbol):
        """A bad tick comes alone: two alike in a row are a price."""
        market, weather, judge = self._engine.markets[symbol], self._weather, self._judge
        if market.expiry_ms and self._engine.advance() >= market.expiry_ms:
            raise VenueError("the contract has expired")
        prices, error = self._engine.quote(symbol), 1
        if weather.next["tick"]:
            error = Decimal(str(weather.next["tick"].popleft()))
        elif judge.good_ticks > 1 and weather.random.random() < weather.bad_tick_rate:
            error = weather.random.choice(_BAD_TICKS)
            weather.seen["bad tick"] += 1
        judge.quoted(good=error == 1)
        return Quote(*(market.to_tick(price * error) for price in prices))


class Broker(_Port):
    """An exchange: it acknowledges an order, and a look-up tells what became of it."""

    request_lifetime_s = LIFETIME_S

    @property
    def holds_stops(self):
        return self._listing.kind != "spot"

    async def position(self, symbol):
        return await self._line.request("position", lambda: self._position(symbol))

    async def account(self):
        self._judge.valued = False
        account = await self._line.request("account", self._account)
        self._judge.valued = True
        return account

    async def submit(self, order, confirm):
        if self._line.alive:  # a killed process runs on for a turn of the loop, and sends nothing
            self._judge.issued(order)
        order = await self._make_room(order)
        if self._weather.order_wait_s:
            await asyncio.sleep(self._weather.order_wait_s)
        confirm(order)
        await self._line.request(
            "submit", lambda: self._place(order), lambda delay_s: self._judge.sent(order, delay_s)
        )
        return OrderReport(done=False, filled=ZERO)

    async def lookup(self, order):
        report = await self._line.request("lookup", lambda: self._report(order))
        self._judge.saw_fills(report.fills if report else ())
        return report

    async def cancel(self, order):
        await self._line.request("cancel", lambda: self._cancel(self._engine.find(order.id)))

    async def open_orders(self, symbol):
        def listed():
            return [_as_ours(o) for o in self._engine.open_orders(symbol) if o.client_id]

        return await self._line.request("open_orders", listed)

    async def payments(self, symbol, since_ms):
        def settled():
            self._engine.advance()
            paid = (f for f in self._engine.fundings if f.symbol == symbol)
            return [Payment(str(f.id), f.time_ms, f.amount) for f in paid if f.time_ms >= since_ms]

        return await self._line.request("payments", settled)

    async def _make_room(self, order):
        return order

    def _position(self, symbol):
        known_ms = self._engine.advance() - self._weather.position_lag_ms
        self._judge.position_known_ms = known_ms
        held = self._engine.position(symbol)
        for trade in self._engine.trades:
            if trade.symbol == symbol and trade.time_ms > known_ms:
                in_coins = trade.fee_currency == self._listing.instrument.spot_asset
                held -= trade.quantity - trade.fee * in_coins
        return held

    def _account(self):
        self._engine.advance()
        self._judge.note_allowance()
        ledger = self._engine.ledger
        if self._listing.kind != "spot":
            return Account(ledger.margin_balance(CASH))
        return Account(ledger.balances[CASH] + ledger.value(self._listing.name), ledger.free(CASH))

    def _place(self, order):
        rests = self._weather.leaves_orders_resting and self._listing.kind != "future"
        try:
            self._engine.place(
                order.symbol,
                order.quantity,
                order.id,
                limit_price=order.limit_price,
                stop_price=order.stop_price,
                time_in_force="GTC" if rests else "IOC",
                reduce_only=order.reduce_only and self._listing.kind == "perpetual",
            )
        except RejectedError as rejection:
            self._judge.rejected(order, rejection.reason)
            raise OrderRefusedError(rejection.reason) from None

    def _report(self, order):
        known_ms = self._engine.advance() - self._weather.order_lag_ms
        found = self._engine.find(order.id)
        if found is None or found.time_ms > known_ms:
            return None
        known = [trade for trade in found.outcome.trades if trade.time_ms <= known_ms]
        done = found.outcome.status != "open" and known == found.outcome.trades
        fills = [_as_fill(trade) for trade in self._engine.shown_trades(found) if trade in known]
        filled = sum((trade.quantity for trade in known), ZERO)
        return OrderReport(done, filled, tuple(fills * (1 + self._weather.repeats_fills)))

    def _cancel(self, order):
        with suppress(RejectedError):
            self._engine.cancel(order and order.outcome)


class IbLikeBroker(Broker):
    """A model of `IbBroker`. The venue has no reduce-only, so our stop makes way for a close."""

    async def _make_room(self, order):
        def make_room():
            if self._engine.position(order.symbol) * order.quantity < 0:
                for stop in self._own_stops(order.symbol):
                    self._cancel(stop)
                    if stop.outcome.filled:
                        raise OrderRefusedError("the stop fired first")
            return self._engine.position(order.symbol)

        if order.reduce_only:
            held = await self._line.request("cancel", make_room)
            if held * order.quantity >= 0:
                raise OrderRefusedError("it would not reduce the position")
            order = order._replace(quantity=min(abs(order.quantity), abs(held)).copy_sign(-held))
        return order

    def _place(self, order):
        """IB takes a stop while the market is shut."""
        market = self._engine.markets[order.symbol]
        is_open = market.is_open
        market.is_open |= order.stop_price is not None
        try:
            super()._place(order)
        finally:
            market.is_open = is_open

    def _position(self, symbol):
        held = self._engine.position(symbol)
        for stop in self._own_stops(symbol):
            if held * stop.quantity >= 0:
                self._cancel(stop)
            elif abs(held) < abs(stop.quantity) and not stop.spawned:
                stop.quantity = -held
        return super()._position(symbol)

    def _own_stops(self, symbol):
        self._engine.advance()
        return [
            order
            for order in self._engine.orders.values()
            if order.symbol == symbol
            and order.stop_price
            and order.outcome.status == "open"
            and order.client_id in self._judge.orders
        ]


def _as_fill(trade):
    fee = trade.fee, trade.fee_currency, trade.fee_value
    return Fill(str(trade.id), trade.time_ms, trade.quantity, trade.price, *fee)


def _as_ours(order):
    prices = order.stop_price or order.limit_price, order.limit_price
    terms = order.reduce_only, order.stop_price
    return Order(order.client_id, order.symbol, order.time_ms, order.quantity, *prices, *terms)
