"""Multi-label classification, from the data set to the exported winner."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from support import building, winners
from support.images import TAGS, class_folders, write_tagged

import tunekit
from tunekit.data.cache import cache_folder, map_table
from tunekit.driver.specs import fit_defaults, prepare, read_spec
from tunekit.models import linear_probe
from tunekit.models.cross_entropy import cross_entropy
from tunekit.tasks.classification import data as reading
from tunekit.tasks.classification import task
from tunekit.tasks.classification.metrics import TagAccumulator
from tunekit.tasks.classification.plots import preview
from tunekit.tasks.classification.predictions import _joined
from tunekit.tasks.classification.ranking import choose_thresholds
from tunekit.tasks.classification.settings import SearchData
from tunekit.tasks.registry import load_predictor

PROBE = {"freeze": "all", "head": "logistic", "calibrate": True, "refit": True}


def dataset_of(path, **keys):
    return reading.open_dataset(SearchData(path=str(path), **keys), 16, 0, cache_folder())


def trainer_of(space, **overrides):
    given = {"data.path": str(write_tagged()), "search.epochs": 4, "training.precision": "float32"}
    return building.build("classification", building.TINY | space, given | overrides)


@pytest.mark.parametrize("batch_size", [7, 100])
def test_metrics_equal_scikit_learns_with_ties_and_absent_tags(batch_size):
    torch.manual_seed(0)
    labels = (torch.rand(100, 5) < torch.tensor([0.5, 0.1, 0.9, 0, 0])).float()
    logits = (torch.randn(100, 5) + labels).round()
    logits[:, 4] = -9
    thresholds = [0.3, 0.6, 0.2, 0.8, 0.5]
    accumulator = TagAccumulator("abcde", thresholds)
    for batch in zip(logits.split(batch_size), labels.split(batch_size), strict=True):
        accumulator.add(*batch)
    probabilities = logits.double().sigmoid()
    given = probabilities >= torch.tensor(thresholds)
    by_tag = metrics.average_precision_score(labels[:, :3], logits[:, :3], average=None)
    losses = [metrics.log_loss(labels[:, n], probabilities[:, n], labels=[0, 1]) for n in range(5)]
    assert accumulator.result() == pytest.approx(
        {
            "map": by_tag.mean(),
            "macro_f1": metrics.f1_score(labels[:, :4], given[:, :4], average="macro"),
            "micro_f1": metrics.f1_score(labels, given, average="micro"),
            "loss": sum(losses),
            **{f"ap/{tag}": value for tag, value in zip("abc", by_tag, strict=True)},
        }
    )


def test_a_common_tag_gets_its_best_threshold_and_rare_ones_share_that_of_all():
    rng = np.random.default_rng(0)
    truth = np.arange(200)[:, None] < [60, 100, 3, 0]
    probabilities = (rng.random((200, 4)) + truth / 2) / [6, 1.5, 9, 9]
    low, high, rare, absent = choose_thresholds(probabilities, truth)
    for scores, true, chosen in [
        (probabilities[:, 0], truth[:, 0], low),
        (probabilities[:, 1], truth[:, 1], high),
        (probabilities.ravel(), truth.ravel(), rare),
    ]:
        precision, recall, _ = metrics.precision_recall_curve(true, scores)
        best = (2 * precision * recall / (precision + recall + 1e-12)).max()
        assert metrics.f1_score(true, scores >= chosen) == pytest.approx(best)
    assert low < 0.25 < high and rare == absent


def test_smoothing_leaves_the_floor_of_many_tags_low():
    logits = torch.full((1, 100), 0.001).logit().requires_grad_()
    cross_entropy(logits, torch.zeros(1, 100), smoothing=0.1).backward()
    assert logits.grad.abs().max() < 1e-6


def test_a_fitted_head_is_a_logistic_regression_for_each_tag():
    torch.manual_seed(0)
    inputs = torch.nn.functional.pad(torch.randn(200, 10), (0, 1), value=1)
    labels = (inputs[:, :3] + torch.randn(200, 3) > 1).float()
    penalty = torch.tensor([[2.0] * 10 + [0]])
    [head] = linear_probe._fit_heads(inputs, labels, torch.ones(1, 200), penalty, 3)
    for tag in range(3):
        peer = LogisticRegression(C=0.5, tol=1e-8).fit(inputs[:, :-1].double(), labels[:, tag])
        wanted = peer.predict_proba(inputs[:, :-1].double())[:, 1]
        assert np.abs((inputs @ head[:, tag]).sigmoid().numpy() - wanted).max() < 0.01


def test_splits_and_folds_share_out_a_rare_tag_and_trials_find_the_same_data():
    def tags_of(number):
        return ["common"] * (number % 2) + ["rare"] * (number % 8 < 2) + ["once"] * (number == 0)

    dataset = dataset_of(write_tagged(count=42, tags_of=tags_of), folds=5)
    assert dataset.classes == ["common", "once", "rare"]
    assert dataset.labels[:3].tolist() == [[0, 1, 1], [1, 0, 1], [0, 0, 0]]
    rare = [dataset.counts(dataset.at_fold(n).splits["val"])[2] for n in range(5)]
    assert sum(rare) == 12 and min(rare) >= 2 and dataset.counts(dataset.splits["train"]).all()
    index = map_table(dataset.store.entry / dataset.publish().index)
    again = reading.reopen_dataset(dataset.store.entry, index, 16)
    assert again.fingerprint() == dataset.fingerprint()
    assert replace(dataset, labels=~dataset.labels).fingerprint() != dataset.fingerprint()
    assert preview(dataset).size > (800, 600)


def test_tags_that_teach_nothing_or_are_too_many_are_refused(monkeypatch):
    path = write_tagged(count=8, tags_of=lambda _: ["a", "b"])
    with pytest.raises(tunekit.UserError, match="have the same tags"):
        dataset_of(path, labels="tags")
    monkeypatch.setattr(reading, "_MOST_FLAGS", 15)
    with pytest.raises(tunekit.UserError, match="2 tags on 8 images"):
        dataset_of(path, labels="tags")


def test_the_default_metric_follows_the_data_which_is_listed_once(monkeypatch):
    listed = []
    for module in (task, reading):
        read = module.read_listing
        monkeypatch.setattr(module, "read_listing", lambda *a, f=read: listed.append(a) or f(*a))
    written = {"task": "classification", "space": {"model": "cnn", "image_size": 16}}
    for path, metric in [(write_tagged(count=16), "map"), (class_folders(Path("photos")), "acc1")]:
        spec = fit_defaults(read_spec(written, data=path))
        assert spec.goal.metric == prepare(spec).settings["metric"] == metric
    assert len(listed) == 2
    assert read_spec("classification").search.metric is None


def test_what_is_for_the_other_kind_of_label_is_refused():
    tagged, photos = write_tagged(count=16), class_folders(Path("photos"))
    for path, override, message in [
        (tagged, {"search.metric": "acc1"}, "search.metric: acc1 is for images with one class"),
        (tagged, {"search.constraints": "acc5 > 0.5"}, "search.constraints: acc5 is for images"),
        (photos, {"search.metric": "map"}, "map is for tags"),
    ]:
        with pytest.raises(tunekit.UserError, match=message):
            building.builder("classification", building.TINY, {"data.path": str(path)} | override)
    with pytest.raises(tunekit.UserError, match="active learning takes one class"):
        tunekit.init("active_learning", data=tagged)


def test_fine_tuning_with_mixed_images_learns_the_tags_and_draws_them():
    space = {"mixup": 0.2, "cutmix": 0.2, "label_smoothing": 0.05, "balanced": True, "lr": 0.02}
    trainer = trainer_of(space | {"batch_size": 8}, **{"search.epochs": 6})
    assert [trainer.step() for _ in range(6)][-1]["map"] > 0.9
    trainer.illustrate()
    assert trainer.context.recorder.images.keys() >= {"tags", "predictions", "augmented"}


def test_training_and_the_winner_see_the_same_whole_image(monkeypatch):
    monkeypatch.setattr("tunekit.export.packaging._add_onnx", lambda *_: None)
    path, wide = write_tagged(count=16), Image.new("L", (60, 24))
    wide.paste(255, (0, 0, 8, 24))
    wide.save(path / "0.png")
    trainer = building.build("classification", building.TINY, {"data.path": str(path)})
    [seen] = next(trainer.module.source.batches("train", [np.array([0])])).images
    trainer.export(Path())
    assert seen[:, :, 0].min() > 200 and seen[:, :, 4:].max() == 0
    assert torch.equal(
        load_predictor(Path()).read(str(path / "0.png")).inputs.permute(2, 0, 1), seen
    )


def test_with_folds_the_thresholds_come_from_all_held_out_images(monkeypatch):
    monkeypatch.setattr("tunekit.export.packaging._add_onnx", lambda *_: None)
    trainer = trainer_of(PROBE, **{"data.folds": 2})
    last = [trainer.step() for _ in range(2)][-1]
    trainer.export(Path())
    assert last["map"] > 0.9 and last["macro_f1"] > 0.8
    assert "on 64 images that were held out" in Path("tunekit-findings.json").read_text()


class Flagged(torch.utils.data.TensorDataset):
    def __init__(self, split):
        flags = torch.arange(0 if split == "test" else 32)[:, None] >> torch.arange(3) & 1
        super().__init__(flags[..., None, None].expand(-1, -1, 16, 16).float(), flags)


def test_ones_own_data_set_may_give_a_flag_for_each_tag():
    space = {"model": "cnn", "image_size": 16, "batch_size": 8, "dataset": f"{__file__}:Flagged"}
    with pytest.raises(ValueError, match=r"add data\.labels=tags"):
        building.build("classification", space)
    overrides = {"data.labels": "tags", "search.epoch_size": None, "data.val_fraction": None}
    _, last = winners.won("search", "classification", overrides=overrides, epochs=4, small=space)
    found = tunekit.evaluate("search")
    assert found.count == 32 and found.metrics["map"] == last["map"] > 0.9


@pytest.fixture(scope="module")
def _trained(tmp_path_factory):
    return tmp_path_factory.mktemp("tags"), []


@pytest.fixture
def winner(_trained):
    """The folder of a search, its data, and its trainer's last metrics."""
    home, made = _trained
    if not made:
        data = write_tagged(home / "tagged", 96)
        given = {"data.path": str(data), "data.val_fraction": 0.3, "data.test_fraction": 0.2}
        space = PROBE | {"refit": False, "tta": True}
        made += (
            home / "search",
            data,
            winners.won(home / "search", "classification", space, given)[1],
        )
    return made


def test_the_winner_ships_its_thresholds_and_every_way_of_running_it_agrees(winner):
    search, data, _ = winner
    thresholds = json.loads((search / "winner/model.json").read_text())["thresholds"]
    about = onnxruntime.InferenceSession(search / "winner/model.onnx").get_modelmeta()
    assert json.loads(about.custom_metadata_map["thresholds"]) == thresholds
    files = [data / f"{number}.png" for number in (0, 5)]
    table, sheets = sorted(tunekit.predict(search, files, pictures=True).files, reverse=True)
    rows = list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    assert [sorted(row["tags"].split(";")) for row in rows] == [[""], ["blue", "red"]]
    assert list(rows[0])[2:] == [f"p({tag})" for tag in TAGS] and any(sheets.iterdir())
    predictor = load_predictor(search / "winner")
    [answer] = map(predictor.row, predictor.predict([predictor.read(str(files[1]))]))
    assert ";".join(answer["tags"]) == rows[1]["tags"]
    assert '"name": "tags"' in " ".join((search / "winner/MLmodel").read_text().split())
    assert tunekit.predict(search, files, threshold=0).summary.count("(2)") == 3
    with pytest.raises(tunekit.UserError, match="--uncertainty does not apply to tags"):
        tunekit.predict(search, files, uncertainty=True)


def test_a_tag_with_a_semicolon_is_quoted_among_the_others():
    assert _joined(["red; dark", "blue"]) == '"red; dark";blue'


def test_evaluate_repeats_the_scores_and_matches_other_data_by_name(winner):
    search, _, last = winner
    found = tunekit.evaluate(search)
    assert found.metrics["map"] == pytest.approx(last["map"]) and found.test["macro_f1"] > 0.8
    assert found.metrics["macro_f1"] == pytest.approx(last["macro_f1"])

    def tags_of(number):
        return ["Red"] * (number >> 2 & 1) + ["large"] * (number & 1)

    other = tunekit.evaluate(search, data=write_tagged(count=16, tags_of=tags_of))
    assert (other.count, other.unknown_classes, other.absent_classes) == (16, ["large"], TAGS[:2])
    assert other.metrics["map"] == other.metrics["ap/red"] > 0.9
    assert tunekit.evaluate(search, data=class_folders(Path("photos"), 3)).metrics["map"] > 0.8
