"""The event loop's own clock, which never steps and which its sleeps and timeouts follow."""

import asyncio


def loop_s() -> float:
    return asyncio.get_running_loop().time()
