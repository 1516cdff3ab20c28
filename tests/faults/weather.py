"""What can befall a request, and for how long each kind of request has been in trouble.

| fault | the venue acts | the caller gets |
|---|---|---|
| error | no | a 5xx, a web page or a reset connection |
| timeout | no | nothing |
| error-after, timeout-after | yes | the same, or a cut reply |
| late | some seconds on, if it still accepts the request | a reset connection |
| slow | yes | the answer, just within the timeout |
| repeated | twice | the second answer |
| empty, thinned | yes | the answer without its rows, or without a quarter of its fields |
| stale | no | the answer that the same question had before |
| frozen, bad-tick | | the price of the last true quote, or a false one, stamped with the present |
| refusal, 429, 403 | no | that |
| crash, crash-after | no, yes | nothing: the process is killed |
"""

import asyncio
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

TIMEOUT_S = 10
RECEIVE_WINDOW_S = 5
UNANSWERED_S = 60  # for which an order that got no answer may be waited for
EVERYTHING = "everything"  # a trouble that holds up requests of every role
ROLES = (
    *("prices", "candles", "position", "balance", "order", "cancel", "lookup", "trades"),
    *("open_orders", "payments", "transfers", "markets", "time", "settings"),
)
WRITES = ("order", "cancel")
READS = tuple(role for role in ROLES if role not in WRITES)


@dataclass(eq=False)
class Spell:
    """While it lasts, one of `faults` strikes that share of the requests in `roles`."""

    faults: tuple
    roles: tuple = ROLES
    rate: float = 1


class Weather:
    """The state of the network. By default all is well."""

    def __init__(self, random):
        self.random, self._loop = random, asyncio.get_running_loop()
        self.request_delay_s = self.reply_delay_s = 0  # of every request
        self.spells = []
        self.scripted = defaultdict(deque)  # the faults of the next requests, by role
        self.ambushes = {}  # what happens as the next request of a role leaves
        self.seen = Counter()
        self.troubled_until_s = defaultdict(float)  # by role, or by another name for a trouble
        self._delays = {}  # when each length of round trip was last in force

    def clear(self):
        self.request_delay_s = self.reply_delay_s = 0
        for pending in (self.spells, self.scripted, self.ambushes):
            pending.clear()

    def draw(self, role):
        if role in self.ambushes:
            self.ambushes.pop(role)()
        if delay_s := self.request_delay_s + self.reply_delay_s:
            self._delays[delay_s] = self._loop.time()
            if delay_s >= TIMEOUT_S - 0.2 or self.request_delay_s >= RECEIVE_WINDOW_S - 0.2:
                self.trouble(role, delay_s, is_unanswered=True)
        if fault := self._choose(role):
            self.seen[fault] += 1
        return fault

    def note(self, *_):
        """The lines tell this of each request, for whoever traces a schedule."""

    def trouble(self, name, lasts_s=0, *, is_unanswered=False):
        """Note that whatever needs `name` can get nowhere for that long."""
        until_s = self._loop.time() + lasts_s
        self.troubled_until_s[name] = max(self.troubled_until_s[name], until_s)
        if is_unanswered and name == "order":
            self.trouble("unanswered", lasts_s + UNANSWERED_S)

    def round_trip_s(self, since_s):
        """Return the slowest round trip of the requests that have been under way since then."""
        delays = (delay_s for delay_s, at_s in self._delays.items() if at_s + delay_s >= since_s)
        return 0.1 + min(max(delays, default=0), TIMEOUT_S)

    def _choose(self, role):
        if self.scripted[role]:
            return self.scripted[role].popleft()
        for spell in self.spells:
            if role in spell.roles and self.random.random() < spell.rate:
                fault = self.random.choice(spell.faults)
                # A bad tick comes alone: two alike in a row are a price.
                if fault != "bad-tick" or self._loop.time() > self.troubled_until_s[role] + 12:
                    return fault
        return None
