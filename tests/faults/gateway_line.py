"""A socket in memory, from an unmodified ib-async client to the fake gateway.

One ordered stream carries every request, so a fault on one holds up all the others.
"""

import asyncio
import struct
from collections import deque
from contextvars import Context

from tests.faults.exchange_line import ORDER_ID
from tests.faults.host import current_process
from tests.faults.weather import EVERYTHING, TIMEOUT_S

_HELLO = b"API\0"
# By the number of the request.
_ROLES = {
    1: "prices", 3: "order", 4: "cancel", 7: "trades", 9: "markets", 16: "lookup", 20: "candles",
    49: "time", 61: "position", 71: "settings", 76: "balance", 99: "lookup",
}  # fmt: skip
_ROWS = (5, 11, 59, 61, 73, 101)  # the messages that are rows of a list, before its end marker


class GatewayLine:
    open_session = None

    def __init__(self, world, weather, on_order, kill):
        self.world, self.weather, self.on_order, self.kill = world, weather, on_order, kill
        self.gateway, self.sockets = world.gateway, []
        self.answers = {}  # the last true one to each request that bears no id
        self.tickets = set()
        world.on_change.append(self.tell_news)

    async def create_connection(self, build_protocol, *_):
        await asyncio.sleep(0.01)
        socket = _Socket(self, build_protocol())
        current_process().on_death.append(socket.close)
        return socket, socket.protocol

    def hang_up(self):
        self.weather.trouble(EVERYTHING, 1)
        self.gateway.restart()

    def tell_news(self):
        """Ticks are pushed, so a spell on prices strikes them as it would a request."""
        fault = self.weather.draw("prices") if self.sockets else None
        if fault:
            self.weather.trouble("prices", 2)
        self.gateway.data.silent = fault not in (None, "frozen", "stale", "bad-tick")
        self.gateway.data.frozen = fault in ("frozen", "stale")
        with self.world.quoting(fault if fault == "bad-tick" else None):
            self.gateway.tell_news()


class _Stream:
    """One direction of a socket: whatever is sent arrives in order."""

    def __init__(self):
        self._loop, self._queue, self._free_s = asyncio.get_running_loop(), deque(), 0

    def send(self, delay_s, deliver, *arguments):
        """Return after how long it will arrive."""
        now_s = self._loop.time()
        self._free_s = max(self._free_s + 1e-4, now_s + delay_s)
        self._queue.append((deliver, arguments))
        self._loop.call_at(self._free_s, self._deliver)
        return self._free_s - now_s

    def _deliver(self):
        deliver, arguments = self._queue.popleft()
        deliver(*arguments)


class _Socket:
    """The client's transport."""

    def __init__(self, line, protocol):
        self.protocol, self._line, self._weather = protocol, line, line.weather
        self._loop, self._process = asyncio.get_running_loop(), current_process()
        self._up, self._down = _Stream(), _Stream()
        self._reader, self._writer = asyncio.StreamReader(), _Writer(self)
        self._is_closed = self._is_mute = False
        self._held = None  # what the gateway says while it answers a request that a fault strikes
        line.sockets.append(self)
        self._server = self._loop.create_task(
            line.gateway._serve(self._reader, self._writer), context=Context()
        )

    def write(self, data):
        if self._is_closed or not self._process.is_alive:
            return
        weather = self._weather
        role = None if data.startswith(_HELLO) else _ROLES.get(_number(data))
        fault = weather.draw(role) if role not in (None, "prices") else None
        if fault == "crash" or not self._process.is_alive:
            self._line.kill()
            return
        delay_s = weather.request_delay_s + 0.02
        if fault == "late":
            delay_s += weather.random.uniform(0.1, TIMEOUT_S)
        delay_s = self._up.send(delay_s, self._arrive, data, role, fault)
        if role == "order" and (found := ORDER_ID.search(data.decode(errors="replace"))):
            arrives = fault not in ("error", "timeout", "refusal") and not self._is_mute
            ticket = found[0], data[4:].split(b"\0")[1]
            if ticket not in self._line.tickets:  # else it changes an order that IB has
                self._line.tickets.add(ticket)
                self._line.on_order(found[0], delay_s if arrives else None)
        if fault:
            self._note_trouble(role, fault, delay_s)

    def write_eof(self):
        pass

    def close(self):
        if not self._is_closed:
            self._is_closed = True
            self._line.sockets.remove(self)
            self._up.send(0, self._reader.feed_eof)
            self._loop.call_soon(self.protocol.connection_lost, None)

    def from_gateway(self, data):
        if self._held is not None:
            self._held += _frames(data)
        elif not self._is_mute:
            self._down.send(self._weather.reply_delay_s + 0.01, self._receive, data)

    def gateway_hung_up(self):
        self._down.send(0.01, self.close)

    def _note_trouble(self, role, fault, delay_s):
        if fault in ("empty", "thinned", "stale", "refusal"):
            self._weather.trouble(role, delay_s + self._weather.reply_delay_s)
        else:
            self._weather.trouble(role, delay_s, is_unanswered=True)
            self._weather.trouble(EVERYTHING, delay_s + 2 * TIMEOUT_S)

    def _arrive(self, data, role, fault):
        if self._is_mute or self._writer.is_closing():
            return
        if fault == "refusal":
            self._line.gateway.desk.next_error = 201, "Order rejected - reason: margin"
        self._is_mute = fault in ("timeout", "timeout-after", "error", "error-after")
        if fault not in ("error", "timeout"):
            self._held = []
            self._reader.feed_data(data)
        self._loop.call_soon(self._answer, data, role, fault)  # after the gateway's turn

    def _answer(self, request, role, fault):
        frames, self._held, answers = self._held or [], None, self._line.answers
        if fault == "crash-after":
            self._line.kill()
        elif fault in ("error", "error-after"):
            self._writer.close()
        elif fault in ("empty", "thinned"):
            kept = 0.75 * (fault == "thinned")
            draw = self._weather.random.random
            frames = [x for x in frames if _number(x) not in _ROWS or draw() < kept]
        elif role == "position":
            frames = answers.get(request, frames) if fault == "stale" else frames
            answers[request] = [x for x in frames if _number(x) in (61, 62)]
        elif fault == "slow":
            self._down.send(TIMEOUT_S - 1, lambda: None)
        self._weather.note(" ", fault or "", role, request[4:], frames)
        if frames:
            self.from_gateway(b"".join(frames))

    def _receive(self, data):
        if not self._is_closed:
            self.protocol.data_received(data)


class _Writer:
    """The gateway's end."""

    def __init__(self, socket):
        self.write, self._hang_up, self._is_closed = (
            socket.from_gateway,
            socket.gateway_hung_up,
            False,
        )

    def is_closing(self):
        return self._is_closed

    def close(self):
        if not self._is_closed:
            self._is_closed = True
            asyncio.get_running_loop().call_soon(self._hang_up)


def _number(frame):
    return int(frame[4 : frame.index(b"\0", 4)])


def _frames(data):
    frames = []
    while data:
        end = 4 + struct.unpack_from(">I", data)[0]
        frames.append(data[:end])
        data = data[end:]
    return frames
