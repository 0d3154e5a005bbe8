import json
from contextlib import closing

import pyarrow.parquet as pq
import pytest
from support import own_spec
from support.replay import opening

from tunekit.driver.specs import read_spec
from tunekit.errors import UserError
from tunekit.ledger.events import (
    EpochFinished,
    JobEnded,
    JobStarted,
    SearchClosed,
    TrialProposed,
    WinnerDelivered,
)
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.ledger import Ledger
from tunekit.ledger.log import LedgerReader
from tunekit.ledger.views import write_table


@pytest.fixture
def folder(tmp_path):
    return SearchFolder(tmp_path)


def record(folder, *events):
    opened = opening(read_spec(own_spec("Curve")))
    with closing(Ledger(folder, folder.read_state(), opened, started=0)) as ledger:
        ledger.record(*events)
    return ledger.state


def trial(number, *scores, **params):
    yield TrialProposed(trial=number, point={}, params=params)
    yield JobStarted(trial=number, start=0, stop=3)
    for epoch, score in enumerate(scores, 1):
        yield EpochFinished(trial=number, epoch=epoch, metrics={"score": score}, seconds=1)


def test_a_trials_value_is_its_best_epochs_and_a_failed_one_has_none(folder):
    failed = JobEnded(trial=1, state="failed", error="no")
    record(folder, *trial(0, 0.2, 0.6, 0.6), *trial(1, 0.9), failed)
    state = folder.read_state()
    assert (state.winner().number, state.winner().best.epoch) == (0, 2)
    assert [t.value for t in state.trials] == [0.6, None]
    assert state.trials[0].value_after(1) == 0.2


def test_epochs_that_are_trained_again_no_longer_count(folder):
    state = record(folder, *trial(0, 0.2, 0.9), JobStarted(trial=0, start=1, stop=3))
    assert (state.trials[0].epochs, state.trials[0].value) == (1, 0.2)


def test_they_count_again_if_their_job_is_cut_short(folder):
    again = JobStarted(trial=0, start=0, stop=3), JobEnded(trial=0, state="paused")
    (found,) = record(folder, *trial(0, 0.2, 0.9), *again).trials
    assert (found.epochs, found.value, found.lost) == (2, 0.9, {1, 2})


def test_reopening_stops_what_a_crash_left_running(folder):
    record(folder, *trial(0, 0.1, 0.2, 0.3), *trial(1, 0.1))
    assert [t.state for t in record(folder).trials] == ["complete", "paused"]
    ended = record(folder, SearchClosed(outcome="finished"))
    assert [t.state for t in ended.trials] == ["complete", "pruned"]


def test_a_crash_after_the_winner_was_tested_does_not_reopen_the_search(folder):
    record(folder, *trial(0, 0.1, 0.2, 0.3), WinnerDelivered(trial=0, epoch=3, test={"score": 1}))
    state = record(folder)
    assert state.stage == "closing" and state.delivery()


def test_a_ledger_cut_at_any_byte_keeps_its_whole_lines(folder):
    record(folder, *trial(0, 0.1, 0.2))
    file = folder.ledger / "000001.jsonl"
    content = file.read_bytes()
    for length in range(len(content)):
        file.write_bytes(content[:length])
        assert len(list(LedgerReader(folder.ledger).read())) == content[:length].count(b"\n")
    record(folder, JobEnded(trial=0, state="paused"))
    assert folder.read_state().trials[0].epochs == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [("{broken", "000001.jsonl:2: the ledger is damaged"), (json.dumps({"format": 99}), "newer")],
)
def test_damage_in_the_middle_and_newer_formats_are_reported(folder, line, message):
    record(folder, *trial(0, 0.1))
    file = folder.ledger / "000001.jsonl"
    first, _, *rest = file.read_text().splitlines(keepends=True)
    file.write_text("".join([first, line + "\n", *rest]))
    with pytest.raises(UserError, match=message):
        folder.read_state()


@pytest.mark.parametrize("harm", ["digit", "line", "segment"])
def test_damage_that_leaves_good_json_is_reported_too(folder, harm):
    for number in range(3):
        record(folder, *trial(number, 0.25))
    lines = (file := folder.ledger / "000002.jsonl").read_text().splitlines(keepends=True)
    left = {"digit": [*lines[:-1], lines[-1].replace("0.25", "0.95")], "line": lines[1:]}
    file.write_text("".join(left.get(harm, [])))
    with pytest.raises(UserError, match="the ledger is damaged"):
        folder.read_state()


def test_the_table_holds_branches_and_mixed_choices(folder):
    first = trial(0, 0.5, size=[8, 8], optimizer={"name": "sgd", "momentum": 0.9})
    write_table(folder, record(folder, *first, *trial(1, size="auto", optimizer={"name": "adam"})))
    table = pq.read_table(folder.table).to_pydict()
    assert table["params.size"] == ["[8, 8]", "auto"]
    assert table["params.optimizer"] == ["sgd", "adam"]
    assert table["params.optimizer.momentum"] == [0.9, None]
    assert table["value"] == table["metrics.score"] == [0.5, None]


def test_a_folder_has_one_driver(folder):
    with folder.held():
        assert folder.is_held()
        with pytest.raises(UserError, match="another search is running"):
            folder.check_usable()
    assert not folder.is_held()
