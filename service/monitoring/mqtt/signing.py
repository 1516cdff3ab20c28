"""Signed requests and replies. A signature covers the topic, so it holds for one daemon only."""

import hmac
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError

MAX_REQUEST_BYTES = 4096
MAX_LIFETIME_MS = 300_000

Action = Literal["halt", "hold", "resume", "status", "ping"]


class Identified(BaseModel):
    id: str = Field(pattern=r"^[\w-]{8,64}$")


class Request(Identified):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    version: Literal[1] = 1
    action: Action
    issued_ms: int
    expires_ms: int
    book: str | None = None
    reason: str = Field("", max_length=500, pattern=r"^\P{Cc}*$")


class Answer(Identified):
    version: Literal[1] = 1
    ok: bool
    message: str
    time_ms: int  # the daemon's wall clock, from which a sender can date its next request
    status: dict[str, Any] | None = None


class _Envelope(BaseModel):
    body: str  # JSON inside a string, so that both sides sign the very same bytes
    signature: str = Field(pattern=r"^[0-9a-f]{64}$")


def seal(secret: SecretStr, topic: str, message: BaseModel) -> str:
    body = message.model_dump_json()
    return _Envelope(body=body, signature=_signature(secret, topic, body)).model_dump_json()


def unseal(secret: SecretStr, topic: str, payload: bytes) -> str | None:
    """Return the body, or None unless it was signed with this secret for this topic."""
    try:
        envelope = _Envelope.model_validate_json(payload)
    except ValidationError:
        return None
    genuine = hmac.compare_digest(envelope.signature, _signature(secret, topic, envelope.body))
    return envelope.body if genuine else None


def _signature(secret: SecretStr, topic: str, body: str) -> str:
    key = secret.get_secret_value().encode()
    return hmac.new(key, f"{topic}\n{body}".encode(), "sha256").hexdigest()
