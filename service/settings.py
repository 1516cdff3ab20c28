"""The configuration of a daemon. Each field's docstring is its entry in the reference."""

from datetime import date
from decimal import Decimal
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, SecretStr, model_validator

from adapters.files.options import ReadOptions
from service.models.settings import RetrainSettings
from service.monitoring.settings import LogSettings, MetricsSettings, MqttSettings, NotifySettings
from service.plan import DEFAULT_BAND
from service.sections import Section
from service.state_folder import DEFAULT_STATE_DIR
from service.trading.settings import ExecutionSettings, RiskSettings

MAX_BOOKS = 1000
VARIABLE_PREFIX = "TILLERD_"
VENUE_PLUG_INS = "tillerd.venues"  # the group of entry points
_OTHER_VENUES = ("ibkr", "sina", "mqtt")
_NAME = r"^\w[\w.-]{0,63}$"


class VenueSettings(Section):
    """Where bars come from and, in live mode, where orders go."""

    name: str = ""
    """A ccxt exchange such as "binanceusdm", or "ibkr", "sina", "mqtt" or a plug-in's name."""
    base_url: str | None = None
    """For an exchange: a proxy or regional host that takes every request."""
    demo: bool = False
    """For an exchange: use its demo service."""
    api_key: SecretStr | None = None
    """For an exchange, in live mode: a key that may trade and may not withdraw."""
    secret: SecretStr | None = None
    """The key's secret."""
    password: SecretStr | None = None
    """The key's passphrase, on OKX."""
    timeout_s: float = Field(10, gt=0, le=60)
    """How long to wait for any one answer."""
    receive_window_s: float = Field(5, ge=0.2, le=30)
    """For an exchange: it drops a signed request that is older than this."""
    host: str = "127.0.0.1"
    """For ibkr: the gateway's address."""
    port: int = Field(4002, ge=1, le=65535)
    """For ibkr: the gateway's port."""
    client_id: int = Field(17, ge=1)
    """For ibkr: keep it fixed, since only the client that placed an order may cancel it."""
    account: str = ""
    """For ibkr: the account, where the login has several."""

    @property
    def is_exchange(self) -> bool:
        name = self.name.lower()
        return name not in _OTHER_VENUES and not entry_points(group=VENUE_PLUG_INS, name=name)

    @model_validator(mode="after")
    def _promise_no_demo_that_is_not_there(self) -> Self:
        if self.demo and self.name.lower() in _OTHER_VENUES:
            raise ValueError(
                f"`demo` is for an exchange, and {self.name} would ignore it. Remove it. At IB, "
                "the gateway's login decides whether the account is a paper one"
            )
        return self


class ReplaySettings(Section):
    """How the books' files are played in replay mode."""

    speed: float | None = Field(None, gt=0)
    """Bars a second. By default, as fast as possible."""
    fill: Literal["next-open", "close"] = "next-open"
    """Where an order fills. "close" flatters: that price is gone once the bar has closed."""
    first_day: date | None = Field(None, alias="from")
    """The first day to trade. Earlier bars serve as history."""
    last_day: date | None = Field(None, alias="to")
    """The last day to trade."""


class BookSettings(Section):
    """An instrument, a strategy and a share of the equity."""

    name: str = Field("main", pattern=_NAME)
    """How metrics, logs and commands name the book."""
    strategy: str
    """ "lstm-ddpg", "rrl", "momentum", "buy-and-hold", or a plug-in's name."""
    instrument: str | None = None
    """The venue's symbol, or IF, HSI or MHI. A replay without one has fractional lots."""
    interval: str | None = None
    """The bar interval, such as "5m" or "1d". A replay takes its file's, or resamples to this."""
    capital: Decimal | None = Field(None, gt=0, le=10**15)
    """The book's share of the account. Required live; else 1,000,000, or 20 lots if more."""
    model: Path | None = None
    """A bundle from `tillerd train`. Without one, a learner trains on history at its start."""
    preset: Literal["default", "paper"] = "default"
    """ "paper" trains as the method's source does."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Single settings of the strategy, changed from the preset."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The seed of every training."""
    variants_tried: int = Field(1, ge=1)
    """How many variants you tried before this one. The report's verdict pays for them."""
    leverage: Decimal = Field(Decimal(1), gt=0, le=20)
    """The exposure, as a multiple of equity, at a target of 1. It is also the cap."""
    band: Decimal = Field(DEFAULT_BAND, ge=0, lt=1)
    """Do not trade while the position is this close to the target."""
    cost_bps: Decimal | None = Field(None, ge=0, le=1000)
    """Replaces fees and slippage together, per side, on paper and in training."""
    periods: list[str] | None = None
    """For IF, HSI and MHI: which of "morning", "afternoon" and "night" to trade."""
    adopt_position: bool = False
    """Take over a position that is found at the first live start, in place of refusing."""
    file: Path | None = None
    """The prices to replay. With the mqtt venue, the history to begin from."""
    read: ReadOptions = Field(default_factory=ReadOptions)
    """How to read `file`, where it is ambiguous."""
    retrain: RetrainSettings = Field(default_factory=RetrainSettings)


class Settings(Section):
    mode: Literal["paper", "live", "replay"] = "paper"
    """ "paper" trades a venue's bars with no money, "live" with real money, "replay" a file's."""
    name: str = Field("tillerd", pattern=_NAME)
    """How metrics, topics and notifications name this daemon."""
    state_dir: Path = DEFAULT_STATE_DIR
    """The folder of the journal and the models."""
    contracts_file: Path | None = None
    """Your changes to the terms of IF, HSI and MHI, and futures of your own."""
    books: list[BookSettings] = Field(min_length=1, max_length=MAX_BOOKS)
    venue: VenueSettings = Field(default_factory=VenueSettings)
    replay: ReplaySettings = Field(default_factory=ReplaySettings)
    risk: RiskSettings = Field(default_factory=RiskSettings)
    execution: ExecutionSettings = Field(default_factory=ExecutionSettings)
    metrics: MetricsSettings = Field(default_factory=MetricsSettings)
    mqtt: MqttSettings = Field(default_factory=MqttSettings)
    notify: NotifySettings = Field(default_factory=NotifySettings)
    log: LogSettings = Field(default_factory=LogSettings)

    @model_validator(mode="after")
    def _fit_the_mode(self) -> Self:
        if len({book.name for book in self.books}) < len(self.books):
            raise ValueError("Each book needs a `name` of its own")
        if self.mode != "replay" and not self.venue.name:
            raise ValueError(
                f'Mode "{self.mode}" needs `name` under [venue]. For a file, set mode = "replay"'
            )
        if self.mode == "live" and not self.risk.kill_switches:
            raise ValueError("Live mode needs its kill switches. Remove `kill_switches = false`")
        needed = {
            "replay": ("file",),
            "paper": ("instrument", "interval"),
            "live": ("instrument", "interval", "capital"),
        }[self.mode]
        for book in self.books:
            if missing := [f"`{key}`" for key in needed if getattr(book, key) is None]:
                raise ValueError(
                    f'In mode "{self.mode}", book {book.name!r} needs {" and ".join(missing)}'
                )
        return self

    def secrets(self) -> list[str]:
        values = (value for table in (self.venue, self.mqtt, self.notify) for _, value in table)
        return [value.get_secret_value() for value in values if isinstance(value, SecretStr)]
