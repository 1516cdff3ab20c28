"""The `[metrics]`, `[mqtt]`, `[notify]` and `[log]` tables of the configuration."""

from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr

from service.sections import Section


class MetricsSettings(Section):
    """The listener for /metrics, /healthz and /readyz."""

    enabled: bool = True
    """Whether to listen at all."""
    host: str = Field("127.0.0.1", min_length=1)
    """The address to bind. Whoever can reach it can read your equity and positions."""
    port: int = Field(9810, ge=1, le=65535)
    """The port to bind. Each daemon on a host needs its own."""
    stall_s: float = Field(120, gt=0)
    """For how long a book may finish no cycle before /healthz and the watchdog fail."""


class MqttSettings(Section):
    """The MQTT broker, for status and events out, and for commands and bars in."""

    host: str | None = Field(None, min_length=1)
    """The broker's name or address. MQTT is off without it."""
    port: int | None = Field(None, ge=1, le=65535)
    """The broker's port: by default 8883 with TLS, and 1883 without."""
    tls: bool | None = None
    """Whether to use TLS: by default yes, unless the broker is on loopback."""
    ca_file: Path | None = None
    """The certificates to trust, in place of the system's."""
    cert_file: Path | None = None
    """A PEM file with a client certificate and its key, for a broker that asks for one."""
    username: str | None = None
    """The name to log in with."""
    password: SecretStr | None = None
    """The password to log in with."""
    prefix: str = Field("tillerd", pattern=r"^[\w.-]+(/[\w.-]+)*$", max_length=200)
    """What every topic starts with."""
    command_secret: SecretStr | None = Field(None, min_length=16)
    """The key that signs commands, of 16 characters or more. Commands are off without it."""
    status_interval_s: float = Field(10, ge=0.1, le=3600)
    """How often to publish the status, equity and positions."""
    queue_size: int = Field(10_000, ge=1, le=1_000_000)
    """How many events to keep while the broker is away. The oldest are dropped first."""


class NotifySettings(Section):
    """Messages to people, through Apprise."""

    urls: SecretStr | None = None
    """Apprise URLs, separated by spaces. Notifications are off without any."""
    summary_utc: str = Field("00:00", pattern=r"^(([01]\d|2[0-3]):[0-5]\d|off)$")
    """When to send the daily summary, as HH:MM in UTC, or "off"."""
    repeat_after_s: float = Field(3600, ge=0)
    """For how long a fault that keeps coming back is not reported again."""


class LogSettings(Section):
    """The log, which goes to standard error."""

    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe level to write."""
    format: Literal["auto", "json", "console"] = "auto"
    """With "auto", readable lines in a terminal, and JSON anywhere else."""
