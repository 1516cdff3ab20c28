import signal
import subprocess
from dataclasses import replace

import pytest

from adapters.errors import VenueError
from service.config.schema import MqttSettings
from service.errors import UserError
from service.events import Event, EventKind
from service.monitoring.mqtt.connection import broker_from
from service.monitoring.mqtt.remote import send_command
from tests.servers import Mosquitto, get, metric, metric_reaches, program
from tests.service.monitoring.examples import BOOK
from tests.waiting import eventually


def settings(broker, **changes):
    return MqttSettings(**{"host": "127.0.0.1", "port": broker.port, **changes})


def fill(number):
    return Event(number, "BTC/USDT", EventKind.FILL, values={"quantity": "0.10"})


async def test_status_is_retained_and_says_offline_after_a_clean_stop(monitor, broker):
    async with monitor(mqtt=settings(broker)), broker.listening("tillerd/desk/status") as heard:
        status = await heard(online=True)
    assert (status["version"], status["books"][0]["position"]) == (1, 10)
    async with broker.listening("tillerd/desk/status") as heard:
        assert await heard() == {"version": 1, "online": False}


async def test_events_go_to_their_topics_and_a_book_name_stays_one_level(monitor, broker):
    async with (
        broker.listening("tillerd/desk/books/BTC%2FUSDT/fill") as fills,
        broker.listening("tillerd/desk/books/+/target") as targets,
        broker.listening("tillerd/desk/events/switch-on") as switches,
        monitor(mqtt=settings(broker)) as watching,
    ):
        watching.on_event(fill(5))
        watching.on_event(Event(6, "a/+/#", EventKind.TARGET, values={"target": float("nan")}))
        watching.on_event(Event(7, None, EventKind.SWITCH_ON, "drawdown", "Down 21%."))
        assert await fills(version=1, time_ms=5, book="BTC/USDT", quantity="0.10")
        assert await targets(book="a/+/#", target=None)
        assert await switches(book=None, subject="drawdown", detail="Down 21%.")


async def test_a_fill_refreshes_the_position_at_once(monitor, control, broker):
    async with (
        broker.listening("tillerd/desk/books/+/position") as heard,
        monitor(mqtt=settings(broker, status_interval_s=3600)) as watching,
    ):
        first = await heard(position=10, symbol="BTC/USDT", mode="paper")
        assert first["expires_ms"] > first["sent_ms"]
        control.change(books=[replace(BOOK, position=0.0)])
        watching.on_event(fill(1))
        assert await heard(position=0)


async def test_no_position_is_published_before_recovery(monitor, control, broker):
    control.change(ready=False, books=[replace(BOOK, position=0.0)])
    async with (
        broker.listening("tillerd/desk/status") as statuses,
        broker.listening("tillerd/desk/books/+/position") as positions,
        monitor(mqtt=settings(broker, status_interval_s=0.1)),
    ):
        await statuses(ready=False)
        await statuses(ready=False)
        control.change(ready=True, books=[BOOK])
        assert (await positions())["position"] == 10


async def test_an_outage_keeps_the_newest_events_and_ends_by_itself(monitor, broker, port):
    async def disconnected():
        return await metric(port, "tillerd_mqtt_connected") == 0

    async with monitor(mqtt=settings(broker, queue_size=5)) as watching:
        await metric_reaches(port, "tillerd_mqtt_connected", 1)
        broker.kill()
        await eventually(disconnected)
        for number in range(100):
            watching.on_event(fill(number))
        await broker.start()
        await metric_reaches(port, "tillerd_mqtt_messages_total", 5, outcome="published")
        assert await metric(port, "tillerd_mqtt_messages_total", outcome="dropped") == 95


async def test_a_frozen_broker_holds_up_neither_the_loop_nor_a_stop(monitor, broker, port):
    async with monitor(mqtt=settings(broker)) as watching:
        await metric_reaches(port, "tillerd_mqtt_connected", 1)
        broker.process.send_signal(signal.SIGSTOP)
        watching.on_event(fill(1))
        assert (await get(port, "/healthz"))[0] == 200


async def test_tls_and_a_password_are_both_checked(monitor, port, tmp_path):
    certificate, passwords = tmp_path / "broker.pem", tmp_path / "passwords"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", tmp_path / "key.pem", "-out", certificate]
    subprocess.run([program("openssl"), *request.split(), *files], check=True, capture_output=True)
    subprocess.run(
        [program("mosquitto_passwd"), "-c", "-b", passwords, "desk", "sesame"], check=True
    )
    lines = f"certfile {certificate}", f"keyfile {tmp_path}/key.pem", f"password_file {passwords}"
    good = {"tls": True, "ca_file": certificate, "username": "desk", "password": "sesame"}
    good |= {"command_secret": "sixteen characters"}

    async with Mosquitto(tmp_path, *lines) as broker, monitor(mqtt=settings(broker, **good)):
        await metric_reaches(port, "tillerd_mqtt_connected", 1)
        assert (await send_command(settings(broker, **good), "desk", "status", timeout_s=60)).ok
        for change, cause in (({"password": "no"}, "authori"), ({"ca_file": None}, "CERTIFICATE")):
            with pytest.raises(VenueError, match=cause):
                await send_command(settings(broker, **good | change), "desk", "status")


def test_tls_is_on_unless_the_broker_is_on_loopback(tmp_path):
    remote, local = (broker_from(MqttSettings(host=host)) for host in ("broker.example", "::1"))
    assert (remote.port, remote.tls.check_hostname, local.port, local.tls) == (
        8883,
        True,
        1883,
        None,
    )
    with pytest.raises(UserError, match="PEM"):
        broker_from(MqttSettings(host="broker.example", ca_file=tmp_path / "missing"))
