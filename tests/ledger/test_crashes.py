"""Generated searches, crashed at each of their events. The driver, ledger and strategy are real."""

import random
import shutil
import zipfile
from collections import Counter
from contextlib import closing
from itertools import count
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import own_spec
from support.replay import opening
from support.runs import study_of
from support.trainers import true_score

from tunekit.driver.loop import Driver
from tunekit.driver.specs import read_spec
from tunekit.driver.stopping import StopRequest
from tunekit.engine.placement import Machine
from tunekit.engine.slots import Slots
from tunekit.ledger.events import EpochFinished, JobEnded, SearchClosed, WinnerDelivered
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.ledger import Ledger
from tunekit.ledger.log import segments
from tunekit.ledger.views import write_table
from tunekit.strategy.study import write_study
from tunekit.tasks.base.task import Prepared


class Search:
    """Its workers take turns at random, and fail in epoch 2 if x is above 0.9."""

    def __init__(self, spec, path, pausable):
        self.spec, self.folder, self.pausable = spec, SearchFolder(path), pausable
        self.trained = Counter()
        path.mkdir(exist_ok=True)

    def run(self, watch=None):
        spec, rng = self.spec, random.Random(0)
        can = dict.fromkeys(["is_class", "delivers"], self.pausable)
        prepared = Prepared(trainer=spec.task, epochs=spec.search.epochs, illustrates=False, **can)
        slots = Slots(lambda: [Machine(cpus=8, gpus=0)], spec.resources, spec.search)
        ledger = Ledger(self.folder, self.folder.read_state(), opening(spec, self.pausable), 0)
        ledger._watch, running = watch, []
        with closing(ledger):
            driver = Driver(ledger, spec, prepared, StopRequest(), slots)
            while True:
                while len(running) < slots.initial.slots and (job := driver.next_job()):
                    running.append((job, self.reports(job)))
                if not running:
                    break
                job, reports = turn = rng.choice(running)
                if not driver.advance(job, next(reports)):
                    running.remove(turn)
            ledger.record(SearchClosed(outcome="finished"))

    def reports(self, job):
        number, x = job.trial, job.params["x"]
        assert not job.start or self.folder.has_checkpoint(number, job.start)
        if job.kind == "deliver":
            yield [WinnerDelivered(trial=number, epoch=job.start, test={"score": x})]
        for epoch in range(job.start + 1, job.stop + 1):
            if x > 0.9 and epoch == 2:
                yield [JobEnded(trial=number, state="failed", error="too high")]
            self.trained[number] += 1
            if self.pausable:  # Each epoch is the best so far, and so is saved.
                self.folder.trial(number).mkdir(parents=True, exist_ok=True)
                zipfile.ZipFile(self.folder.checkpoint(number, epoch), "w").close()
            found = {"metrics": {"score": true_score(x, epoch)}, "checkpoint_bytes": self.pausable}
            found["metrics"]["size"] = x
            state = "complete" if epoch == self.spec.search.epochs else "paused"
            ending = [JobEnded(trial=number, state=state)] if epoch == job.stop else []
            yield [EpochFinished(trial=number, epoch=epoch, seconds=1, **found), *ending]

    def crashed(self, event, torn):
        """Return a copy of this search as a crash would leave it now, at its `event`th event.

        The rest of a batch never reached the disk, and half a line may have.
        """
        path = shutil.copytree(self.folder.path, Path(f"{event}-{torn}"))
        copy = Search(self.spec, path, self.pausable)
        copy.trained = self.trained.copy()
        (file,) = segments(copy.folder.ledger)
        *whole, last = file.read_bytes().splitlines(keepends=True)[: 1 + event]
        file.write_bytes(b"".join(whole) + (last[: len(last) // 2] if torn else last))
        return copy


def generated(seed):
    rng = random.Random(seed)
    search = {"trials": rng.randint(6, 9), "epochs": rng.choice([3, 4, 6]), "seed": seed}
    search |= {"concurrency": 1 + seed % 3, "sampler": "auto" if seed == 1 else "random"}
    search |= {"confirm": {"top": 1, "seeds": 2} if seed % 2 == 0 else False}
    search |= {"disk": 2} if seed == 4 else {}
    if seed == 5:  # It goes on until there is a model.
        search |= {"trials": 13, "epochs": 3, "sampler": "auto", "constraints": "size < 0.8"}
        search |= {"objectives": {"score": "max", "size": "min"}}
    return read_spec(own_spec("Curve", **search)), seed != 3


def outcome(state):
    return [(t.params, t.epochs, t.state) for t in state.trials], state.winner().number


@pytest.mark.parametrize("seed", range(6))
def test_a_crash_at_any_event_loses_nothing(seed, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    spec, pausable = generated(seed)
    whole, crashes, numbers = Search(spec, Path("whole"), pausable), [], count(1)

    def crash(_, event):
        if not isinstance(event, SearchClosed):
            number = next(numbers)
            crashes.extend((number, whole.crashed(number, torn)) for torn in (False, True))

    whole.run(watch=crash)
    assert len(crashes) > 2 * spec.search.trials
    for event, search in crashes:
        before = search.folder.read_state()
        running = {t.number for t in [*before.trials, *before.reruns] if t.state == "running"}
        search.run()
        after = search.folder.read_state()

        assert len(after.trials) == spec.search.trials
        assert bool(after.confirmed) == bool(spec.search.confirm)
        assert after.test_uses == pausable
        assert not pausable or search.folder.has_checkpoint(
            after.winner().number, spec.search.epochs
        )
        for then, now in zip(before.trials, after.trials, strict=False):
            assert then.params == now.params
            assert now.epochs >= then.epochs or not pausable
            if pausable and spec.search.disk > 2:
                assert now.history[: then.epochs] == then.history
        for trial in [*after.trials, *after.reruns]:
            assert trial.value in (None, true_score(trial.params["x"], trial.epochs))
            if pausable and spec.search.disk > 2:
                assert search.trained[trial.number] - trial.epochs <= (trial.number in running)
        if spec.search.concurrency == 1 and pausable:
            assert outcome(after) == outcome(whole.folder.read_state())
        if event % 10 == 0:
            write_table(search.folder, after)
            write_study(search.folder.study, after, spec.space)
            values = [trial.value for trial in after.trials]
            assert pq.read_table(search.folder.table)["value"].to_pylist() == values
            studied = study_of(search.folder.path).trials
            assert [trial.values and trial.values[0] for trial in studied] == values
