"""Winners on 12-bit and multi-band images, from training to the served model."""

import json
import shutil
from pathlib import Path

import onnxruntime
import pytest
import tifffile
import timm
import torch
from PIL import Image
from support.building import build
from support.images import tiff, write_scenes
from support.winners import run_without_tunekit, won

import tunekit
from tunekit.data.decoding import band_mixture
from tunekit.models.backbones import BackboneConfig, load_backbone
from tunekit.tasks.detection.model import load_detector
from tunekit.tasks.registry import load_predictor
from tunekit.tasks.segmentation.model import load_segmenter

LIGHT = {"model": "light", "image_size": 32}

SERVE = """
import json, mlflow, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
model.predict(model.input_example)
table = pandas.DataFrame({"image": [open(sys.argv[2], "rb").read()]})
print(json.dumps(model.predict(table)["confidence"].tolist()))
"""


@pytest.mark.parametrize(
    ("task", "bands", "space"),
    [
        ("classification", 5, {"augment": "medium"}),
        ("active_learning", 2, {}),
        ("detection", 5, LIGHT),
        ("segmentation", 1, LIGHT),
    ],
)
def test_a_winner_reads_files_as_its_training_did(task, bands, space, caplog):
    data, file = write_scenes(task, bands)
    budget = {"data.label_budget": 8} if task == "active_learning" else {}
    _, metrics = won("search", task, space, data | budget)
    folder = Path("search/winner")
    pixels = json.loads((folder / "model.json").read_text())["pixels"]
    assert pixels["high"][-1] == pytest.approx(30900, abs=20)
    assert "imagecodecs" in (folder / "requirements.txt").read_text()

    found = tunekit.evaluate("search").metrics
    shared = found.keys() & metrics.keys()
    assert shared and {k: found[k] for k in shared} == pytest.approx(
        {k: metrics[k] for k in shared}
    )
    archive = shutil.make_archive("inputs", "zip", file.parent)
    assert tunekit.predict("search", archive).count == len(list(file.parent.iterdir()))
    assert tunekit.predict("search", file, pictures=True).count == 1
    predictor = load_predictor(folder)
    assert 115 < predictor.read(file).inputs[..., -1].max() < 145

    assert "nearly blank" not in caplog.text
    Path("celsius.tif").write_bytes(tiff(tifffile.imread(file) / 100 - 273))
    tunekit.predict("search", "celsius.tif")
    assert "leaves 1 input nearly blank: celsius.tif" in caplog.text

    session = onnxruntime.InferenceSession(folder / "model.onnx")
    assert session.get_inputs()[0].shape[1] == pixels["bands"] == (3 if bands == 1 else bands)
    about = session.get_modelmeta().custom_metadata_map
    assert json.loads(about["pixel_range"])["low"] == pixels["low"]
    if task == "segmentation":
        [mask] = predictor.predict([predictor.read(file)])
        assert (load_segmenter(folder).segment(Image.open(file)).numpy() == mask).mean() > 0.95
    elif task == "detection":
        with pytest.raises(ValueError, match="takes 5 bands"):
            load_detector(folder).detect(Image.new("RGB", (9, 9)))


def test_other_data_is_scored_by_the_winners_range(caplog):
    data, _ = write_scenes("classification", 1)
    won("search", "classification", {}, data)
    for each in Path("data").rglob("*.tif"):
        (copy := Path("hotter", *each.parts[1:])).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(tiff(tifffile.imread(each) + 9000))
    assert tunekit.evaluate("search", data="hotter").metrics["acc1"] == 0.5
    assert "leaves 12 images nearly blank" in caplog.text


@pytest.mark.slow
def test_the_served_model_scales_as_predict_does():
    data, file = write_scenes("classification", 5)
    won("search", "classification", {"model": "cnn"}, data, small={"image_size": 16})
    predictor = load_predictor("search/winner")
    [wanted] = predictor.predict([predictor.read(file)])
    assert run_without_tunekit(SERVE, "search/winner", file) == pytest.approx([wanted.confidence])


def test_a_detector_that_takes_only_colours_is_refused():
    data, _ = write_scenes("detection", 5)
    with pytest.raises(tunekit.UserError, match="takes only RGB, and the data has 5 bands"):
        build("detection", {"model": "fcos_resnet50_fpn"}, data)


@pytest.mark.parametrize("bands", [2, 4, 13])
def test_a_trunk_for_other_bands_starts_as_the_trunk_for_their_colours(bands):
    torch.save((trained := timm.create_model("test_resnet", num_classes=0)).state_dict(), "a.pt")
    backbone = load_backbone(BackboneConfig("test_resnet", False, "a.pt", None, 16, bands=bands), 0)
    images, mixture = torch.rand(2, bands, 16, 16), torch.from_numpy(band_mixture(bands))
    colours = torch.einsum("nbhw,cb->nchw", images, mixture)
    torch.testing.assert_close(backbone.network(images), trained.eval()(colours))
    assert len(backbone.mean) == bands == len((mixture / mixture.sum(0)).unique(dim=1).T)
