from dataclasses import replace

import pytest

from service.config.schema import MetricsSettings, MqttSettings, NotifySettings
from service.control.commands import Reply
from service.monitoring.monitor import Monitor
from tests.servers import Mosquitto, free_port
from tests.service.monitoring.examples import STATUS


class ScriptedControl:
    """A daemon that shows whatever status it is given, and notes what it is asked."""

    def __init__(self):
        self.shown = STATUS
        self.commands = []

    def change(self, **fields):
        self.shown = replace(self.shown, **fields)

    def status(self):
        return self.shown

    def obey(self, command):
        self.commands.append(command)
        return Reply(ok=True, message=f"Did {command.action}.")


@pytest.fixture
def control():
    return ScriptedControl()


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def monitor(control, port, tmp_path):
    def build(mqtt=None, notify=None, **metrics):
        settings = MetricsSettings(port=port, **metrics)
        return Monitor(
            control, tmp_path, settings, mqtt or MqttSettings(), notify or NotifySettings()
        )

    return build


@pytest.fixture
async def broker(tmp_path):
    async with Mosquitto(tmp_path) as mosquitto:
        yield mosquitto
