"""Data takes no more than its share of memory, runs no code, and steers no write."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from support import bombs, exports, samples, videos
from support.capped import outcomes_of
from support.images import picture

from tunekit.adapters.recording import TrialError
from tunekit.data.decoding import IMAGE_SUFFIXES, TooManyPixels
from tunekit.engine.checkpoints import load_checkpoint
from tunekit.errors import UserError
from tunekit.export.predictor import load_arrays
from tunekit.models.checkpoints import UnusableCheckpoint
from tunekit.tasks.active_learning.query import PickedItem
from tunekit.tasks.active_learning.query.batches import write_batch
from tunekit.tasks.base.prediction import PredictRequest
from tunekit.tasks.vad.teacher import load_teacher


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return outcomes_of(bombs, tmp_path_factory.mktemp("bombs"))


@pytest.mark.parametrize("name", bombs.BOMBS)
def test_a_bomb_is_refused_quickly_under_a_memory_cap(name, outcomes):
    message, seconds = outcomes[name]
    assert bombs.BOMBS[name][1] in message and seconds < 3


def test_a_served_model_refuses_a_bomb_too():
    with pytest.raises(TooManyPixels):
        load_arrays(bombs.npz(Path("a.npz"), (100, 1000, 1000)).read_bytes())


def test_a_header_cannot_make_numpy_divide_by_zero():
    header = {"descr": "S0", "fortran_order": False, "shape": (-1,)}
    with Path("a.npy").open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(UserError, match=r"its shape is \(-1,\)"):
        videos.read(".")


def test_no_checkpoint_is_unpickled():
    torch.save({"weights": Trap()}, "trap.pt")
    with pytest.raises(TrialError, match="holds more than tensors"):
        load_checkpoint(Path("trap.pt"))
    with pytest.raises(UnusableCheckpoint):
        load_teacher("trap.pt", [])
    assert not Path("sprung").exists()


def test_no_array_is_unpickled():
    np.save("objects.npy", objects := np.array([[Trap()]]))
    np.savez("objects.npz", objects)
    Path("bare.npy").write_bytes(pickle.dumps(Trap()))
    for file in ("objects.npy", "objects.npz", "bare.npy"):
        with pytest.raises(ValueError, match="pickle"):
            load_arrays(file)
        Path(f"in-{file}").mkdir()
        with pytest.raises(UserError):
            videos.read(Path(file).rename(f"in-{file}/a.npy").parent)
    assert not Path("sprung").exists()


def test_a_tag_in_a_data_sets_yaml_calls_nothing():
    config = exports.yolo(Path("data").resolve()) / "data.yaml"
    exports.edit(config, "names", "download: !!python/object/apply:os.mkdir [sprung]\nnames")
    assert samples.read_boxes(config).classes == exports.CLASSES
    assert not Path("sprung").exists()


def written_outside(*folders):
    files = (file for file in Path.cwd().rglob("*") if file.is_file())
    kept = [file for file in files if not any(Path.cwd() / f in file.parents for f in folders)]
    return {file: file.read_bytes() for file in kept}


def test_names_in_annotations_steer_no_write(tmp_path):
    root = exports.coco(tmp_path / "a/b/data")
    file = root / "annotations/instances_train2017.json"
    exports.edit(file, '"cat"', '"../../cat"')
    exports.edit(file, '"b.jpg"', '"../../../up.jpg"')
    exports.edit(file, '"c.jpg"', json.dumps(str(tmp_path / "absolute.jpg")))
    before = written_outside(".cache")
    (dataset := samples.read_boxes(root)).publish()
    assert "../../cat" in dataset.classes and written_outside(".cache") == before


def test_outputs_for_paths_that_climb_stay_in_their_folder(tmp_path, monkeypatch):
    (out := tmp_path / "a/b/out").mkdir(parents=True)
    names = ["../up.png", "../../...png", str(tmp_path / "absolute.png"), "out/../near.png"]
    monkeypatch.chdir(out.parent)
    for name in names:
        picture("red", 0).save(name, "PNG")
    order = PredictRequest(given=names, out=out, data=None)
    files = {order.file("masks", each, ".png").resolve() for each in order.inputs(IMAGE_SUFFIXES)}
    assert len(files) == len(names) and all(out in file.parents for file in files)

    items = [PickedItem(name, Path(name).resolve(), None, "../cat", 1.0) for name in names]
    monkeypatch.chdir(tmp_path)
    before = written_outside(out)
    write_batch(out / "batch-001", items, [item.file for item in items], ["../cat"], tmp_path)
    assert written_outside(out) == before
