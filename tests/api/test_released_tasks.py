"""Searches of the built-in tasks that a release wrote go on working, and give its numbers.

`tests/stored/built-in-tasks` is a project that commit d688092 ran, and it is never written again.
Each task has its `spec.yaml`, a `finished` search, and a `paused` one that was stopped after the
first epoch of its second trial. Their reports and pictures are left out. `result.json` holds what
the release showed and scored, and `predictions` what it predicted.
"""

import csv
import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image
from support import ROOT

import tunekit
from tunekit.ledger.events import EpochFinished

PROJECT = ROOT / "tests/stored/built-in-tasks"
TASKS = sorted(file.parent.name for file in PROJECT.glob("*/spec.yaml"))


class Released(NamedTuple):
    folder: Path
    result: dict

    @property
    def data(self):
        return Path(*Path(self.result["inputs"][0]).parts[:2])


@pytest.fixture(params=TASKS)
def released(request):
    for name in ("data", request.param):
        shutil.copytree(PROJECT / name, name)
    folder = Path(request.param)
    return Released(folder, json.loads((folder / "result.json").read_text()))


def assert_kept(then, now, tolerance=0.0):
    """Assert that `now` has all that `then` had. Its mappings may have gained keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_kept(value, now[key], tolerance)
    elif isinstance(then, list):
        for pair in zip(then, now, strict=True):
            assert_kept(*pair, tolerance)
    elif isinstance(then, float):
        assert now == pytest.approx(then, rel=tolerance, abs=tolerance)
    else:
        assert now == then


def without(mapping, *keys):
    return {key: value for key, value in mapping.items() if key not in keys}


def content_of(file):
    if file.suffix == ".json":
        return json.loads(file.read_text())
    rows = csv.DictReader(file.read_text("utf-8-sig").splitlines())
    return [{column: number_or_text(cell) for column, cell in row.items()} for row in rows]


def number_or_text(cell):
    try:
        return float(cell)
    except ValueError:
        return cell


def search_again(released, name, overrides=()):
    """Return the result, and the metrics of the epochs that ran, by their trial and number."""
    epochs = {}

    def watch(_, event):
        if isinstance(event, EpochFinished):
            epochs[event.trial, event.epoch] = event.metrics

    folder = released.folder
    return tunekit.search(folder / "spec.yaml", overrides, out=folder / name, watch=watch), epochs


@pytest.mark.parametrize("name", ["finished", "paused"])
def test_it_opens_with_all_its_trials_and_gets_a_report(released, name):
    then, now = released.result[name], tunekit.show(released.folder / name).to_dict()
    assert_kept(without(then, "folder", "report", "best"), now)
    assert_kept(without(then["best"], "checkpoint", "model_uri"), now["best"])
    assert "<h2>Progress" in tunekit.write_report(released.folder / name).read_text()


def test_the_winner_predicts_what_it_did(released):
    threshold = 0.3 if released.folder.name == "detection" else None
    inputs, recorded = released.result["inputs"], released.folder / "predictions"
    tunekit.predict(released.folder / "finished", inputs, out="out", threshold=threshold)
    files = [file.relative_to(recorded) for file in recorded.rglob("*.*")]
    assert files
    for file in files:
        then, now = recorded / file, "out" / file
        if file.suffix == ".png":  # Rounding may decide a pixel between two classes.
            assert np.mean(np.array(Image.open(then)) == np.array(Image.open(now))) > 0.999
        else:
            assert_kept(content_of(then), content_of(now), tolerance=1e-3)


def test_the_winner_knows_its_data_and_scores_what_it_did(released):
    found = tunekit.evaluate(released.folder / "finished", data=released.data)
    assert_kept(released.result["evaluation"], asdict(found), tolerance=1e-3)


def test_the_paused_search_goes_on_from_its_checkpoint_to_the_releases_result(released):
    result, epochs = search_again(released, "paused")
    assert list(epochs) == [(1, 2), (1, 3)] and result.status == "finished"
    then, now = released.result["finished"], result.to_dict()
    assert_kept([without(trial, "seconds") for trial in then["trials"]], now["trials"], 0.01)
    assert_kept({key: then["best"][key] for key in ("number", "test")}, now["best"], 0.01)
    last = last_epoch_of(released.folder / "finished", trial=1)
    assert_kept(without(last, "latency_ms"), epochs[1, 3], 0.01)
    assert tunekit.evaluate(result.folder).count == released.result["evaluation"]["count"]


def last_epoch_of(folder, trial):
    """Return the metrics that the release recorded for it."""
    events = map(json.loads, (folder / "ledger/000001.jsonl").read_text().splitlines())
    epochs = [event for event in events if event["event"] == "EpochFinished"]
    return [epoch["metrics"] for epoch in epochs if epoch["trial"] == trial][-1]


def test_the_finished_search_is_extended(released):
    result, epochs = search_again(released, "finished", ["search.trials=3"])
    assert list(epochs) == [(2, 1), (2, 2), (2, 3)] and result.counts() == {"complete": 3}
    then = released.result["finished"]
    assert_kept(then["trials"], result.to_dict()["trials"][:2])
    assert result.best.value >= then["best"]["value"] and result.best.model_uri


@pytest.mark.parametrize("released", ["classification"], indirect=True)
def test_the_paused_search_goes_on_in_a_wider_space(released):
    wider = ["space.dropout={uniform: [0, 0.5]}", "space.optimizer={choice: [adamw, sgd]}"]
    result, epochs = search_again(released, "paused", [*wider, "search.trials=3"])
    assert list(epochs) == [(1, 2), (1, 3), (2, 1), (2, 2), (2, 3)]
    assert [trial.params["dropout"] == 0.1 for trial in result.trials] == [True, True, False]
    assert result.best.model_uri


@pytest.mark.parametrize("released", ["classification"], indirect=True)
def test_a_search_on_roboflows_copies_says_why_it_cannot_go_on(released):
    """The release took no notice of names, so it would have split these files as it did."""
    for number, file in enumerate(sorted(released.data.rglob("*.png"))):
        file.rename(file.with_name(f"{number // 2:03}_png.rf.{number:032x}.png"))
    with pytest.raises(tunekit.UserError, match=r"earlier version.*split differs.*--fresh"):
        search_again(released, "paused")
    assert tunekit.show(released.folder / "paused").status == "interrupted"
    tunekit.predict(released.folder / "finished", [released.data], out="out")
    assert content_of(Path("out/predictions.csv"))
