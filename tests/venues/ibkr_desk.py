"""The fake gateway's orders and account. As at IB, no order is ever reduce-only."""

from decimal import Decimal
from itertools import count
from types import SimpleNamespace

from tests.venues import ibkr_wire as wire
from tests.venues.engine import RejectedError

ACCOUNT = "DU1234567"
_REJECTION_CODES = {"tick": 110, "symbol": 200}


class Desk:
    def __init__(self, engine, listings, is_open):
        self.engine, self.listings, self.is_open = engine, listings, is_open
        self.tickets = {}  # by the engine's order
        self.rejections = []
        self.inactive = {}  # by ticket: rejected or parked, and listed among the open orders still
        self.cancels = []  # the order id of each request
        self.next_error = None  # a code and a message, with which the next order is dropped
        self.margin_code = 201
        self.stated_commission = None  # an amount and a currency, told in place of the true ones
        self.read_only = False
        self.position_lag_ms = 0
        self.base_currency, self.rates = "HKD", {"HKD": Decimal(1)}
        self.ledger_prefix = ""  # "$LEDGER-" on newer gateways
        self.remembers_from_ms = 0  # IB shows only the present day's executions and ended orders
        self.before_cancel = None  # called as a cancel arrives, to let the market get there first
        self._rejected_ids = count(10**9)
        self._watched = {}  # each order that may yet have news, with what has been told of it

    def next_order_id(self):
        tickets = *self.tickets.values(), *self.inactive
        return max((ticket.order_id for ticket in tickets), default=0) + 1

    def place(self, ticket):
        """Return the warnings and errors. Any other answer comes as news."""
        ignored = wire.error(ticket.order_id, 2109, "'Outside Regular Trading Hours' is ignored.")
        return [ignored] * (ticket.time_in_force == "IOC") + self._place(ticket)

    def _place(self, ticket):
        if self.read_only:
            return [wire.error(ticket.order_id, 321, "The API interface is in Read-Only mode.")]
        if error := self.next_error:
            self.next_error = None
            return [wire.error(ticket.order_id, *error)]
        try:
            if order := self._find(ticket.client_id, ticket.order_id):
                self._modify(order, ticket)
            else:
                order = self._accept(ticket)
        except RejectedError as rejection:
            self.rejections.append((ticket, rejection.reason))
            code = (_REJECTION_CODES | {"funds": self.margin_code}).get(rejection.reason, 201)
            error = wire.error(ticket.order_id, code, f"Order rejected - reason:{rejection}")
            if rejection.reason != "funds":
                return [error]
            # Margin is checked late: the order is first taken, and the reason comes last.
            nothing = SimpleNamespace(filled=0, average_price=0)
            self.inactive[ticket] = SimpleNamespace(id=next(self._rejected_ids), outcome=nothing)
            taken = wire.order_status(ticket, self.inactive[ticket], "PreSubmitted")
            return [taken, *self._describe_inactive(ticket), error]
        self.tickets[order], self._watched[order] = ticket, set()
        return []

    def park(self, order):
        """Stop working an order without ending it."""
        self.engine.cancel(order)
        self._watched.pop(order, None)
        self.inactive[self.tickets.pop(order)] = order

    def cancel(self, client_id, order_id):
        self.cancels.append(order_id)
        if self.before_cancel:
            self.before_cancel()
        try:
            self.engine.cancel(self._find(client_id, order_id))
        except RejectedError:
            return [wire.error(order_id, 10148, f"OrderId {order_id} cannot be cancelled.")]
        return []

    def news(self):
        """Yield each message that has not been told, with the id of the client that it is for."""
        now_ms = self.engine.advance()
        for order, told in list(self._watched.items()):
            ticket, trades, status = self.tickets[order], order.outcome.trades, _status(order)
            items = {(trade.id, "deal"): [self._execution(-1, order, trade)] for trade in trades}
            items[status, len(trades)] = self._describe(order)
            items |= {(t.id, "fee"): [self._fee(t)] for t in trades if t.shown_ms <= now_ms}
            for key, messages in items.items():
                if key not in told:
                    told.add(key)
                    yield from ((ticket.client_id, message) for message in messages)
            if order.outcome.status != "open" and all(t.shown_ms <= now_ms for t in trades):
                del self._watched[order]

    def open_orders(self):
        working = [order for order in self.tickets if order.outcome.status == "open"]
        described = *map(self._describe, working), *map(self._describe_inactive, self.inactive)
        return [*(message for messages in described for message in messages), [53, 1]]

    def completed_orders(self):
        ended = [
            wire.completed_order(self.listings[ticket.contract_id], ticket, order, _status(order))
            for order, ticket in self.tickets.items()
            if order.outcome.status != "open" and order.outcome.time_ms >= self.remembers_from_ms
        ]
        return [*ended, [102]]

    def executions(self, request_id, since_ms):
        since_ms = max(since_ms, self.remembers_from_ms)
        deals = [(o, t) for o in self.tickets for t in o.outcome.trades if t.time_ms >= since_ms]
        fees = [self._fee(t) for _, t in deals if t.shown_ms <= self.engine.now_ms]
        return [*(self._execution(request_id, *deal) for deal in deals), *fees, [55, 1, request_id]]

    def positions(self):
        rows, known_ms = [], self.engine.advance() - self.position_lag_ms
        unknown = [trade for trade in self.engine.trades if trade.time_ms > known_ms]
        for listing in self.listings.values():
            symbol = listing.market.symbol
            lag = sum(trade.quantity for trade in unknown if trade.symbol == symbol)
            if held := self.engine.position(symbol) - lag:
                rows.append([61, 3, ACCOUNT, *listing.fields(), held, 0])
        return [*rows, [62, 1]]

    def account_values(self, request_id):
        equity = sum(self.engine.equity(currency) * rate for currency, rate in self.rates.items())
        rates = {"BASE": 1, **self.rates}
        values = [(f"{self.ledger_prefix}ExchangeRate", rate, name) for name, rate in rates.items()]
        values += [
            ("AccountType", "INDIVIDUAL", ""),
            ("NetLiquidation", equity, self.base_currency),
        ]
        return [
            *([73, 1, request_id, ACCOUNT, "", *value] for value in values),
            [74, 1, request_id],
        ]

    def _accept(self, ticket):
        if ticket.contract_id not in self.listings:
            raise RejectedError("symbol")
        if ticket.kind != "STP" and not self.is_open(self.engine.advance()):
            raise RejectedError("closed")
        return self.engine.place(
            self.listings[ticket.contract_id].market.symbol,
            ticket.quantity,
            client_id=ticket.reference or None,
            limit_price=Decimal(ticket.limit) if ticket.kind == "LMT" else None,
            stop_price=Decimal(ticket.stop) if ticket.kind == "STP" else None,
            time_in_force=ticket.time_in_force,
        )

    def _modify(self, order, ticket):
        if order.status != "open":
            raise RejectedError("unknown_order")
        order.quantity = ticket.quantity

    def _find(self, client_id, order_id):
        return next((o for o, t in self.tickets.items() if t[:2] == (client_id, order_id)), None)

    def _describe(self, order):
        return self._messages(self.tickets[order], order, _status(order))

    def _describe_inactive(self, ticket):
        return self._messages(ticket, self.inactive[ticket], "Inactive")

    def _messages(self, ticket, order, status):
        listing = self.listings[ticket.contract_id]
        return [
            wire.open_order(listing, ticket, order, status),
            wire.order_status(ticket, order, status),
        ]

    def _fee(self, trade):
        return wire.commission(trade, self.stated_commission)

    def _execution(self, request_id, order, trade):
        ticket = self.tickets[order]
        listing = self.listings[ticket.contract_id]
        return wire.execution(request_id, listing, ticket, order.id, trade)


def _status(order):
    if order.outcome.status == "open":
        return "Submitted" if order.outcome.stop_price is None else "PreSubmitted"
    return "Filled" if order.outcome.status == "filled" else "Cancelled"
