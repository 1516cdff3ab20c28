"""A venue for prices only, which another system publishes over MQTT."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import aiomqtt

from adapters.bars import Bars
from adapters.errors import InputError, VenueError
from adapters.market import Instrument
from adapters.mqtt.broker import MqttBroker
from adapters.mqtt.feed import MqttFeed
from adapters.mqtt.store import BarStore
from adapters.ports import Broker
from adapters.times.wall_clock import wall_ms

Seed = Callable[[Instrument], Bars | None]  # the history to begin from


class MqttVenue:
    clock_skew_ms = 0  # a broker has no clock to compare with

    def __init__(
        self,
        broker: MqttBroker,
        root: str,
        store_path: Path,
        instruments: Callable[[str], Instrument],
        seed: Seed | None = None,
        clock: Callable[[], int] = wall_ms,
    ) -> None:
        self._broker = broker
        self._root = root
        self._store = BarStore(store_path)
        self._instruments = instruments
        self._seed = seed
        self._clock = clock
        self._feeds: dict[tuple[str, int], MqttFeed] = {}

    @property
    def reconnects(self) -> int:
        return sum(max(0, feed.connections - 1) for feed in self._feeds.values())

    async def connect(self) -> None:
        try:
            async with self._broker.client():
                pass
        except aiomqtt.MqttError as error:
            raise VenueError(f"No connection to {self._broker}: {error}.") from None

    async def instrument(self, name: str) -> Instrument:
        return self._instruments(name)

    def feed(self, instrument: Instrument, interval_ms: int) -> MqttFeed:
        key = (instrument.name, interval_ms)
        if key not in self._feeds:
            feed = MqttFeed(
                self._broker, self._root, self._store, instrument, interval_ms, self._clock
            )
            if self._seed and (bars := self._seed(instrument)):
                feed.seed(bars)
            self._feeds[key] = feed
        return self._feeds[key]

    async def broker(self, instrument: Instrument) -> Broker:
        raise InputError('MQTT supplies prices only. Set mode = "paper", and follow its positions.')

    async def account_id(self) -> str:
        return "mqtt"

    async def close(self) -> None:
        await asyncio.gather(*(feed.close() for feed in self._feeds.values()))
        self._store.close()
