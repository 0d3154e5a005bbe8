import json
import os
import signal
from pathlib import Path

import pytest
from support import own_spec
from support.building import TINY
from support.trainers import true_score

import tunekit
from tunekit.cli.summary import print_result
from tunekit.ledger.events import EpochFinished, WinnerConfirmed

SPACE = {"x": {"choice": [0.1, 0.7, 0.9, 1.0, 0.2]}}
SPEC = own_spec("Lucky", SPACE, trials=4, sampler="grid", scheduler="none", confirm={"seeds": 2})


def test_a_lucky_leader_loses_and_an_extension_confirms_and_tests_again(capsys):
    result = tunekit.search(SPEC)
    best, confirmed = result.best, result.best.confirmed
    assert max(result.trials, key=lambda trial: trial.value).params == {"x": 1.0}
    assert best.params == {"x": 0.7} and len(result.trials) == 4 and confirmed.seeds == [1, 2]
    assert confirmed.interval[0] < true_score(0.7, 3) < confirmed.interval[1]
    assert confirmed.gain == pytest.approx(true_score(0.7, 3) - true_score(0.1, 3), abs=0.01)
    assert not confirmed.within_noise and not list(result.folder.glob("reruns/*/*.pt"))
    assert tunekit.search(SPEC).best == best and Path("tested.txt").read_text() == "1\n"

    assert tunekit.search(SPEC, ["search.plateau=9"]).best == best

    longer = tunekit.search(SPEC, ["search.trials=5"])
    assert (longer.best.confirmed.seeds, longer.test_uses) == ([3, 4], 2)
    print_result(longer, as_json=False)
    assert "has been used at least 2 times" in capsys.readouterr().out
    provenance = json.loads((result.folder / "provenance.json").read_text())
    assert provenance["seeds"] == {"search": 0, "confirmation": [1, 2, 3, 4]}
    assert len(provenance["runs"]) == 3 and "torch" in provenance["runs"][0]["packages"]


def test_a_paused_trial_that_wins_is_trained_to_its_end_before_it_ships():
    epochs_when_confirmed = []

    def watch(state, event):
        if isinstance(event, WinnerConfirmed):
            epochs_when_confirmed.append(state.winner().epochs)

    result = tunekit.search(SPEC, ["search.scheduler=auto", "search.concurrency=1"], watch=watch)
    assert result.best.params == {"x": 0.7} and result.best.test["epoch"] == 3
    assert epochs_when_confirmed == [1]


def test_a_winner_that_ran_into_its_timeout_stays_as_it_is():
    space = {"x": {"choice": [0.1, 0.7]}, "fault": "hang later"}
    result = tunekit.search(own_spec("Tested", space, trial_timeout=1.5, confirm={"seeds": 2}))
    assert result.best.confirmed.number == 1 and result.trials[1].state == "pruned"


def test_an_interrupted_confirmation_goes_on_where_it_was():
    epochs = []

    def interrupt(_, event):
        if isinstance(event, EpochFinished) and event.trial < 0:
            epochs.append((event.trial, event.epoch))
            if len(epochs) == 10:
                os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(tunekit.Interrupted) as interruption:
        tunekit.search(SPEC, watch=interrupt)
    assert interruption.value.result.best.confirmed is None and not Path("tested.txt").exists()
    assert tunekit.search(SPEC, watch=interrupt).best.params == {"x": 0.7}
    assert len(epochs) == len(set(epochs)) == 4 * 2 * 3


def test_a_winner_is_trained_again_for_longer():
    branch = {"kind": {"choice": {"a": {"sizes": {"value": [1, 2]}}}}}
    found = tunekit.search(own_spec("Tested", branch))
    assert "quarter of the trials" in found.unconfirmed
    found = tunekit.search(found.folder / "spec.yaml", ["search.confirm.seeds=2"], out=found.folder)
    assert found.best.confirmed and len(found.trials) == 6
    again = tunekit.train(found.folder, ["search.epochs=5"])
    assert again.folder.name == "test-winner" and again.best.params == found.best.params
    assert (again.best.value, again.test_uses) == (true_score(found.best.params["x"], 5), 3)
    with pytest.raises(tunekit.UserError, match="cannot join its splits"):
        tunekit.train(found.folder, with_val=True)


@pytest.mark.usefixtures("shared_cache")
def test_with_val_trains_on_both_splits_and_keeps_the_last_epoch(caplog):
    space = TINY | {"image_size": 16, "batch_size": 100}
    spec = {"task": "classification", "space": space, "search": {"epochs": 2}, "tracking": False}
    spec["resources"] = {"cpus": 1}  # Threads that share their cores spin in wait for one another.
    steps = []

    def note(_, event):
        steps.extend(step for step, _ in getattr(event, "steps", []))

    result = tunekit.train(spec, ["training.log_every=1"], with_val=True, watch=note)
    assert (result.best.epoch, result.trained_on_val, max(steps)) == (2, True, 2 * 18)
    assert "has no independent score" in result.report.read_text()
    with pytest.raises(tunekit.UserError, match="is for train"):
        tunekit.search(result.folder / "spec.yaml")

    tunekit.train(result.folder, ["search.epochs=1", "space.image_size=12"], out="smaller")
    assert "splits are not" not in caplog.text
    tunekit.train(result.folder, ["search.epochs=1", "search.seed=1"], out="reseeded")
    assert "splits are not the search's" in caplog.text
    (cut := result.folder / "splits.npz").write_bytes(cut.read_bytes()[:100])
    with pytest.raises(tunekit.UserError, match="is damaged"):
        tunekit.train(result.folder)


@pytest.mark.parametrize("is_stored", [False, True])
def test_every_use_of_a_test_split_counts(is_stored):
    parent = Path("elsewhere").resolve()
    parent = parent.as_uri() if is_stored else parent
    spec = own_spec("Tested", trials=5, epochs=1, confirm=False)
    assert tunekit.search(spec, out=f"{parent}/a").test_uses == 1
    assert tunekit.train(f"{parent}/a").test_uses == 2
    assert tunekit.train(f"{parent}/a", trial=1).test_uses == 3
    Path("other.txt").write_text("rows")
    assert tunekit.train(spec, data="other.txt", out=f"{parent}/b").test_uses == 1
    if not is_stored:
        assert tunekit.search("elsewhere/a/narrowed.yaml", ["search.trials=1"]).test_uses == 4
