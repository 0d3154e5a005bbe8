"""Whole searches of `backbone: auto`, on a portfolio of timm's tiny test models."""

import csv
import signal
from pathlib import Path

import pytest
import timm
from support.runs import study_of
from support.winners import write_photos

import tunekit
from tunekit.cli.summary import print_result
from tunekit.ledger.events import EpochFinished, TrialProposed
from tunekit.ledger.storage.folders import folder_at

QUICK = {"tracking": False, "search.epochs": 3, "space.batch_size": 8, "data.test_fraction": 0.2}
EARLIER_SHIPPED = {
    "task": "classification",
    "name": "classification-photos",
    "space": {"backbone": "test_resnet", "pretrained": False, "image_size": 16},
    "search": {"metric": "acc1", "epochs": 2},
}


@pytest.fixture
def options():
    """Overrides that put two tiny backbones, saved in folders, in the portfolio's place."""
    write_photos(Path("photos"), ["a", "b", "c"])
    names = []
    for name in ("test_resnet", "test_vit"):
        timm.models._hub.save_for_hf(timm.create_model(name), name, safe_serialization=True)
        names.append(f"local-dir:{Path(name).absolute()}")
    return QUICK | {"space.backbone": {"choice": names}, "space.image_size": {"choice": [32]}}


def test_probes_then_fine_tuning_over_folds_and_a_winner_that_has_seen_all(options):
    result = tunekit.search("classification", options | {"search.trials": 5}, data="photos")
    assert [trial.params["freeze"] for trial in result.trials] == ["all"] * 2 + ["67%"] * 3
    assert result.epochs == 5 and [trial.epochs for trial in result.trials[:3]] == [5] * 3
    assert min(trial.epochs for trial in result.trials) < 5
    assert result.best.epoch == 5 and result.best.test["acc1"] > 0.8
    assert "training and validation" in result.best.findings["Trained on"]
    assert len(result.backbones) == 2 and "<h2>Backbones</h2>" in result.report.read_text()
    assert len(study_of(result.folder).trials) == 5
    again = tunekit.train(result.folder, trial=2)
    assert again.best.value == pytest.approx(result.trials[2].value) and again.epochs == 5


def test_predict_exports_the_leader_of_a_stopped_search_and_leaves_the_test_split(options):
    options |= {"search.trials": 3, "data.folds": None}

    def stop_after_a_score(state, event):
        if isinstance(event, TrialProposed) and event.trial == 1:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(tunekit.Interrupted) as stopped:
        tunekit.search("classification", options, data="photos", watch=stop_after_a_score)
    folder = stopped.value.result.folder
    written = tunekit.predict(folder, "photos")
    rows = list(csv.DictReader(written.files[0].read_text("utf-8-sig").splitlines()))
    assert sum(row["label"] == Path(row["path"]).parent.name for row in rows) > 0.8 * len(rows)
    assert not (folder / "winner").exists() and folder_at(folder).read_state().test_uses == 0
    assert tunekit.search("classification", options, data="photos").test_uses == 1


def test_the_summary_of_probes_and_the_advice_to_fine_tune_one(options, capsys, caplog):
    limit = {"search.constraints": "parameters <= 350000", "search.confirm": "auto"}
    options |= limit | {"search.trials": 2, "data.folds": None}
    result = tunekit.search("classification", options, data="photos")
    print_result(result, as_json=False)
    lines = capsys.readouterr().out.splitlines()
    by_backbone = [line for line in lines if line.lstrip().startswith("local-dir:")]
    assert len(by_backbone) == 2
    assert all(("(misses)" in line) == ("test_resnet" in line) for line in by_backbone)
    assert any(line.startswith("Not rerun") for line in lines)

    tunekit.train(result.folder, ["search.epochs=2"])
    assert "to fine-tune too, add space.freeze=67%" in caplog.text
    tuned = tunekit.train(result.folder, ["search.epochs=2", "space.freeze=67%"], out="tuned")
    assert tuned.trials[0].epochs == 2


def test_a_search_of_an_earlier_shipped_spec_goes_on_with_the_space_that_it_stored():
    write_photos(Path("photos"), ["a", "b"])
    options = {"tracking": False, "space.lr": {"uniform": [0.001, 0.1]}, "search.confirm": False}
    before = tunekit.search(EARLIER_SHIPPED, options | {"search.trials": 1}, data="photos")
    epochs = []
    result = tunekit.search(
        "classification",
        options | {"search.trials": 2},
        data="photos",
        watch=lambda _, event: isinstance(event, EpochFinished) and epochs.append(event.trial),
    )
    assert result.folder == before.folder and set(epochs) == {1}
    assert {trial.params["backbone"] for trial in result.trials} == {"test_resnet"}
