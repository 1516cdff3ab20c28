"""A run: one account's journal and books, which must fit together."""

from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal

from adapters.ports import Broker
from adapters.times.wall_clock import wall_ms
from service.config.schema import ExecutionSettings, RiskSettings
from service.config.specs import BookPlan
from service.engine.book import Book
from service.engine.snapshot import book_status
from service.errors import UserError
from service.journal.terms import BookTerms
from service.journal.writer import Journal
from service.models.store import ModelStore
from service.status import Status
from service.trading.execution import OrderState
from service.trading.ledger import Ledger
from service.trading.portfolio import Portfolio


@dataclass(frozen=True)
class RunPlan:
    name: str = "tillerd"
    mode: str = "replay"
    venue: str = "file"
    account: str = "paper"
    fill: str = "next-open"  # "close", or "live" on the wall clock
    risk: RiskSettings = field(default_factory=RiskSettings)
    execution: ExecutionSettings = field(default_factory=ExecutionSettings)
    store: ModelStore | None = None


class Run:
    def __init__(self, plan: RunPlan, journal: Journal) -> None:
        journal.bind(
            {"mode": plan.mode, "venue": plan.venue, "account": plan.account, "fill": plan.fill}
        )
        journal.remember("name", plan.name)
        self.plan = plan
        self.journal = journal
        self.portfolio = Portfolio(journal, plan.risk, plan.execution, collared=plan.mode == "live")
        self.books: list[Book] = []
        self.earlier_books = journal.stored_terms()
        self.on_command: Callable[[], None] = lambda: None

    def add_book(self, plan: BookPlan, capital: Decimal, broker: Broker | None = None) -> Book:
        """A book that states no capital keeps the one it began with."""
        if plan.capital is None and plan.name in self.earlier_books:
            capital = Decimal(self.earlier_books[plan.name].capital)
        self._check_neighbours(plan)
        page = self.journal.open_book(self._terms(plan, capital))
        book = Book(plan, capital, page, self.portfolio, self.plan.store, broker)
        self.books.append(book)
        self.portfolio.traders.append(book.trader)
        return book

    def begin(self) -> None:
        """Call once every book is added. Until then nothing is on disk."""
        for name in self.earlier_books.keys() - {book.plan.name for book in self.books}:
            self._check_left_flat(name)
        self.portfolio.settle_members()
        self.journal.commit()

    def status(self, *, ready: bool) -> Status:
        plan, now_ms = self.plan, wall_ms()
        books = [book_status(book, now_ms) for book in self.books]
        risk = self.portfolio.status()
        return Status(
            plan.name, plan.mode, plan.venue, self.journal.clock(), ready, risk, books=books
        )

    def _check_neighbours(self, plan: BookPlan) -> None:
        for other in (book.plan for book in self.books):
            ours, theirs = plan.instrument, other.instrument
            same_coin = ours.spot_asset is not None and ours.spot_asset == theirs.spot_asset
            if ours.name == theirs.name or same_coin:
                raise UserError(
                    f"Books {other.name!r} and {plan.name!r} both trade {ours.name}, and would "
                    "fight over one position. Give each its own instrument, or its own daemon."
                )
            if ours.currency != theirs.currency:
                raise UserError(
                    f"Book {other.name!r} counts in {theirs.currency or 'no currency'} and "
                    f"{plan.name!r} in {ours.currency or 'none'}, so their equity cannot be added "
                    "up. Give each currency its own daemon."
                )

    def _check_left_flat(self, name: str) -> None:
        ledger = self.journal.load_state(name, "ledger", Ledger)
        orders = self.journal.load_state(name, "orders", OrderState)
        lot_step = Decimal(self.earlier_books[name].lot_step)
        if (ledger and abs(ledger.position) >= lot_step) or (orders and orders.working):
            raise UserError(
                f"Book {name!r} is no longer configured, but has a position or an order. "
                f"Put it back, and flatten it with `tillerd halt --book {name}` before removing it."
            )

    def _terms(self, plan: BookPlan, capital: Decimal) -> BookTerms:
        instrument, risk, fill = plan.instrument, self.plan.risk, self.plan.fill
        costs = instrument.costs.entries[-1].describe(instrument.currency)
        if len(instrument.costs.entries) > 1:
            costs += ", or the rates that held on the day"
        return BookTerms(
            name=plan.name,
            instrument=instrument.name,
            currency=instrument.currency,
            multiplier=f"{instrument.multiplier.normalize():f}",
            lot_step=f"{instrument.lot_step.normalize():f}",
            capital=f"{capital.normalize():f}",
            interval_ms=plan.interval_ms,
            zone=instrument.hours.zone,
            strategy=plan.strategy.name,
            preset=plan.model.card.preset if plan.model else plan.preset,
            seed=plan.model.card.seed if plan.model else plan.seed,
            costs="the venue's own fees" if self.plan.mode == "live" else costs,
            fill="next-close" if fill == "next-open" and not plan.has_opens else fill,
            max_drawdown=float(risk.max_drawdown) if risk.kill_switches else None,
            plain_file=plan.plain_file,
            variants_tried=plan.variants_tried,
            options=plan.options,
        )
