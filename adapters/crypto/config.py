"""How to reach one exchange."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlsplit

from adapters.errors import InputError
from adapters.support.loopback import is_loopback


@dataclass(frozen=True)
class CcxtConfig:
    exchange: str  # ccxt's id, such as "binanceusdm"
    base_url: str | None = field(default=None, repr=False)  # replaces every host of the exchange
    demo: bool = False
    api_key: str | None = field(default=None, repr=False)
    secret: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    leverages: Mapping[str, Decimal] = field(default_factory=dict)  # the books', by symbol
    cache_dir: Path | None = None
    timeout_s: float = 10
    receive_window_s: float = 5  # the exchange drops a signed request that is older than this

    def __post_init__(self) -> None:
        if self.base_url is not None:
            self._check_base_url(self.base_url)
        sent_in_headers = (self.api_key or "") + (self.password or "")
        if not sent_in_headers.isprintable():
            raise InputError("The API key or passphrase holds a line break or tab. Copy it again.")

    @property
    def secrets(self) -> list[str]:
        return [text for text in (self.api_key, self.secret, self.password) if text]

    def _check_base_url(self, base_url: str) -> None:
        try:
            url = urlsplit(base_url)
            is_plain = url.port != 0 and not (url.query or url.fragment or url.username)
        except ValueError:
            is_plain = False
        if not (is_plain and url.hostname and url.scheme in ("http", "https")):
            raise InputError("Write base_url as https://host[:port][/path], with nothing more.")
        if url.scheme == "http" and self.secrets and not is_loopback(url.hostname):
            raise InputError(
                f"base_url would send the API key to {url.hostname} unencrypted. Use https."
            )
