"""The loop on a simulated clock: as fast as possible, or at a chosen number of bars a second."""

import asyncio
import math
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass

from adapters.files.tape import Tape
from adapters.market import to_decimal
from adapters.times.hours import day_date
from adapters.times.wall_clock import wall_ms
from service.config.specs import BookPlan
from service.engine.backtest.player import Player, SimulatedClock
from service.engine.book import Book
from service.engine.hooks import HistorySource, OnDecision, RequestRetrain
from service.engine.run import Run, RunPlan
from service.errors import UserError
from service.journal.database import create_or_open
from service.journal.writer import Journal
from service.models.candidate import Candidate, Job, make_candidate
from service.models.windows import History

_STEPS_PER_COMMIT = 4000  # about 50 ms of work, which is also how long other tasks may wait


@dataclass(frozen=True)
class ReplayBook:
    plan: BookPlan  # its instrument is the tape's
    tape: Tape
    start: int = 0  # the bars before this index serve as history

    def __post_init__(self) -> None:
        plan, tape = self.plan, self.tape
        if self.start >= len(tape.bars):
            raise UserError(f"{plan.instrument.name} has no bars between the chosen dates.")
        name, last_day = plan.strategy.name, int(tape.trading_days[-1])
        if plan.model or not plan.strategy.learns:
            needed = plan.policy_of(plan.model).lookback_bars
            if len(tape.bars) < needed:
                raise UserError(
                    f"{name} reads {needed} bars for one decision, and the file has "
                    f"{len(tape.bars)} up to {day_date(last_day)}. Give it a longer file."
                )
            return
        days = History(tape.bars, tape.trading_days).days_before(last_day)
        if days < plan.schedule.fewest_days:
            raise UserError(
                f"{name} trains on at least {plan.schedule.fewest_days} days with bars before it "
                f"trades, and the file has {days} before {day_date(last_day)}. Give it a longer "
                "file, or a model from `tillerd train` with --model."
            )


class ReplayLoop:
    """Every `await` that can suspend lies between two steps, so any commit is a clean restart."""

    ready = True
    idle_s = 0.0  # it shares the event loop with whoever asks, and waits only on deadlines

    def __init__(
        self,
        plan: RunPlan,
        books: Sequence[ReplayBook],
        connection: sqlite3.Connection,
        bars_per_second: float | None = None,
    ) -> None:
        self._clock = SimulatedClock()
        self._bars_per_second = bars_per_second
        self._woken = asyncio.Event()
        self._playing: asyncio.Task[None] | None = None
        self.run = Run(plan, Journal(connection, self._clock.now_ms, simulated=True))
        self.run.on_command = self._woken.set
        self.players = [self._add(book) for book in books]
        self._clock.time_ms = min(player.time_ms for player in self.players)
        self.run.begin()

    @property
    def bars_left(self) -> int:
        return sum(player.bars_left for player in self.players)

    async def trade(self, retrain: RequestRetrain, on_decision: OnDecision) -> None:
        """Play until the bars run out, or `stop` is called."""
        self._playing = asyncio.create_task(self._play(retrain, on_decision))
        try:
            await asyncio.wait([self._playing])
        finally:
            self.stop()  # if this task is cancelled, the play must not outlive the journal
        if not self._playing.cancelled():
            self._playing.result()

    def stop(self) -> None:
        if self._playing:
            self._playing.cancel()

    async def _play(self, retrain: RequestRetrain, on_decision: OnDecision) -> None:
        players, portfolio = self.players, self.run.portfolio
        steps_per_pause = 1 if self._bars_per_second else _STEPS_PER_COMMIT
        steps, next_bar_s = 0, time.monotonic()
        while True:
            stepping = players if len(players) == 1 else _earliest(players)
            moment, started_s = stepping[0].moment, time.perf_counter()
            if moment == math.inf:
                break
            for player in stepping:
                await player.step(retrain)
            portfolio.mark()
            if portfolio.switches.in_force:
                for player in stepping:
                    await player.act_if_urgent()
            steps += len(stepping)
            if steps >= steps_per_pause and moment % 2 == 0:
                for player in stepping:
                    player.book.bar_closed_wall_ms = wall_ms()
                    on_decision(player.book.plan.name, time.perf_counter() - started_s)
                steps, next_bar_s = 0, await self._pause(next_bar_s)
        self.run.journal.commit()

    async def _pause(self, next_bar_s: float) -> float:
        """Commit, let other tasks run, and keep the pace. Return when the next bar is due."""
        self.run.journal.commit()
        if self._bars_per_second:
            # After a wait for a retrain the pace starts anew; it does not race to catch up.
            next_bar_s = max(next_bar_s + 1 / self._bars_per_second, time.monotonic() - 0.1)
        while True:
            alarm = asyncio.get_running_loop().call_at(next_bar_s, self._woken.set)
            await self._woken.wait()
            self._woken.clear()
            alarm.cancel()
            if time.monotonic() >= next_bar_s:
                return next_bar_s
            for player in self.players:  # an operator's halt does not wait for a slow bar
                await player.act_if_urgent()
            self.run.journal.commit()

    def _add(self, source: ReplayBook) -> Player:
        plan, tape, start = source.plan, source.tape, source.start
        self._clock.time_ms = int(tape.bars.time_ms[start])
        capital = plan.capital or plan.default_capital(to_decimal(tape.bars.open[start]))
        book = self.run.add_book(plan, capital)
        return Player(book, tape, start, self._clock, fill_at_close=self.run.plan.fill == "close")


def _earliest(players: list[Player]) -> list[Player]:
    moment = min(player.moment for player in players)
    return [player for player in players if player.moment == moment]


def replay(plan: RunPlan, books: Sequence[ReplayBook]) -> sqlite3.Connection:
    """Run the real trader with a journal in memory, training in this process. For research."""
    connection = create_or_open(None)
    asyncio.run(ReplayLoop(plan, books, connection).trade(_retrain_here, lambda *_: None))
    return connection


def _retrain_here(book: Book, history: HistorySource) -> asyncio.Future[None]:
    async def train(job: Job) -> Candidate:
        return make_candidate(job)

    async def retrain() -> None:
        await book.keeper.retrain(await history(), train)

    return asyncio.ensure_future(retrain())
