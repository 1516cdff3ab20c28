"""The daemon's side of MQTT. Events wait in a bounded queue, so a dead broker delays nothing."""

import asyncio
from collections import deque
from contextlib import suppress

import aiomqtt
import structlog
from pydantic import SecretStr

from adapters.mqtt.broker import publish, subscribe, topic, until_lost
from service.config.schema import MqttSettings
from service.control.commands import Control
from service.events import Event, EventKind
from service.monitoring.metrics import Metrics
from service.monitoring.mqtt import messages
from service.monitoring.mqtt.commands import CommandGate
from service.monitoring.mqtt.connection import broker_from, daemon_root
from service.monitoring.mqtt.signing import Answer, seal

_GOODBYE_S = 2
_MAX_WAITING_ANSWERS = 100
_INTERVALS_PER_LIFETIME = 3
_CHANGES_OF_STATE = (EventKind.FILL, EventKind.SWITCH_ON, EventKind.SWITCH_OFF, EventKind.ROLL)

_log = structlog.stdlib.get_logger(__name__)


class MqttLink:
    def __init__(self, control: Control, settings: MqttSettings, metrics: Metrics) -> None:
        self._control = control
        self._settings = settings
        self._metrics = metrics
        self._broker = broker_from(settings)
        self._root = daemon_root(settings, control.status().name)
        self._command_topic = topic(self._root, "command")
        secret = settings.command_secret
        self._gate = CommandGate(control, secret, self._command_topic) if secret else None
        self._events: deque[Event] = deque(maxlen=settings.queue_size)
        self._answers: asyncio.Queue[Answer] = asyncio.Queue(_MAX_WAITING_ANSWERS)
        self._has_events = asyncio.Event()
        self._state_changed = asyncio.Event()
        metrics.mqtt_enabled.set(1)

    def on_event(self, event: Event) -> None:
        if len(self._events) == self._events.maxlen:
            self._metrics.mqtt_messages.labels("dropped").inc()
        self._events.append(event)
        self._has_events.set()
        if event.kind in _CHANGES_OF_STATE:
            self._state_changed.set()

    async def run(self) -> None:
        name, payload, retain = messages.offline(self._root)
        will = aiomqtt.Will(name, payload, qos=1, retain=retain)
        await self._broker.stay_connected(self._serve, self._take_command, will=will)

    async def _serve(self, client: aiomqtt.Client) -> None:
        try:
            if self._gate:
                await subscribe(client, self._command_topic)
            _log.info("mqtt-connected", topics=f"{self._root}/#", commands=bool(self._gate))
            self._metrics.mqtt_connected.set(1)
            async with asyncio.TaskGroup() as group:
                group.create_task(until_lost(client))
                if secret := self._settings.command_secret:
                    group.create_task(self._publish_answers(client, secret))
                group.create_task(self._publish_status(client))
                group.create_task(self._publish_events(client))
        finally:
            self._metrics.mqtt_connected.set(0)
            # The broker sends the will only when a connection breaks, not when it is closed.
            with suppress(aiomqtt.MqttError, TimeoutError):
                async with asyncio.timeout(_GOODBYE_S):
                    await publish(client, *messages.offline(self._root))
                    await self._drain(client)

    def _take_command(self, message: aiomqtt.Message) -> None:
        assert self._gate  # nothing is subscribed to without one
        answer = self._gate.answer(message.payload, retained=message.retain)
        outcome = "forged" if answer is None else "accepted" if answer.ok else "refused"
        self._metrics.mqtt_commands.labels(outcome).inc()
        if answer and not self._answers.full():
            self._answers.put_nowait(answer)

    async def _publish_answers(self, client: aiomqtt.Client, secret: SecretStr) -> None:
        name = topic(self._root, "reply")
        while True:
            payload = seal(secret, name, await self._answers.get())
            await publish(client, name, payload.encode())

    async def _publish_status(self, client: aiomqtt.Client) -> None:
        interval_s = self._settings.status_interval_s
        lifetime_ms = round(1000 * interval_s * _INTERVALS_PER_LIFETIME)
        while True:
            self._state_changed.clear()
            for message in messages.of_status(self._root, self._control.status(), lifetime_ms):
                await publish(client, *message)
            with suppress(TimeoutError):
                async with asyncio.timeout(interval_s):
                    await self._state_changed.wait()

    async def _publish_events(self, client: aiomqtt.Client) -> None:
        while True:
            await self._drain(client)
            self._has_events.clear()
            await self._has_events.wait()

    async def _drain(self, client: aiomqtt.Client) -> None:
        """An event leaves the queue only once the broker has it, so it may be sent twice."""
        while self._events:
            event = self._events[0]
            await publish(client, *messages.of_event(self._root, event))
            if self._events[0] is event:  # else a full queue has pushed it out meanwhile
                self._events.popleft()
                self._metrics.mqtt_messages.labels("published").inc()
