"""Stands in for more of Ray's actors than one machine has the memory for.

The driver and Ray Tune run unchanged, in real time. Each call that they make to an actor is a real
Ray call, but one process answers them all, by waiting as long as the job would and writing its
checkpoint. That leaves out the jobs' own processes, a connection to each actor, the network, and
the files that travel between nodes.
"""

import asyncio
import itertools
import sys
import zipfile
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

import ray

from tunekit.engine.ray.trainable import JobTrainable, StepResult
from tunekit.ledger.events import EpochFinished, JobEnded


class SleeperJobs(JobTrainable):
    """Reports what a job of `specs/sleeper.py` would."""

    def setup(self, config):
        self.job, self.job_config = config["request"].job, config["request"].config
        self.epoch = self.job.start

    def reset_config(self, config):
        self.setup(config)
        return True

    def cleanup(self):
        pass

    def step(self):
        job, self.epoch = self.job, self.epoch + 1
        file = self.job_config.folder.checkpoint(job.trial, self.epoch)
        file.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(file, "w") as checkpoint:
            checkpoint.writestr("state", "")
        metrics = {"score": job.params["x"], "slot": id(self)}
        facts = {"seconds": 1.0, "checkpoint_bytes": file.stat().st_size}
        events = [EpochFinished(trial=job.trial, epoch=self.epoch, metrics=metrics, **facts)]
        if self.epoch == job.stop:
            state = "complete" if job.stop == self.job_config.context.epochs else "paused"
            events.append(JobEnded(trial=job.trial, state=state, files_bytes=0))
        return {"step": StepResult(events, is_reusable=True)}


class Workers:
    def __init__(self, start_seconds):
        self.start_seconds, self.slots = start_seconds, {}

    async def call(self, number, method, *arguments, **keywords):
        if method == "__init__":
            self.slots[number] = SleeperJobs(**keywords)
        if method.startswith("__"):
            return True
        slot = self.slots[number]
        if method.startswith("train"):
            is_first = method == "train_on" or slot.epoch == slot.job.start
            await asyncio.sleep(1 + self.start_seconds if is_first else 1)
        return getattr(slot, method)(*arguments, **keywords)


class Handle:
    def __init__(self, workers, number):
        self._call = partial(workers.call.remote, number)

    def __getattr__(self, method):
        return SimpleNamespace(remote=partial(self._call, method))


@contextmanager
def simulated_actors(start_seconds):
    """Simulate the actors that Tune starts. Each job takes `start_seconds` before its epochs."""
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    workers = ray.remote(num_cpus=0, max_concurrency=10_000)(Workers).remote(start_seconds)
    numbers = itertools.count()

    def start(**arguments):
        handle = Handle(workers, next(numbers))
        handle.__getattr__("__init__").remote(**arguments)
        return handle

    placed = SimpleNamespace(remote=start)
    with mock.patch.object(ray.actor.ActorClass, "options", return_value=placed):
        yield
