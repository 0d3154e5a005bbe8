"""Short epochs of a large state, which are saved and reported together."""

from pathlib import Path

import pytest
import torch
from support import TRAINERS, own_spec
from support.jobs import start_job
from support.replay import opening

import tunekit
from tunekit.driver.specs import read_spec
from tunekit.engine.checkpoints import load_checkpoint
from tunekit.ledger.events import EpochFinished, JobStarted, TrialProposed
from tunekit.ledger.state import SearchState

LARGE = TRAINERS.with_name("large_states.py")


@pytest.fixture
def run(host, folder):
    """Return each report as its epochs, those of them that are saved, and the state it ends in."""

    def run(params, stop=9, **options):
        job, found = {"params": params, "stop": stop}, []
        for report in start_job(host, LARGE, "Large", folder, job, epochs=20, **options):
            epochs = [event for event in report if isinstance(event, EpochFinished)]
            saved = [event.epoch for event in epochs if event.checkpoint_bytes]
            for epoch in saved:  # It has to be whole by the time that it is reported.
                state = load_checkpoint(folder.checkpoint(0, epoch))
                assert state["model"]["weights"].eq(epoch).all() and len(state["scores"]) == epoch
            numbers = [event.epoch for event in epochs]
            found.append((numbers, saved, getattr(report[-1], "state", None)))
        return found

    return run


def test_the_first_the_best_and_the_last_epoch_are_saved(run, folder):
    assert run({"peak": 4}) == [([1], [1], None), ([*range(2, 10)], [4, 9], "paused")]
    assert len(list(folder.trial(0).glob("*.pt"))) == 3


def test_a_parameter_is_still_one_in_the_best_epoch_s_checkpoint(host, folder):
    list(start_job(host, LARGE, "WithAParameter", folder, {"params": {"peak": 2}}))
    bias = load_checkpoint(folder.checkpoint(0, 2))["bias"]
    assert type(bias) is torch.nn.Parameter and bias.requires_grad and bias.item() == 2


def test_a_state_in_a_file_never_waits_since_the_next_epoch_writes_over_it(host, folder, tmp_path):
    assert len(list(start_job(host, LARGE, "InAFile", folder, {"params": {"peak": 2}}))) == 3
    file = load_checkpoint(folder.checkpoint(0, 2), unpack_to=tmp_path / "unpacked")
    assert len(torch.load(file)["scores"]) == 2


def test_epochs_that_are_reported_together_share_the_time_since_the_report_before():
    state = SearchState(opening(read_spec(own_spec("Curve", epochs=9))))
    state.apply(TrialProposed(trial=0, point={"x": 0.5}, params={"x": 0.5}))
    state.apply(JobStarted(trial=0, start=0, stop=9))
    for epoch, elapsed in enumerate([1, 7, 7, 7, 7, 10, 10], start=1):
        state.apply(EpochFinished(trial=0, epoch=epoch, metrics={}, seconds=1, elapsed=elapsed))
    assert state.timings.epoch(state.trial(0)) == 1.5


def test_epochs_wait_for_a_limited_time(run):
    reports = run({"unsaved": 0.05, "sleep": 0.02})
    assert [epoch for epochs, _, _ in reports for epoch in epochs] == [*range(1, 10)]
    assert all(len(epochs) <= 3 and saved == epochs[-1:] for epochs, saved, _ in reports)


@pytest.mark.parametrize(("fault", "state"), [("raise", "failed"), ("time", "pruned")])
def test_a_job_that_is_cut_short_keeps_its_epochs_and_the_best_weights(run, fault, state):
    assert run({"peak": 3, "fault": fault})[1:] == [([2, 3, 4, 5], [3], state)]


def test_after_a_spot_notice_every_epoch_is_saved_at_once(run):
    options = {"notice_file": Path("notice").resolve(), "checkpoint_every": 100}
    reports = run({"peak": 1, "fault": "notice"}, **options)
    assert [epoch for _, saved, _ in reports for epoch in saved] == [1, 6, 7, 8, 9]
    Path("notice").unlink()
    assert run({"fault": "notice"}, **options)[1:3] == [
        ([*range(2, 7)], [6], None),
        ([7], [7], None),
    ]


@pytest.mark.usefixtures("fork_servers")
@pytest.mark.parametrize(("fault", "start"), [("die", 1), ("memory", 3)])
def test_a_trial_goes_on_from_what_was_saved_and_is_tested_at_its_best(fault, start):
    spec = own_spec("", {"peak": 3, "fault": fault}, epochs=8) | {"task": f"{LARGE}:Large"}
    events = []
    result = tunekit.train(spec, watch=lambda _, event: events.append(event))
    assert [event.start for event in events if isinstance(event, JobStarted)] == [0, start]
    assert (result.trials[0].epochs, result.best.test) == (8, {"epoch": 3})
    assert [file.name for file in result.folder.rglob("epoch-*")] == ["epoch-3.pt"]
