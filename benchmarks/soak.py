"""Does anything grow? A million one-minute IF bars go through the daemon's wall-clock loop.

The daemon paper-trades RRL on bars from a real Mosquitto, with a clock that the publisher moves.
It retrains, rolls, publishes, and is scraped, and the broker is killed every 50,000 bars.

A few errors are the publisher's doing: its clock jumps 100 bars just before they arrive, and a mark
that falls in between rightly refuses the stale price. A fault or a failed retrain fails the soak.

    python -m benchmarks.soak [BARS]
"""

import asyncio
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from service.config.schema import Settings
from service.engine.daemon import run_daemon
from service.journal.database import open_readonly
from service.monitoring.logs import configure_logging
from tests.deploy.gateway import Gateway
from tests.servers import Mosquitto, free_port, metric, metric_reaches
from tests.waiting import eventually

BATCH_BARS = 100
BATCHES_PER_OUTAGE = 500
LEVELS = {
    "MiB": ("tillerd_process_resident_memory_bytes", 2**20),
    "tasks": ("tillerd_tasks", 1),
    "files": ("tillerd_process_open_fds", 1),
}
COUNTS = {
    "retrains": "tillerd_retrains_total",
    "reconnects": "tillerd_venue_reconnects_total",
    "fills": "tillerd_fills_total",
    "errors": "tillerd_errors_total",
}


def soak_settings(folder, broker):
    book = {"strategy": "rrl", "instrument": "IF", "interval": "1m", "capital": 10**8}
    book |= {"cost_bps": 0.1, "retrain": {"every_days": 40, "window_days": 10}}
    return Settings(
        state_dir=folder / "state",
        venue={"name": "mqtt"},
        mqtt={"host": "127.0.0.1", "port": broker.port},
        metrics={"port": free_port()},
        log={"level": "error"},
        risk={"kill_switches": False},
        execution={"mark_interval_s": 0.5, "confirm_delay_s": 0.001},
        books=[book],
    )


class Soak:
    def __init__(self, broker, port):
        self.broker = broker
        self.port = port
        self.gateway = Gateway("tillerd/tillerd", "1m", 2009)

    async def feed(self, batches):
        """Publish each batch only once the last is decided on and any retrain is over."""
        async with (
            self.broker.client() as client,
            self.broker.listening("tillerd/tillerd/books/main/target") as heard,
        ):
            for count in range(batches):
                bars = await self.gateway.publish(client, BATCH_BARS)
                await heard(bar_ms=bars[-1]["time_ms"])
                if count % 10 == 0:
                    await self.settle()

    async def settle(self):
        async def idle():
            return await metric(self.port, "tillerd_retraining") == 0

        await eventually(idle, patience_s=600)

    async def kill_broker(self):
        reconnects = await metric(self.port, "tillerd_venue_reconnects_total")
        self.broker.kill()
        await self.broker.start()
        await metric_reaches(self.port, "tillerd_venue_reconnects_total", reconnects + 1)
        await metric_reaches(self.port, "tillerd_mqtt_connected", 1)

    async def measure(self):
        """Take the least of several readings, to leave out what is only passing through."""
        await self.settle()
        levels = {}
        for name, (series, unit) in LEVELS.items():
            levels[name] = min([await metric(self.port, series) / unit for _ in range(10)])
        counts = {name: await metric(self.port, series) for name, series in COUNTS.items()}
        figures = ", ".join(f"{value:,.0f} {name}" for name, value in (levels | counts).items())
        print(f"{self.gateway.published:>9,} bars: {figures}", flush=True)
        return levels


async def soak(folder, bars):
    async with Mosquitto(folder) as broker:
        settings = soak_settings(folder, broker)
        configure_logging(settings.log)
        run = Soak(broker, settings.metrics.port)
        async with broker.client() as client:
            await run.gateway.publish(client, 5000, retain=True)
        run.gateway.published = 0
        daemon = asyncio.create_task(run_daemon(settings, run.gateway.clock))
        feeding = asyncio.current_task()
        daemon.add_done_callback(lambda task: task.cancelled() or feeding.cancel())  # on Ctrl-C
        await metric_reaches(run.port, "tillerd_decisions_total", 1)
        readings = {}
        while run.gateway.published < bars:
            await run.kill_broker()
            await run.feed(BATCHES_PER_OUTAGE)
            readings[run.gateway.published] = await run.measure()
        daemon.cancel()
        await asyncio.wait([daemon])
    early = readings[100_000]
    early["files"] = max(early["files"], readings[50_000]["files"])  # an idle trainer holds none
    return early, readings[max(readings)]


def faults_in(state_dir):
    query = "SELECT detail FROM events WHERE kind IN ('fault', 'retrain-failed')"
    with closing(open_readonly(state_dir)) as journal:
        return [detail for (detail,) in journal.execute(query)]


def main():
    bars = max(100_000, int(sys.argv[1])) if sys.argv[1:] else 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        early, last = asyncio.run(soak(Path(folder), bars))
        faults = faults_in(Path(folder) / "state")
    growth = last["MiB"] / early["MiB"] - 1
    tasks, files = (last[name] - early[name] for name in ("tasks", "files"))
    print(f"Since bar 100,000: memory {growth:+.1%}, tasks {tasks:+.0f}, open files {files:+.0f}")
    print(f"Faults and failed retrains: {len(faults)}", *faults, sep="\n")
    sys.exit(growth > 0.1 or tasks > 0 or files > 0 or bool(faults))


if __name__ == "__main__":
    main()
