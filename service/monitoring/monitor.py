"""Everything that watches a running daemon. None of it can delay the trading loop."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Self

import structlog

from service.config.schema import MetricsSettings, MqttSettings, NotifySettings
from service.control.commands import Control
from service.events import Event, EventKind, Listener
from service.monitoring.listener import listen
from service.monitoring.metrics import Metrics
from service.monitoring.systemd import notify_systemd
from service.monitoring.vitals import Vitals
from service.monitoring.watchdog import exit_when_stuck

if TYPE_CHECKING:
    from service.monitoring.notifier import Notifier

_RESTART_DELAY_S = 5

_log = structlog.stdlib.get_logger(__name__)


class Monitor:
    def __init__(
        self,
        control: Control,
        state_dir: Path,
        metrics: MetricsSettings,
        mqtt: MqttSettings,
        notify: NotifySettings,
        exit_after_s: float | None = None,
    ) -> None:
        self._control = control
        self._settings = metrics
        self._exit_after_s = exit_after_s
        self._vitals = Vitals(control, metrics.stall_s)
        self._metrics = Metrics(control, state_dir, self._vitals)
        self._listeners: list[Listener] = []
        self._jobs: list[Callable[[], Awaitable[None]]] = [
            partial(self._vitals.watch, self._metrics.loop_lag.observe)
        ]
        self._stack = AsyncExitStack()
        self._notifier: Notifier | None = None
        if mqtt.host:
            self._add_mqtt(mqtt)
        if notify.urls:
            self._add_notifier(notify)

    async def __aenter__(self) -> Self:
        if self._settings.enabled:
            listener = listen(self._settings, self._metrics.registry, self._vitals)
            await self._stack.enter_async_context(listener)
        if self._exit_after_s:
            watchdog = exit_when_stuck(lambda: self._vitals.heartbeat_age_s, self._exit_after_s)
            self._stack.enter_context(watchdog)
        tasks = [asyncio.create_task(_keep_running(job)) for job in self._jobs]
        self._stack.push_async_callback(_cancel, tasks)
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        notify_systemd("STOPPING=1")
        await self._stack.aclose()
        if self._notifier:
            await self._notifier.close(error)

    def on_event(self, event: Event) -> None:
        if event.kind is EventKind.SWITCH_ON:
            self._metrics.switch_trips.labels(event.subject).inc()
        for listener in self._listeners:
            listener(event)

    def observe_decision(self, book: str, latency_s: float) -> None:
        self._metrics.decision_latency.labels(book).observe(latency_s)

    def heartbeat(self, idle_s: float = 0.0) -> None:
        """Tell /healthz and the watchdogs for how long the slowest book has been stuck."""
        self._vitals.heartbeat(idle_s)

    def _add_mqtt(self, settings: MqttSettings) -> None:
        from service.monitoring.mqtt.link import MqttLink

        link = MqttLink(self._control, settings, self._metrics)
        self._listeners.append(link.on_event)
        self._jobs.append(link.run)

    def _add_notifier(self, settings: NotifySettings) -> None:
        from service.monitoring.notifier import Notifier

        self._notifier = notifier = Notifier(self._control, settings, self._metrics.notifications)
        self._listeners.append(notifier.on_event)
        self._jobs += [notifier.send_summaries, *(channel.run for channel in notifier.channels)]


async def _keep_running(job: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await job()
        except Exception:
            _log.exception("monitoring-fault")
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            await asyncio.sleep(_RESTART_DELAY_S)


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
