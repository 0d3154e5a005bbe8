import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from scipy.special import logit
from sklearn.metrics import roc_auc_score
from support import ROOT
from support.building import build, builder, part, weights_digest, without_video_plots
from support.videos import write_files

from tunekit.contract import FINDINGS
from tunekit.data.cache import cache_folder
from tunekit.errors import SpecError, UserError
from tunekit.models.checkpoints import UnusableCheckpoint
from tunekit.tasks.vad.model import Scorer, load_scorer
from tunekit.tasks.vad.sample import sample_folder
from tunekit.tasks.vad.teacher import load_teacher
from tunekit.tasks.vad.trainer import FoldTrainer
from tunekit.training.probes import overfit

pytestmark = pytest.mark.usefixtures("shared_cache", "sample_videos_listed_once")
KINDS = "normal", "anomalous"


def trained(epochs=1, overrides=None, **space):
    trainer = build("vad", {"lr": 0.003} | space, {"search.epochs": epochs} | (overrides or {}))
    return trainer, [trainer.step() for _ in range(epochs)][-1]


def exported(trainer, folder="search/winner"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    with without_video_plots():
        trainer.export(Path(folder))
    return folder


@pytest.mark.parametrize("loss", ["mil", "top_k", "pel", "rtfm"])
def test_each_loss_finds_the_anomalous_frames(loss):
    assert trained(6, loss=loss)[1]["frame_auc"] > 0.85


def test_every_pair_has_one_video_of_each_kind_and_all_crops_are_used():
    files = {f"normal/{n}.npy": np.full((4, 3, 2), -1.0 - n) for n in range(9)}
    files |= {f"anomalous/{n}.npy": np.ones((5 + n, 3, 2)) * [[1], [2], [3]] for n in range(3)}
    write_files(files)
    module = build("vad", {}, {"data.path": "data"}).module
    anomalous, normal = next(module.batches([module.rows.repeat(9)])).bags.chunk(2)
    assert anomalous.unique().tolist() == [1, 2, 3]
    assert (normal < 0).all() and len(normal.unique()) == 7


def test_a_student_learns_from_a_teacher_that_runs_once(monkeypatch):
    exported(trained(6, loss="top_k")[0])
    runs, forward = [], Scorer.forward
    monkeypatch.setattr(Scorer, "forward", lambda m, x: runs.append(m.streams) or forward(m, x))
    student = {"loss": "distil", "teacher": "search", "streams": "first"}
    assert trained(6, **student)[1]["frame_auc"] > 0.8
    assert ["rgb", "flow"] in runs
    runs.clear()
    other, _ = trained(model=part("Recurrent"), **student)
    assert runs and ["rgb", "flow"] not in runs
    assert overfit(build("vad", student).loop).problem is None
    assert other.module.model.streams == ["rgb"]


def test_a_teacher_is_a_search_its_weights_or_a_checkpoint():
    trainer, _ = trained(ema_decay=0.9, model=part("Recurrent"))
    torch.save(trainer.state_dict(), "epoch-1.pt")
    places = ["epoch-1.pt", exported(trainer), "search", "search/winner/model.safetensors"]
    assert len({load_teacher(place, [str(ROOT)]).digest for place in places}) == 1


@pytest.mark.parametrize(
    "name",
    ["subprocess:run", f"{subprocess.__file__}:run", "mine.py:run", "tunekit:search", "../up.py:a"],
)
def test_a_teacher_cannot_name_code_that_is_not_the_users_own(name, monkeypatch):
    Path("up.py").write_text("open('sprung', 'w')")
    Path("work").mkdir()
    monkeypatch.chdir("work")
    Path("mine.py").write_text("from subprocess import run")
    config = {"model": {"name": name, "args": ["touch", "sprung"]}, "streams": {"rgb": 4}}
    torch.save({"config": json.dumps(config), "weights": {}, "average": {}}, "teacher.pt")
    with pytest.raises(UnusableCheckpoint, match="could run any code"):
        load_teacher("teacher.pt", [str(Path.cwd()), str(ROOT)])
    assert not Path("sprung").exists()


def test_the_exported_scores_are_those_that_were_measured():
    trainer, _ = trained(2, smoothing=3, ema_decay=0.9)
    Path("search/winner").mkdir(parents=True)
    trainer.export(Path("search/winner"))
    table = pq.read_table("search/winner/frame_scores.parquet").to_pandas()
    test = table[table["split"] == "test"]
    assert roc_auc_score(test["anomalous"], test["score"]) == trainer.test()["frame_auc"]
    root = sample_folder(cache_folder())
    video = {name: np.load(root / name / "test/161.npy") for name in ("rgb", "flow")}
    [scores] = load_scorer("search/winner").score([video])
    written = test[test["video"].str.endswith("161.npy")]["score"].to_numpy()
    assert scores.repeat(16) == pytest.approx(written, abs=1e-6)
    assert {"test_roc.png", "test_timelines.png"} < {
        f.name for f in Path("search/winner").iterdir()
    }


def findings(winner):
    return json.loads(Path(winner, FINDINGS).read_text())


def test_folds_score_each_training_video_while_it_is_held_out():
    overrides = {"data.folds": 3, "search.epochs": 2}
    create, seen = builder("vad", {"model": "mlp", "lr": 0.01}, overrides), []
    trainer = create()
    for _ in range(3):
        metrics, module = trainer.step(), trainer.trainer.module
        assert not set(module.rows) & {*module.splits["val"], *module.splits["test"]}
        seen += module.splits["val"].tolist()
    assert len(seen) == len(set(seen)) == 160
    torch.save(trainer.state_dict(), "epoch-3.pt")
    assert load_teacher("epoch-3.pt", []).scorer.streams == ["rgb", "flow"]

    resumed = create()
    resumed.load_state_dict(torch.load("epoch-3.pt"))
    winner = exported(resumed)
    assert findings(winner)["Trained on"].startswith("160 videos")
    table = pq.read_table(f"{winner}/frame_scores.parquet").to_pandas()
    for split, scores in {"val": metrics, "test": resumed.test()}.items():
        frames = table[table["split"] == split]
        assert roc_auc_score(frames["anomalous"], frames["score"]) == scores["frame_auc"]


@pytest.mark.parametrize(("splits", "has_folds"), [(["train"], True), (["train", "val"], False)])
def test_auto_keeps_a_validation_split_that_the_data_brings(splits, has_folds):
    names = [f"{s}/{kind}/{s}{n}.npy" for s in splits for kind in KINDS for n in range(3)]
    write_files(dict.fromkeys(names, (6, 4)))
    trainer = build("vad", {}, {"data.path": "data", "data.folds": "auto", "search.epochs": 1})
    assert isinstance(trainer, FoldTrainer) == has_folds
    assert all("moment_auc" in trainer.step() for _ in range(3 if has_folds else 1))


def test_the_winner_is_refitted_and_averaged_with_the_next_best_of_its_streams():
    create = builder("vad", {"model": "mlp", "refit": True, "ensemble": 3}, {"search.epochs": 1})
    own = create().loop.params.model_dump()
    trainer = create(runners_up=[own | {"streams": "flow", "width": 8}, own | {"width": 16}])
    trainer.step()
    scorer = load_scorer(winner := exported(trainer))
    assert [each.config["width"] for each in scorer.others] == [16, 64]
    assert "3 models with the settings of the best 2 trials" in findings(winner)["Average"]
    assert findings(winner)["Trained on"].startswith("160 videos")

    video = trainer.module.dataset.clips[trainer.module.splits["test"][0]].streams
    [together], others = scorer.score([video]), list(scorer.others)
    assert together == pytest.approx(trainer.predictions("test")[0][: len(together)], abs=1e-6)
    scorer.others = torch.nn.ModuleList()
    alone = logit([each.score([video])[0] for each in [scorer, *others]])
    assert logit(together) == pytest.approx(alone.mean(axis=0)) and alone.std(axis=0).min() > 0


def test_with_patience_the_last_model_trains_for_as_long_as_the_folds_did():
    trainer = build("vad", {"model": "mlp", "patience": 1, "lr": 0}, {"data.folds": 2})
    losses = [(trainer.step(), trainer.loop.metrics) for _ in range(2)]
    assert losses[1][0]["train_loss"] == pytest.approx(
        np.mean([own["train_loss"] for _, own in losses])
    )
    exported(trainer)
    assert trainer.loop.epoch == 2 and len(trainer.loop.module.rows) == 160


def test_a_winner_that_has_to_be_small_is_not_averaged():
    trainer, _ = trained(overrides={"search.constraints": ["parameters < 1e6"]}, ensemble=3)
    assert not load_scorer(winner := exported(trainer)).others
    assert "limits the size" in findings(winner)["Average"]


def test_the_test_videos_shape_neither_training_nor_validation():
    shutil.copytree(sample_folder(cache_folder()), "data")
    trainer, metrics = trained(overrides={"data.path": "data"})
    before = trainer.test()
    for file in Path("data").glob("*/test/*.npy"):
        np.save(file, np.load(file) * 3 + 1)
    other, others = trained(overrides={"data.path": "data"})
    assert weights_digest(other) == weights_digest(trainer)
    assert others | {"latency_ms": None} == metrics | {"latency_ms": None}
    assert other.test() != before


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"streams": "flwo"}, "no stream 'flwo'; did you mean 'flow'"),
        ({"loss": "distil"}, "distilling needs one"),
        ({"teacher": "."}, "only the loss 'distil'"),
        ({"loss": "distil", "teacher": "."}, "holds no winner"),
        ({"loss": "distil", "teacher": __file__}, "is no model that a vad search saved"),
        ({"model": "mlp", "window": 8}, "scores each snippet alone"),
    ],
)
def test_settings_that_cannot_work_are_refused(space, message):
    with pytest.raises(SpecError, match=message):
        build("vad", space)


def test_other_data_is_checked_against_the_teacher_and_the_metric():
    teacher = exported(trained()[0])
    write_files({f"{kind}/{n}.npy": (6, 4) for kind in KINDS for n in range(3)})
    overrides = {"data.path": "data", "search.metric": "frame_auc"}
    with pytest.raises(SpecError, match="takes the channels") as raised:
        build("vad", {"loss": "distil", "teacher": teacher}, overrides)
    assert "the val videos have no frame labels" in str(raised.value)


def test_a_teacher_must_not_change_under_its_students():
    teacher = exported(trained()[0])
    student = build("vad", {"loss": "distil", "teacher": teacher})
    exported(trained(2)[0], teacher)
    with pytest.raises(UserError, match="changed while the search ran"):
        type(student)(student.loop.params.model_dump(), student.loop.context)


@pytest.mark.gpu
@pytest.mark.parametrize("loss", ["bce", "rtfm", "distil"])
def test_on_a_gpu_it_learns(loss):
    teacher = {"teacher": exported(trained(6)[0])} if loss == "distil" else {}
    trainer = build("vad", {"loss": loss, "lr": 0.003} | teacher, device_type="cuda")
    assert [trainer.step() for _ in range(9)][-1]["frame_auc"] > 0.8
