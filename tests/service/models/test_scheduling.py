"""From a loop's request to the training process."""

import asyncio
import logging
import os
import signal
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from service.config.schema import RetrainSettings
from service.models.candidate import Job
from service.models.process import TrainingProcess
from service.models.scheduler import RetrainScheduler
from strategies.parallel import fan_out
from tests.service.scripted import Learner
from tests.service.support import FREE, random_walk
from tests.waiting import eventually

# These retrains end when they ask for their history, and so need no more of a book than this.
MODELS = SimpleNamespace(retrain=None)


async def no_history():
    raise OSError("the journal cannot be read")


async def test_a_job_is_fixed_when_it_is_handed_over_whatever_the_loop_changes_afterwards():
    """Copied later, in the pool's thread, it could meet a dictionary that the loop is filling."""
    acts, process = {"29": [0.25, 0.0]}, TrainingProcess(niceness=0)
    job = Job(Learner(options={"acts": acts}), FREE, random_walk(30), 0, RetrainSettings(), None)
    try:
        training = asyncio.create_task(process(job))
        await asyncio.sleep(0)
        acts["29"] = "raise"
        assert (await training).model.weights["line"].tolist() == [0.25, 0.0]
    finally:
        process.stop()


class Ensemble(Learner):
    def train(self, data, seed, progress=None):
        return next(fan_out(partial(super().train, seed=seed), [data, data], workers=2))


async def test_a_killed_trainer_leaves_no_shared_memory_and_no_warning(tmp_path, capfd):
    note, process = tmp_path / "pid", TrainingProcess(niceness=0)
    ensemble = Ensemble(options={"acts": {"29": str(note)}})
    training = asyncio.create_task(
        process(Job(ensemble, FREE, random_walk(30), 0, RetrainSettings(), None))
    )
    try:
        member = await eventually(lambda: note.exists() and note.read_text().strip())
        trainer = os.getpgid(int(member))
        shared = list(Path("/dev/shm").glob(f"*[_-]{trainer}[_-]*"))
        assert shared
        os.kill(trainer, signal.SIGKILL)
        with pytest.raises(ChildProcessError):
            await training
    finally:
        process.stop()
    await eventually(lambda: not any(path.exists() for path in shared))
    assert "resource_tracker" not in capfd.readouterr().err


async def test_a_retrain_starts_however_late_and_its_fault_reaches_the_loop_that_asked():
    scheduler = RetrainScheduler(niceness=0)
    scheduler.start()
    done = scheduler.request(MODELS, no_history)
    time.sleep(1.05)  # a stalled event loop, past APScheduler's default grace
    with pytest.raises(OSError, match="cannot be read"):
        await asyncio.wait_for(done, 60)
    await scheduler.stop()


@pytest.mark.parametrize("turns", range(4))
async def test_a_stop_at_any_moment_after_a_request_logs_no_error(turns, caplog):
    scheduler = RetrainScheduler(niceness=0)
    scheduler.start()
    scheduler.request(MODELS, asyncio.Event().wait)
    for _ in range(turns):
        await asyncio.sleep(0)
    await scheduler.stop()
    for _ in range(5):
        await asyncio.sleep(0)
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []
