from dataclasses import replace

from support import own_spec
from support.trainers import true_score

import tunekit
from tunekit.engine.ray.dispatch import _JobScheduler
from tunekit.engine.slots import Slots
from tunekit.ledger.events import TrialProposed


def test_a_tune_trial_takes_job_after_job_until_one_needs_other_resources(monkeypatch):
    proposed, placed = [], []
    placement, on_trial_add = Slots.placement, _JobScheduler.on_trial_add

    def watch(state, event):
        proposed.extend([event.trial] if isinstance(event, TrialProposed) else [])

    def smaller_from_trial_3(slots, gpus):
        return replace(placement(slots, gpus), cpus=0.5 if 3 in proposed else 1)

    def note(scheduler, controller, trial):
        cpus = trial.placement_group_factory.required_resources["CPU"]
        placed.append((trial.config["request"].job.trial, cpus))
        on_trial_add(scheduler, controller, trial)

    monkeypatch.setattr(Slots, "placement", smaller_from_trial_3)
    monkeypatch.setattr(_JobScheduler, "on_trial_add", note)
    result = tunekit.search(own_spec("Curve", concurrency=1, sampler="random"), watch=watch)
    assert placed == [(0, 1), (3, 0.5)]
    assert len(result.trials) == 6
    assert all(t.value == true_score(t.params["x"], t.epochs) for t in result.trials)
