"""The operator's side of MQTT: send one signed command, and wait for its signed answer."""

import asyncio
import secrets

import aiomqtt
from pydantic import SecretStr

from adapters.errors import VenueError
from adapters.mqtt.broker import publish, subscribe, topic
from adapters.times.wall_clock import wall_ms
from service.config.schema import MqttSettings
from service.errors import UserError
from service.monitoring.mqtt.connection import broker_from, daemon_root
from service.monitoring.mqtt.signing import Action, Answer, Request, seal, unseal


async def send_command(
    settings: MqttSettings,
    daemon_name: str,
    action: Action,
    *,
    book: str | None = None,
    reason: str = "",
    timeout_s: float = 10,
) -> Answer:
    broker, secret = broker_from(settings), settings.command_secret
    if secret is None:
        raise UserError("Commands are signed. Set TILLERD_MQTT__COMMAND_SECRET to the daemon's.")
    root = daemon_root(settings, daemon_name)

    def request(action: Action, issued_ms: int) -> Request:
        return Request(
            id=secrets.token_hex(16),
            action=action,
            book=book,
            reason=reason,
            issued_ms=issued_ms,
            expires_ms=issued_ms + round(1000 * timeout_s),
        )

    try:
        async with broker.client() as client, asyncio.timeout(timeout_s):
            await subscribe(client, topic(root, "reply"))
            # Even a refusal tells the daemon's time, so our own clock need not agree with it.
            probe = await _exchange(client, secret, root, request("ping", wall_ms()))
            return await _exchange(client, secret, root, request(action, probe.time_ms))
    except aiomqtt.MqttError as error:
        raise VenueError(f"No connection to {broker}: {error}.") from None
    except TimeoutError:
        raise VenueError(
            f"No answer from {root} in {timeout_s:g} s. Check that the daemon is running and "
            "connected, and that it has the same name and command secret."
        ) from None


async def _exchange(
    client: aiomqtt.Client, secret: SecretStr, root: str, request: Request
) -> Answer:
    command_topic, reply_topic = topic(root, "command"), topic(root, "reply")
    await publish(client, command_topic, seal(secret, command_topic, request).encode())
    while True:
        body = unseal(secret, reply_topic, (await anext(client.messages)).payload)
        if body and (answer := Answer.model_validate_json(body)).id == request.id:
            return answer
