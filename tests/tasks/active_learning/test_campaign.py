import csv
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support.building import TINY, campaign, part, weights_digest

from tunekit import SpecError
from tunekit.contract import FINDINGS
from tunekit.driver.specs import read_spec
from tunekit.models import backbones
from tunekit.tasks.active_learning.learner import PoolPredictor
from tunekit.tasks.base import images as image_task
from tunekit.tasks.classification.model import load_classifier
from tunekit.tasks.segmentation.model import load_segmenter

pytestmark = pytest.mark.usefixtures("shared_cache")

MASKS = {"data.task": "segmentation", "data.val_limit": 4}
SEGMENTER = TINY | {"image_size": 32, "width": 16, "batch_size": 4}


def finished(trainer):
    return [trainer.step() for _ in range(trainer.context.epochs)]


@pytest.mark.parametrize(
    ("overrides", "space", "column"),
    [
        ({}, {"heuristic": "typicality", "balanced": True, "patience": 1}, "labels"),
        ({}, {"heuristic": "batch_bald", "freeze": "all", **TINY}, "labels"),
        (MASKS, {"heuristic": "bald", **SEGMENTER}, "codes"),
    ],
)
def test_no_label_steers_a_campaign_but_those_it_asked_for(overrides, space, column, monkeypatch):
    honest, opened = campaign(overrides, **space), image_task.shared_dataset
    scores, picked = finished(honest), honest.campaign.picked

    def run_with_true_labels_on(rows):
        def falsified(*arguments):
            true = getattr(dataset := opened(*arguments), column)
            labels = np.where(true < 255, (true + 1) % len(dataset.classes), true)
            labels[rows] = true[rows]
            return replace(dataset, **{column: labels})

        monkeypatch.setattr(image_task, "shared_dataset", falsified)
        trainer = campaign(overrides, **space)
        return finished(trainer), trainer.campaign.picked.tolist(), weights_digest(trainer)

    other_scores, *steered = run_with_true_labels_on(picked)
    assert steered == [picked.tolist(), weights_digest(honest)]
    assert other_scores != scores  # The validation split's labels are false too.
    assert run_with_true_labels_on(picked[:-1])[2] != weights_digest(honest)


def test_a_module_holds_no_label_of_the_pool_before_it_is_asked_for():
    trainer = campaign(round_size=5)
    trainer.step()
    pool = trainer.learner.pool
    rows = pool.splits["train"]
    known = rows[pool.module.source.dataset.labels[rows] >= 0]
    assert sorted(known) == sorted(trainer.campaign.labelled) and len(known) == 8


@pytest.mark.parametrize(("size", "starts"), [(1, range(6, 14)), (3, [6, 9, 12]), (7, [6, 13])])
def test_steps_end_at_equal_label_counts_whatever_the_rounds(size, starts, monkeypatch):
    trainer, seen, scores = campaign(round_size=size), [], PoolPredictor.scores

    def spy(*arguments):
        seen.append(trainer.learner.state_dict()["trained_on"])
        return scores(*arguments)

    monkeypatch.setattr(PoolPredictor, "scores", spy)
    assert [metrics["labels"] for metrics in finished(trainer)] == [8, 10, 12, 14]
    assert seen == list(starts)
    picked = set(trainer.campaign.picked)
    assert len(picked) == 14 and picked <= set(trainer.learner.pool.splits["train"])


def test_a_round_takes_the_best_rows_of_its_sample(monkeypatch):
    samples = []

    def by_row(self, name, rows, seed):
        samples.append(rows)
        return rows.astype(np.float32)

    monkeypatch.setattr(PoolPredictor, "scores", by_row)
    finished(trainer := campaign())
    assert trainer.campaign.picked[6:].tolist() == [row for s in samples for row in s[:-3:-1]]
    assert {len(sample) for sample in samples} == {30} and len({*np.concatenate(samples)}) > 60


def test_random_labelling_runs_no_inference_on_the_pool(monkeypatch):
    for name in ("scores", "features", "probabilities"):
        monkeypatch.delattr(PoolPredictor, name)
    trainer = campaign(heuristic="random", pool_size=4000, passes=20)
    assert finished(trainer)[-1]["labels"] == 14


@pytest.mark.parametrize(("reset", "remembers"), [("all", False), ("head", True)])
def test_only_a_trunk_that_is_not_reset_remembers_earlier_rounds(reset, remembers):
    finished(trainer := campaign(reset=reset))
    direct = campaign(reset=reset)
    direct.learner.fit(trainer.campaign.picked)
    assert (weights_digest(direct) != weights_digest(trainer)) == remembers


@pytest.mark.parametrize("reset", ["all", "head"])
def test_how_often_a_campaign_is_scored_does_not_change_it(reset):
    once, often = (campaign({"search.epochs": n}, reset=reset, round_size=3) for n in (1, 4))
    finished(once), finished(often)
    assert once.campaign.picked.tolist() == often.campaign.picked.tolist()
    assert weights_digest(once) == weights_digest(often)


@pytest.mark.parametrize(
    "override", ["data.task=segmentation", "space.heuristic=random", "space.heuristic=batch_bald"]
)
def test_the_shipped_spec_takes_another_task_or_heuristic(override):
    key, value = override.split("=")
    spec = read_spec("active_learning", [override])
    assert value in str(spec.resolved()[key.split(".")[0]])


def test_patience_restores_the_best_weights_by_acquired_labels():
    labels = {"data.first_labels": 30, "data.label_budget": 40}
    trainer = campaign(labels, patience=2, round_epochs=40, lr=0.03, schedule="constant")
    metrics = trainer.step()
    assert metrics["trained_epochs"] == metrics["kept_epoch"] + 2 < 40
    held_out = trainer.campaign.labelled[4::5]
    now, _ = trainer.learner.predictor.measure("train", held_out, averaged=False)
    assert now["nll"] == pytest.approx(metrics["held_out_nll"])


def test_a_frozen_trunk_runs_once_for_all_rounds_and_trials(monkeypatch, tmp_path):
    monkeypatch.setenv("TUNEKIT_CACHE", str(tmp_path / "own"))
    seen, copy = [], backbones.Backbone.copy

    def watched(self):
        trunk = copy(self)
        trunk.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
        return trunk

    monkeypatch.setattr(backbones.Backbone, "copy", watched)
    monkeypatch.setattr("tunekit.training.footprint._latency_ms", lambda *_: 1.0)
    monkeypatch.setattr("tunekit.training.footprint._latencies", {})
    finished(trainer := campaign(freeze="all", **TINY))
    assert sum(seen) == pytest.approx(sum(trainer.sizes.values()), abs=5)
    seen.clear()
    finished(campaign(freeze="all", heuristic="typicality", **TINY))
    assert seen == []


@pytest.mark.parametrize(("freeze", "has_opinions"), [("all", False), ("none", True)])
def test_a_head_on_frozen_features_starts_without_opinions(freeze, has_opinions):
    learner = campaign(**TINY, freeze=freeze).learner
    found = learner.predictor.probabilities(learner.pool.splits["train"][:4], seed=0)
    assert (found.std() > 1e-6) == has_opinions


def test_a_model_without_dropout_gets_it_or_is_refused():
    trainer = campaign(model=part("Net"), heuristic="bald")
    rows = trainer.learner.pool.splits["train"][:9]
    assert trainer.learner.predictor.scores("bald", rows, seed=0).min() > 1e-4
    with pytest.raises(ValueError, match=r"bald would score every item 0 .* it has no dropout"):
        campaign(model=part("Net"), heuristic="bald", dropout=None).step()


@pytest.mark.parametrize("reset", ["all", "head"])
def test_an_unfinished_winner_is_delivered_at_the_full_budget_beside_random(reset):
    whole, cut_short = campaign(reset=reset, round_size=3), campaign(reset=reset, round_size=3)
    tested = [whole.step() and whole.evaluate("test")["acc1"] for _ in range(4)]
    cut_short.step()
    cut_short.export(Path())
    assert cut_short.test() == whole.test()
    rows = list(csv.DictReader(Path("against_random.csv").read_text().splitlines()))
    assert [row["labels"] for row in rows] == ["6", "8", "10", "12", "14"]
    assert [float(row["winner"]) for row in rows[1:]] == tested
    assert rows[0]["random_1"] == rows[0]["winner"] and rows[-1]["random_1"] != rows[-1]["random_2"]
    assert f"{tested[-1]:.3f}" in json.loads(Path(FINDINGS).read_text())["Random"]
    images = 255 * torch.rand(3, 3, 16, 16)
    trained = whole.learner.pool.module.model.eval()
    torch.testing.assert_close(load_classifier(".")(images), trained(images))


def test_a_segmentation_campaign_is_scored_drawn_and_exported():
    trainer = campaign(
        MASKS | {"search.epochs": 1}, heuristic="typicality", reduce="sum", **SEGMENTER
    )
    assert trainer.step().keys() >= {"label_auc", "miou", "ece", "nll"}
    trainer.export(Path())
    trainer.illustrate()
    assert trainer.context.recorder.images.keys() == {
        "against_random",
        "calibration",
        "curve",
        "picks",
    }
    assert load_segmenter(".")(torch.zeros(1, 3, 32, 32)).shape[2:] == (32, 32)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data.label_budget": 6}, "should be more than first_labels, 6"),
        ({"data.label_budget": 8}, "4 steps cannot share the 2 labels"),
        ({"data.label_budget": 5000}, "5,000 is more than the"),
        ({"space.heuristic": "variance", "space.dropout": 0}, "variance would be 0 for every item"),
        ({"space.heuristic": "coreset"}, "no heuristic makes passes"),
        ({"space.pool_size": 2}, "leaves no choice"),
        ({"space.reduce": "max"}, "is for data.task=segmentation"),
        ({"search.metric": "miou"}, "miou is for data.task=segmentation"),
        (MASKS | {"space.heuristic": "batch_bald"}, "batch_bald is for data.task=classification"),
        ({"space.freeze": "all", "space.reset": "head"}, "the head is all that trains"),
        ({"space.model": "cnn", "space.pretrained": False}, "a cnn has no timm backbone"),
        ({"space.patience": 2}, "cannot run out in 2 epochs"),
        ({"search.epoch_size": 9}, "space.min_batches"),
    ],
)
def test_what_no_campaign_could_use_is_refused(overrides, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        campaign(overrides)


@pytest.mark.parametrize(
    ("task", "own", "other"), [("classification", "csv", "coco"), ("segmentation", "coco", "csv")]
)
def test_the_data_has_the_formats_of_its_own_task(task, own, other):
    def read(form):
        return read_spec({"task": "active_learning", "data": {"task": task, "format": form}})

    assert read(own).data.format == own
    with pytest.raises(SpecError, match=f"{other} is for data.task="):
        read(other)
