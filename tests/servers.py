"""Real servers on loopback, for the tests of monitoring, MQTT and deployment."""

import asyncio
import getpass
import json
import os
import shutil
import socket
import subprocess
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count

import aiohttp
import aiomqtt
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.waiting import PATIENCE_S, eventually

# Each process has its own, below those that the kernel hands out, so that none is taken meanwhile.
_PORTS = count(10_000 + os.getpid() % 40 * 500)


def program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if path is None:
        pytest.skip(f"{name} is not installed")
    return path


def free_port():
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", next(_PORTS))) as listener:
            return listener.getsockname()[1]


async def get(port, path, **options):
    url = f"http://127.0.0.1:{port}{path}"
    async with aiohttp.ClientSession() as session, session.get(url, **options) as response:
        return response.status, await response.text()


async def metric(port, name, **labels):
    """Return the sum of the matching samples in one scrape, or None if there are none."""
    _, text = await get(port, "/metrics")
    samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
    values = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
    return sum(values) if values else None


async def metric_reaches(port, name, least, **labels):
    async def reached():
        return (await metric(port, name, **labels) or 0) >= least

    await eventually(reached)


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Mosquitto:
    def __init__(self, folder, *lines):
        self.port = free_port()
        self._config = folder / "mosquitto.conf"
        base = [
            f"listener {self.port} 127.0.0.1",
            f"user {getpass.getuser()}",
            "set_tcp_nodelay true",
        ]
        self._config.write_text("\n".join([*base, *(lines or ["allow_anonymous true"])]) + "\n")

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        self.kill()

    async def start(self):
        command = [program("mosquitto"), "-c", self._config]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        await eventually(lambda: socket.create_connection(("127.0.0.1", self.port)).close() or True)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def client(self, **options):
        return aiomqtt.Client("127.0.0.1", self.port, timeout=PATIENCE_S, **options)

    async def publish(self, topic, *payloads, retain=False):
        async with self.client() as client:
            for payload in payloads:
                text = payload if isinstance(payload, str | bytes) else json.dumps(payload)
                await client.publish(topic, text, qos=1, retain=retain)

    @asynccontextmanager
    async def listening(self, topic, **options):
        """Yield a function that waits for the next JSON message that has the given fields."""

        async def heard(**fields):
            async with asyncio.timeout(PATIENCE_S):
                async for message in client.messages:
                    if fields.items() <= (body := json.loads(message.payload)).items():
                        return body
            raise AssertionError("the messages ended")

        async with self.client(**options) as client:
            await client.subscribe(topic, qos=1)
            yield heard


class NotifySocket(socket.socket):
    """What systemd listens on."""

    def __init__(self):
        super().__init__(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.bind("")  # the kernel picks an abstract name
        self.setblocking(False)
        self.address = "@" + self.getsockname()[1:].decode()
        self._lines = []

    def count(self, start):
        with suppress(BlockingIOError):
            while True:
                self._lines += self.recv(4096).decode().splitlines()
        return sum(line.startswith(start) for line in self._lines)
