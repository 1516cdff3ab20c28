"""/metrics, /healthz and /readyz. They run on the event loop, so a blocked loop answers nothing."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from adapters.support.loopback import is_loopback
from service.config.schema import MetricsSettings
from service.errors import UserError
from service.monitoring.vitals import Vitals


@asynccontextmanager
async def listen(
    settings: MetricsSettings, registry: CollectorRegistry, vitals: Vitals
) -> AsyncIterator[None]:
    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=generate_latest(registry), headers=headers)

    app = web.Application(middlewares=[_local_names_only] if is_loopback(settings.host) else [])
    app.router.add_get("/metrics", metrics)
    app.router.add_get("/healthz", _probe(vitals.healthy, "the trading loop has stalled"))
    app.router.add_get("/readyz", _probe(vitals.ready, "not every book is taking bars"))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await _bind(runner, settings)
        yield
    finally:
        await runner.cleanup()


async def _bind(runner: web.AppRunner, settings: MetricsSettings) -> None:
    try:
        await web.TCPSite(runner, settings.host, settings.port).start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UserError(
            f"Cannot serve metrics on {settings.host}:{settings.port}: {cause}. "
            "Choose another `host` or `port` under [metrics]."
        ) from None


def _probe(passes: Callable[[], bool], failure: str) -> Handler:
    async def answer(_: web.Request) -> web.Response:
        if passes():
            return web.Response(text="ok\n")
        return web.Response(text=f"{failure}\n", status=503)

    return answer


@web.middleware
async def _local_names_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Keep a web page from reading positions by pointing its own name at 127.0.0.1."""
    if not is_loopback(request.url.host or ""):
        raise web.HTTPForbidden(text="Ask for localhost or 127.0.0.1.\n")
    return await handler(request)
