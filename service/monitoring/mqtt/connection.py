"""From the `[mqtt]` table to a broker and its topics."""

import ssl

from adapters.mqtt.broker import MqttBroker, topic
from adapters.support.loopback import is_loopback
from service.config.schema import MqttSettings
from service.errors import UserError


def broker_from(settings: MqttSettings) -> MqttBroker:
    if settings.host is None:
        raise UserError("No MQTT broker is configured. Set `host` under [mqtt].")
    tls = not is_loopback(settings.host) if settings.tls is None else settings.tls
    if not tls and (settings.ca_file or settings.cert_file):
        raise UserError("[mqtt] names a certificate, but TLS is off. Set `tls = true`.")
    return MqttBroker(
        settings.host,
        settings.port or (8883 if tls else 1883),
        _tls_context(settings) if tls else None,
        settings.username,
        settings.password.get_secret_value() if settings.password else None,
    )


def daemon_root(settings: MqttSettings, daemon_name: str) -> str:
    """Return what all of one daemon's topics start with."""
    return topic(settings.prefix, daemon_name)


def _tls_context(settings: MqttSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, password="")  # never prompt
    except OSError as error:
        raise UserError(
            f"Cannot load `ca_file` or `cert_file` under [mqtt]: {error.strerror}. "
            "Each must be a readable PEM file, and the key must have no passphrase."
        ) from None
    return context
