"""Winners with parts of one's own, and those that take arrays."""

import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from support import own_spec
from support.building import part
from support.masks import scene, volumes
from support.videos import write_files
from support.winners import run_without_tunekit, won

import tunekit
from tunekit.driver.specs import read_spec
from tunekit.tasks.registry import load_predictor

pytestmark = pytest.mark.usefixtures("shared_cache")

NET = """
import torch
from layers.spectrum import spectrum

class Net(torch.nn.Linear):
    def __init__(self, num_classes, gain):
        super().__init__(16, num_classes)
        self.gain = gain

    def forward(self, images):
        return self.gain * super().forward(spectrum(images.float()))
"""
SPECTRUM = """
import scipy, torch

def spectrum(images):
    with torch.autocast("cpu", enabled=False):
        return torch.linalg.svdvals(images.mean(1))
"""


def with_own_net(folder):
    write_files({"net.py": NET, "layers/spectrum.py": SPECTRUM, "secret.py": ""}, "code")
    model = {"name": f"{Path('code/net.py').resolve()}:Net", "gain": 2}
    return won(folder, "classification", {"model": model, "image_size": 16})[1]


def test_own_code_travels_with_the_model_and_what_onnx_cannot_express_is_said():
    metrics = with_own_net("search")
    shutil.rmtree("code")
    assert tunekit.evaluate("search").metrics["val_loss"] == pytest.approx(metrics["val_loss"])
    copied = {file.name for file in Path("search/winner/code/own").rglob("*.py")}
    assert copied == {"net.py", "spectrum.py"}
    assert "scipy==" in Path("search/winner/requirements.txt").read_text()
    assert "cannot express" in tunekit.show("search").best.findings["ONNX"]
    assert not Path("search/winner/model.onnx").exists()


@pytest.mark.slow
def test_own_code_loads_without_tunekit():
    with_own_net("search")
    shutil.rmtree("code")
    script = """
import json, mlflow
model = mlflow.pyfunc.load_model("search/winner", model_config={"precision": "float32"})
print(json.dumps(model.predict(model.input_example).to_dict("records")))
"""
    [row] = run_without_tunekit(script)
    assert row["probabilities"][row["label"]] == row["confidence"] >= 0.1


def test_a_winner_of_ones_own_data_set_takes_arrays():
    space = {"model": part("Net"), "dataset": part("Blobs"), "metric": part("counted")}
    _, metrics = won("search", "classification", space, {"data.val_fraction": None})
    found = tunekit.evaluate("search").metrics
    assert found == pytest.approx({name: metrics[name] for name in found}, rel=0.01)
    assert found["scored"] == 21
    write_files({"a.npy": (3, 16, 16), "b.npy": (3, 16, 16), "flat.npy": (5,)})
    predicted = tunekit.predict("search", "data")
    assert (predicted.count, list(predicted.skipped)) == (2, ["data/flat.npy"])


def test_a_model_of_rgb_refuses_a_file_from_a_folder_of_flow():
    won("search", "vad")
    predictor = load_predictor("search/winner")
    channels = predictor.config["streams"]["rgb"]
    predictor.config["streams"] = {"rgb": channels}
    assert predictor.item({"clip": np.zeros((5, channels))})
    with pytest.raises(ValueError, match="no stream 'rgb'"):
        predictor.item({"flow": np.zeros((5, channels))})
    write_files({"all_flows/Arson/a.npy": (5, channels)})
    with pytest.raises(tunekit.UserError, match="no stream 'rgb'"):
        tunekit.predict("search", "data/all_flows/Arson/a.npy")


def test_features_are_grouped_into_videos_and_bad_ones_are_named():
    trainer, _ = won("search", "vad")
    streams = trainer.module.model.config["streams"]
    files = {f"{d}/{s}/a.npy": (5, count) for s, count in streams.items() for d in ("x", "y")}
    files |= {"x/rgb/lonely.npy": (5, streams["rgb"]), "x/rgb/torn.npy": "torn", "list.txt": "a 1"}
    write_files(files)
    found = tunekit.predict("search", "data", ["data.snippet=10"], fps=20, threshold=0)
    assert found.skipped.keys() == {"data/x/rgb/lonely.npy", "data/x/rgb/torn.npy"}
    spans = (found.folder / "spans.csv").read_text().splitlines()[1:]
    assert [row.split(",")[:3] for row in spans] == [
        [f"data/{folder}/rgb/a.npy", "0.0", "2.5"] for folder in ("x", "y")
    ]
    predictor = load_predictor("search/winner")
    item = predictor.read(*(f"data/x/{stream}/a.npy" for stream in streams))
    [wanted] = trainer.module.model.eval().score([item.inputs])
    np.testing.assert_allclose(predictor.predict([item])[0].scores, wanted.repeat(16), atol=1e-6)


@pytest.mark.slow
def test_a_volume_gets_a_mask_and_uncertainty_of_its_own_shape():
    space = {"model": "unet3d", "width": 8, "crop_size": 16}
    data = {"data.path": str(volumes(Path("data"))), "data.val_fraction": 0.2}
    _, metrics = won("search", "segmentation", space, data, small={"batch_size": 2})
    assert tunekit.evaluate("search").metrics["miou"] == pytest.approx(metrics["miou"])
    np.save("new.npy", scene(99, (10, 21, 30))[0])
    tunekit.predict("search", "new.npy", out="out", uncertainty=True, passes=2, pictures=True)
    bald = np.load("out/uncertainty/new.npz")["bald"]
    assert np.load("out/masks/new.npy").shape == bald.shape == (10, 21, 30) and bald.any()
    assert json.loads(Path("out/classes.json").read_text()) == {"0": 0, "1": 1, "2": 2}

    Path("scans").mkdir()
    affine = np.diag([2.0, 3.0, 4.0, 1.0])
    nibabel.save(nibabel.Nifti1Image(np.load("new.npy").T, affine), "scans/new.nii.gz")
    tunekit.predict("search", "scans", out="nifti")
    mask = nibabel.load("nifti/masks/new.nii.gz")
    assert np.array_equal(mask.affine, affine)
    assert np.array_equal(mask.get_fdata().T, np.load("out/masks/new.npy"))


def test_registering_needs_an_export_and_a_name_that_mlflow_takes():
    with pytest.raises(tunekit.SpecError, match="nothing to register"):
        tunekit.train(own_spec("Curve", tracking={"register": "mine"}))
    with pytest.raises(tunekit.SpecError, match="should be a model's name"):
        read_spec(own_spec("Tested", tracking={"register": "a/b"}))
