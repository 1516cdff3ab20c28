"""What can befall a request, as an adapter would surface it.

| fault | the venue acts | the caller gets |
|---|---|---|
| error: 5xx, 429, an HTML page | no | `VenueError` |
| timeout | no | `VenueError`, after the timeout |
| error-after: 5xx, a cut body | yes | `VenueError` |
| timeout-after | yes | `VenueError`, after the timeout |
| late | later, within the request's lifetime | `VenueError` |
| slow, in scripted scenes only | yes | the answer, just within the timeout |
| refusal | no | `OrderRefusedError` |
| crash, crash-after | no, yes | nothing: the process is killed |
"""

import asyncio
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from random import Random

from adapters.errors import OrderRefusedError, VenueError

TIMEOUT_S = 10
LIFETIME_S = 10
LONGEST_LAG_MS = 3000
_LATEST_ARRIVAL_S = LIFETIME_S - LONGEST_LAG_MS / 1000 - 0.1
_READ_FAULTS = ("error", "error", "error", "timeout")
_WRITE_FAULTS = ("error", "timeout", "error-after", "timeout-after", "late", "late")
_WRITES = ("submit", "cancel")
_WRITE_ODDS = 3  # orders are few among requests, and are where the danger is
REQUESTS = ("quote", "position", "account", "lookup", "open_orders", "payments", *_WRITES)


@dataclass
class Weather:
    """The state of the network and the venue. By default all is well."""

    random: Random
    failure_rate: float = 0
    crash_rate: float = 0
    refusal_rate: float = 0
    bad_tick_rate: float = 0
    position_lag_ms: int = 0
    order_lag_ms: int = 0  # before a look-up shows an order, or what it has traded
    order_wait_s: float = 0  # for the rate limit, before an order leaves
    repeats_fills: bool = False
    leaves_orders_resting: bool = False  # what does not fill at once stays on the book
    down: set = field(default_factory=set)  # the requests that all fail
    next: dict = field(default_factory=lambda: defaultdict(deque))  # scripted faults, by request
    ambushes: dict = field(default_factory=dict)  # what happens as the next such request leaves
    seen: Counter = field(default_factory=Counter)

    def hear(self, event):
        """A process that is prone to die often does so just after a switch has come on."""
        if event.kind == "switch-on" and self.random.random() < 10 * self.crash_rate:
            self.next["position"].append("crash")

    def draw(self, request):
        self.ambushes.pop(request, lambda: None)()
        if fault := self._choose(request):
            self.seen[fault] += 1
        return fault

    def _choose(self, request):
        if self.next[request]:
            return self.next[request].popleft()
        random, writes = self.random, request in _WRITES
        odds = _WRITE_ODDS if writes else 1
        if request in self.down:
            return random.choice(_READ_FAULTS)
        if random.random() < self.crash_rate * odds * odds:
            return random.choice(("crash", "crash-after"))
        if random.random() < self.failure_rate * odds:
            return random.choice(_WRITE_FAULTS if writes else _READ_FAULTS)
        if request == "submit" and random.random() < self.refusal_rate:
            return "refusal"
        return None


class Line:
    """One process's connection. What it has sent arrives, even if the process has since died."""

    def __init__(self, weather, kill):
        self.weather = weather
        self.alive = True
        self._kill = kill
        self._loop = asyncio.get_running_loop()

    async def request(self, name, action, on_sent=lambda _delay_s: None):
        """Run `action` at the venue. `on_sent` is told when it will arrive, or None if never."""
        if not self.alive:
            await self._loop.create_future()
        fault, random = self.weather.draw(name), self.weather.random
        if fault == "slow":
            fault = await asyncio.sleep(TIMEOUT_S - 1)
        if fault == "crash":
            await self._die()
        delay_s = random.uniform(0.01, _LATEST_ARRIVAL_S if fault == "late" else 0.1)
        arrives = fault not in ("error", "timeout", "refusal")
        on_sent(delay_s if arrives else None)
        answer = []
        if arrives:
            self._loop.call_later(delay_s, _deliver, action, answer)
        await asyncio.sleep(TIMEOUT_S if fault and "timeout" in fault else min(delay_s, 0.1) + 0.03)
        if fault == "crash-after":
            await self._die()
        if fault:
            raise (OrderRefusedError if fault == "refusal" else VenueError)(f"{name}: {fault}")
        if isinstance(answer[0], Exception):
            raise answer[0]
        return answer[0]

    async def _die(self):
        self._kill()
        await self._loop.create_future()


def _deliver(action, answer):
    try:
        answer.append(action())
    except Exception as error:
        answer.append(error)
