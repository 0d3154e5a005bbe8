"""Faults that can be had within one process. `tests/slow` has the others."""

import shutil
import threading
from pathlib import Path

import psutil
import pytest
from support import own_spec
from support.runs import all_agree
from support.trainers import true_score

import tunekit
from tunekit.ledger.events import EpochFinished, JobStarted


def is_right(result):
    return all(t.value == true_score(t.params["x"], t.epochs) for t in result.trials)


def starts_into(starts):
    def watch(state, event):
        if isinstance(event, JobStarted):
            starts.append(event)

    return watch


@pytest.mark.usefixtures("mlflow_database")
def test_when_all_fail_alike_the_search_stops_and_goes_on_once_mended():
    spec = own_spec("Tested", {"fault": "until mended"}, {}, trials=14, scheduler="none")
    with pytest.raises(tunekit.SearchFailed, match="--retry-failed") as failure:
        tunekit.search(spec, ["search.concurrency=1"])
    assert str(failure.value).count('raise RuntimeError("it broke")') == 1
    assert failure.value.result.counts() == {"failed": 8}

    Path("mended").touch()
    assert tunekit.search(spec).counts() == {"failed": 8, "complete": 6}
    starts = []
    result = tunekit.search(spec, retry_failed=True, watch=starts_into(starts))
    assert result.counts() == {"complete": 14} and is_right(result)
    assert [(job.trial, job.start) for job in starts] == [(number, 1) for number in range(8)]
    assert result.best.value == result.best.test["score"] == max(t.value for t in result.trials)
    all_agree(result.to_dict())


def test_trials_that_all_fail_after_their_first_rung_stop_the_search_too():
    with pytest.raises(tunekit.SearchFailed, match="no trial got past epoch 1") as failure:
        tunekit.search(own_spec("Tested", {"fault": "until mended"}, trials=200))
    assert 'raise RuntimeError("it broke")' in str(failure.value)
    assert len(failure.value.result.trials) < 50 and not Path("tested.txt").exists()


@pytest.mark.usefixtures("mlflow_database")
def test_a_ledger_that_lost_its_end_takes_mlflow_back_with_it():
    spec = own_spec("Curve", tracking={}, sampler="tpe")
    tunekit.search(spec)
    content = (file := Path("runs/test/ledger/000001.jsonl")).read_text()
    file.write_text(content[: content.rindex('{"event": "TrialProposed"') + 20])
    all_agree(tunekit.search(spec).to_dict())


def test_a_search_whose_whole_budget_failed_goes_on_too():
    spec = own_spec("Curve", {"fault": "until mended"}, trials=2, scheduler="none")
    with pytest.raises(tunekit.SearchFailed):
        tunekit.search(spec)
    Path("mended").touch()
    assert tunekit.search(spec).counts() == {"complete": 2}


def test_a_frozen_worker_is_ended_and_its_job_goes_on(caplog):
    spec = own_spec("Curve", {"fault": "freeze once"}, trials=1, hang_timeout="2s")
    starts = []
    result = tunekit.search(spec, watch=starts_into(starts))
    assert is_right(result) and [job.start for job in starts] == [0, 1]
    assert "it hung" in caplog.text
    assert not psutil.pid_exists(int(Path("frozen").read_text()))


def test_a_trial_that_always_hangs_fails_after_three_attempts(monkeypatch):
    monkeypatch.setattr("tunekit.driver.retries._START_SECONDS", 0)
    starts = []
    with pytest.raises(tunekit.SearchFailed, match="it hung"):
        spec = own_spec("Curve", {"fault": "hang"}, hang_timeout="0.2s")
        tunekit.train(spec, watch=starts_into(starts))
    assert len(starts) == 3


def test_a_full_disk_fails_no_trial():
    spec = own_spec("Curve", {"fault": "no room"}, trials=3)
    with pytest.raises(tunekit.DiskFull, match="No space left"):
        tunekit.search(spec)
    assert tunekit.show("runs/test").counts().keys() == {"paused"}
    Path("mended").touch()
    assert is_right(tunekit.search(spec))


@pytest.mark.parametrize("harm", ["cut", "flip"])
@pytest.mark.usefixtures("mlflow_database")
def test_a_damaged_checkpoint_gives_way_to_the_one_before(harm):
    starts = []

    def crash(state, event):
        if isinstance(event, EpochFinished) and event.epoch == 3:
            raise RuntimeError("crash")

    spec = own_spec("Heavy", tracking={}, trials=1, epochs=5)
    with pytest.raises(RuntimeError, match="crash"):
        tunekit.search(spec, watch=crash)
    content = (file := Path("runs/test/trials/0000/epoch-3.pt")).read_bytes()
    file.write_bytes(content[:500_000] + (b"!" + content[500_001:] if harm == "flip" else b""))
    result = tunekit.search(spec, watch=starts_into(starts))
    assert is_right(result) and starts[-1].start == 2
    all_agree(result.to_dict())


def test_checkpoints_keep_to_their_budget_and_a_lost_one_is_trained_again():
    sizes, starts = [], []

    def watch(state, event):
        if isinstance(event, JobStarted):
            starts.append(event)
            sizes.append(sum(file.stat().st_size for file in Path("runs").rglob("epoch-*.pt")))

    spec = own_spec("Heavy", trials=9, epochs=9, disk="2.5MB", concurrency=1, sampler="random")
    first = tunekit.search(spec, watch=watch)
    result = tunekit.search(spec, ["search.trials=15"], watch=watch)
    assert max(sizes) <= 2.5e6 and is_right(result) and first.best.checkpoint
    assert any(job.start == 0 and job.stop > 1 and job.trial for job in starts)
    assert result.best.test["score"] == max(trial.value for trial in result.trials)


def test_a_winner_whose_weights_are_gone_is_trained_again(caplog):
    spec = own_spec("Tested", {"fault": "peak early"}, trials=1, epochs=4)
    Path("full disk").touch()
    with pytest.raises(tunekit.SearchFailed):
        tunekit.search(spec)
    Path("full disk").unlink()
    shutil.rmtree("runs/test/trials")
    result = tunekit.search(spec)
    assert (result.best.test["epoch"], result.baseline.epochs) == (2, 4)
    assert "weights are gone" in caplog.text


def test_stop_ends_a_search_and_a_second_driver_is_told_who_holds_it():
    spec, stopped = own_spec("Curve", {"sleep": 0.2}, trials=2, epochs=20), []
    stopper = threading.Thread(target=lambda: stopped.append(tunekit.stop("runs/test")))

    def watch(state, event):
        if isinstance(event, EpochFinished) and stopper.ident is None:
            with pytest.raises(tunekit.UserError, match=rf"process {psutil.Process().pid} on "):
                tunekit.search(spec)
            stopper.start()

    with pytest.raises(tunekit.Interrupted) as interruption:
        tunekit.search(spec, watch=watch)
    stopper.join()
    assert interruption.value.exit_status == 143 and stopped[0].status == "interrupted"
    assert tunekit.search("runs/test/spec.yaml", out="runs/test").status == "finished"
    assert tunekit.stop("runs/test").status == "finished"


def test_changed_data_of_ones_own_trainer_is_named():
    Path("data").mkdir()
    Path("data/a.csv").write_text("1,2")
    spec = own_spec("plain", trials=1, epochs=1)
    tunekit.search(spec, data="data")
    Path("data/a.csv").write_text("1,3")
    Path("data/b.csv").touch()
    with pytest.raises(tunekit.UserError, match=r"a\.csv has changed, b\.csv is new"):
        tunekit.search(spec, ["search.trials=2"], data="data")
    Path("runs/test/data-files.json").unlink()
    assert len(tunekit.search(spec, ["search.trials=2"], data="data").trials) == 2
