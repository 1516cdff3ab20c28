"""/metrics, /healthz and /readyz. They run on the event loop, so a blocked loop answers nothing."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import structlog
from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from adapters.support.loopback import is_loopback
from service.config.schema import MetricsSettings
from service.errors import UserError
from service.monitoring.vitals import Vitals

MAX_CONNECTIONS = 64
DEADLINE_S = 10.0  # for a request and its answer

_log = structlog.stdlib.get_logger(__name__)


@asynccontextmanager
async def listen(
    settings: MetricsSettings,
    registry: CollectorRegistry,
    vitals: Vitals,
    deadline_s: float = DEADLINE_S,
) -> AsyncIterator[None]:
    pages: dict[str, Callable[[], web.Response]] = {
        "/metrics": partial(_metrics, registry),
        "/healthz": partial(_probe, vitals.healthy, "the trading loop has stalled"),
        "/readyz": partial(_probe, vitals.ready, "not every book is taking bars"),
    }

    async def answer(request: web.BaseRequest) -> web.Response:
        # A web page must not read positions by pointing its own name at 127.0.0.1.
        if is_loopback(settings.host) and not is_loopback(request.url.host or ""):
            response = web.Response(text="Ask for localhost or 127.0.0.1.\n", status=403)
        elif request.method in ("GET", "HEAD") and request.path in pages:
            response = _guarded(pages[request.path])
        else:
            response = web.Response(text=f"GET one of {', '.join(pages)}.\n", status=404)
        response.force_close()
        return response

    runner = web.ServerRunner(_BoundedServer(answer, deadline_s), shutdown_timeout=1)
    await runner.setup()
    try:
        await _bind(runner, settings)
        yield
    finally:
        await runner.cleanup()


class _BoundedServer(web.Server):
    """Gives each connection one request and a deadline, so that none can hold a file for long.

    At the cap the oldest connection makes way. Refusing the newest would lock out real scrapes.
    """

    def __init__(
        self, answer: Callable[[web.BaseRequest], Awaitable[web.Response]], deadline_s: float
    ) -> None:
        # aiohttp logs a traceback for each malformed request, which would let anyone fill the log.
        silent = logging.Logger("listener", logging.CRITICAL)
        super().__init__(answer, logger=silent, access_log=None)
        self._deadline_s = deadline_s
        self._open: dict[web.RequestHandler, tuple[asyncio.Transport, asyncio.TimerHandle]] = {}

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self._open) >= MAX_CONNECTIONS:
            self._drop(next(iter(self._open)))
        deadline = asyncio.get_running_loop().call_later(self._deadline_s, self._drop, handler)
        self._open[handler] = transport, deadline

    def connection_lost(
        self, handler: web.RequestHandler, exc: BaseException | None = None
    ) -> None:
        super().connection_lost(handler, exc)
        if handler in self._open:
            self._open.pop(handler)[1].cancel()

    def _drop(self, handler: web.RequestHandler) -> None:
        transport, deadline = self._open.pop(handler)
        deadline.cancel()
        transport.abort()


async def _bind(runner: web.BaseRunner, settings: MetricsSettings) -> None:
    try:
        # The backlog is also how many connections asyncio accepts before the cap sees any of them.
        await web.TCPSite(runner, settings.host, settings.port, backlog=MAX_CONNECTIONS).start()
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "no such address"
        raise UserError(
            f"Cannot serve metrics on {settings.host}:{settings.port}: {cause}. "
            "Choose another `host` or `port` under [metrics]."
        ) from None


def _guarded(page: Callable[[], web.Response]) -> web.Response:
    try:
        return page()
    except Exception:
        _log.exception("monitoring-fault")
        return web.Response(text="The daemon's log has the error.\n", status=500)


def _metrics(registry: CollectorRegistry) -> web.Response:
    headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
    return web.Response(body=generate_latest(registry), headers=headers)


def _probe(passes: Callable[[], bool], failure: str) -> web.Response:
    return web.Response(text="ok\n") if passes() else web.Response(text=f"{failure}\n", status=503)
