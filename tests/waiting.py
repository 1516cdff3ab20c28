"""Polling with generous deadlines, so that a loaded machine fails no test."""

import asyncio
import inspect
import time
from contextlib import suppress

import aiohttp

PATIENCE_S = 90


async def eventually(probe, patience_s=PATIENCE_S):
    """Return the first true result of `probe`, which may be async, and may find a port closed."""
    async with asyncio.timeout(patience_s):
        while True:
            with suppress(ConnectionError, aiohttp.ClientConnectionError):
                result = probe()
                if result := (await result if inspect.isawaitable(result) else result):
                    return result
            await asyncio.sleep(0.02)


def wait_for(probe, patience_s=120):
    """Return the first true result of `probe`, outside any event loop."""
    deadline_s = time.monotonic() + patience_s
    while not (result := probe()):
        if time.monotonic() > deadline_s:
            raise TimeoutError
        time.sleep(0.05)
    return result
