"""HTTP and websockets in memory, from an unmodified ccxt client to a fake exchange."""

import asyncio
import json
import re
from collections import deque
from contextlib import suppress
from functools import cache, partialmethod
from typing import NamedTuple
from urllib.parse import parse_qsl, urljoin

from aiohttp import ServerDisconnectedError, WSMessage, WSMsgType

from tests.faults.host import current_process
from tests.faults.weather import EVERYTHING, TIMEOUT_S
from tests.venues.engine import RejectedError
from tests.venues.faults import PAGE
from tests.venues.front import Call

ORDER_ID = re.compile(r"tl[0-9a-z]{16}")
BAN_SILENCE_S = 30  # the longest pause between two requests that test whether a ban has ended
_LATEST_ARRIVAL_S = 12
_NOT_ACTED_ON = ("error", "timeout", "refusal", "429", "403")


class Reply(NamedTuple):
    """As much of aiohttp's response as ccxt reads."""

    status: int
    body: str
    headers: dict = {"Content-Type": "application/json"}  # noqa: RUF012
    reason: str = ""

    async def text(self, **_):
        return self.body

    @property
    def content(self):
        return self.body


_RESET = ServerDisconnectedError
_WEB_PAGES = [Reply(code, PAGE, {"Content-Type": "text/html"}) for code in (200, 502, 503, 524)]


@cache
def _routes(front_type):
    return {
        (route.method, path): (route._replace(path=path), name)
        for name in dir(front_type)
        for route in getattr(getattr(front_type, name), "routes", ())
        if (path := urljoin(front_type.prefix, route.path))
    }


class ExchangeLine:
    """What a process has sent arrives, even if that process has since died."""

    create_connection = None

    def __init__(self, world, weather, on_order, kill):
        self.front, self.weather = world.front, weather
        self.sockets = []
        self._world, self._on_order, self._kill = world, on_order, kill
        self._loop = asyncio.get_running_loop()
        self._answers = {}  # the last true one to each question
        world.on_bar.append(self._push_bars)

    def open_session(self, **_):
        return _Session(self)

    def hang_up(self):
        for socket in list(self.sockets):
            socket.end()

    def send(self, method, url, body, headers):
        """Return the future of the reply."""
        reply, weather = self._loop.create_future(), self.weather
        if not current_process().is_alive:
            return reply
        route, handler = _routes(type(self.front))[method, url.path]
        query, body = url.raw_query_string, body.decode() if body else ""
        params = json.loads(body) if body[:1] in ("{", "[") else dict(parse_qsl(f"{query}&{body}"))
        call = Call(self._loop.time(), route, params, headers, query, body)
        fault = weather.draw(route.role)
        if fault == "crash" or not current_process().is_alive:
            self._kill()
            return reply
        delay_s = weather.request_delay_s + weather.random.uniform(0.01, 0.07)
        if fault == "late":
            self._loop.call_later(0.1, _settle, reply, _RESET)
            delay_s += weather.random.uniform(0.1, _LATEST_ARRIVAL_S)
        if route.role == "order":
            for order_id in ORDER_ID.findall(query + body)[:1]:
                self._on_order(order_id, None if fault in _NOT_ACTED_ON else delay_s)
        if fault:
            self._note_trouble(route.role, fault, delay_s)
        self._loop.call_later(delay_s, self._arrive, call, handler, fault, reply)
        return reply

    def _note_trouble(self, role, fault, delay_s):
        weather = self.weather
        lasts_s = delay_s + weather.reply_delay_s
        if fault in ("timeout", "timeout-after", "slow"):
            lasts_s = TIMEOUT_S
        weather.trouble(role, lasts_s, is_unanswered=fault not in ("refusal", "slow"))
        if fault == "429":
            weather.trouble(EVERYTHING, lasts_s + 1)
        elif fault == "403":
            weather.trouble(EVERYTHING, lasts_s + BAN_SILENCE_S)

    def _arrive(self, call, handler, fault, reply):
        answer = self._answer(call, getattr(self.front, handler), fault)
        self.weather.note(" ", fault or "", call.route.role, *call.route[:2], call.params, answer)
        delay_s = TIMEOUT_S - 1 if fault == "slow" else self.weather.reply_delay_s
        if fault == "crash-after":
            self._kill()
        elif delay_s or call.route.method != "GET":
            self._loop.call_later(delay_s + 0.03, _settle, reply, answer)
        else:
            _settle(reply, answer)

    def _answer(self, call, handler, fault):
        random = self.weather.random
        question = call.route, re.sub(r"\b(timestamp|signature|endTime|end)=\w+", "", call.query)
        if fault in _NOT_ACTED_ON:
            return self._turn_away(call, fault)
        if fault == "stale" and question in self._answers:
            return self._answers[question]
        if fault == "repeated":
            self._act(call, handler)
        if call.route.role == "prices":
            with self._world.quoting(fault):
                answer = self._act(call, handler)
        else:
            answer = self._act(call, handler)
        if fault is None and call.route.method == "GET":
            self._answers[question] = answer
        if fault == "error-after":
            cut = answer._replace(body=answer.body[: len(answer.body) // 2])
            return random.choice((*_WEB_PAGES, _RESET, cut))
        if fault in ("empty", "thinned") and answer.body[:1] in "[{":
            body = json.loads(answer.body)
            body = _emptied(body) if fault == "empty" else _thinned(body, random)
            return answer._replace(body=json.dumps(body))
        return None if fault == "timeout-after" else answer

    def _turn_away(self, call, fault):
        if fault == "refusal":
            return _read(self.front.failure(self.front.codes["funds"], "funds", call))
        if fault == "error":
            return self.weather.random.choice((*_WEB_PAGES, _RESET))
        if fault == "429":
            return Reply(429, "Too many requests", {"Retry-After": "1"})
        return Reply(403, PAGE, {"Content-Type": "text/html"}) if fault == "403" else None

    def _act(self, call, handler):
        return _read(self.front._act(call, handler))

    def _push_bars(self):
        for socket in self.sockets:
            self._loop.call_later(0.05 + self.weather.reply_delay_s, socket.push)


class _Session:
    def __init__(self, line):
        self._line, self.headers = line, {}

    def request(self, method, url, data, headers, **_):
        return _Opening(self._line.send(method, url, data, headers))

    get, post = partialmethod(request, "GET"), partialmethod(request, "POST")
    delete = partialmethod(request, "DELETE")

    def ws_connect(self, url, **_):
        return _Opening(_Socket(self._line, url).open())

    async def close(self):
        """Its sockets are closed by ccxt, or by the death of the process."""


class _Opening:
    def __init__(self, awaitable):
        self._awaitable = awaitable

    async def __aenter__(self):
        return await self._awaitable

    async def __aexit__(self, *_):
        pass


class _Socket:
    """It carries candles as each bar closes, and is silent whenever candles are in trouble."""

    _conn = None  # ccxt looks here for a buffer to drain

    def __init__(self, line, url):
        self._line, self._path = line, "/" + url.split("/", 3)[3]
        self._topics, self._inbox, self._news = {}, deque(), asyncio.Event()
        self.closed = False

    async def open(self):
        await asyncio.sleep(0.05)
        self._line.sockets.append(self)
        current_process().on_death.append(self.end)
        return self

    async def receive(self):
        while not self._inbox:
            self._news.clear()
            await self._news.wait()
        return self._inbox.popleft()

    async def send_str(self, text):
        with suppress(RejectedError):
            reply, wanted = self._line.front.subscribe(self._path, text)
            self._deliver(WSMsgType.TEXT, reply if isinstance(reply, str) else json.dumps(reply))
            if wanted:
                self._topics.update({(market.symbol, name): None for market, name in wanted})
                asyncio.get_running_loop().call_later(0.05, self.push)

    async def ping(self):
        self._deliver(WSMsgType.PONG, b"")

    async def close(self):
        self.end()

    def end(self):
        if not self.closed:
            self.closed = True
            self._line.sockets.remove(self)
            self._deliver(WSMsgType.CLOSE, 1006)

    def push(self):
        front, weather = self._line.front, self._line.weather
        if front.stream_is_silent or any(
            x.rate == 1 and "candles" in x.roles for x in weather.spells
        ):
            weather.trouble("candles")
            return
        for topic in [] if self.closed else list(self._topics):
            for message in front._news(self._topics, topic):
                self._deliver(WSMsgType.TEXT, json.dumps(message))

    def _deliver(self, kind, data):
        self._inbox.append(WSMessage(kind, data, None))
        self._news.set()


def _settle(reply, answer):
    if reply.done() or answer is None:
        return
    if answer is _RESET:
        reply.set_exception(_RESET())
    else:
        reply.set_result(answer)


def _read(response):
    return Reply(response.status, response.text, response.headers)


def _emptied(body):
    """Return the same envelope, with its innermost list of rows empty."""
    if isinstance(body, dict):
        return {name: _emptied(value) for name, value in body.items()}
    if not isinstance(body, list):
        return body
    is_envelope = len(body) == 1 and isinstance(body[0], dict)
    if is_envelope and any(isinstance(body[0].get(name), list) for name in ("coin", "details")):
        return [_emptied(body[0])]
    return []


def _thinned(body, random):
    if isinstance(body, dict):
        return {name: _thinned(x, random) for name, x in body.items() if random.random() > 0.25}
    return [_thinned(x, random) for x in body] if isinstance(body, list) else body
