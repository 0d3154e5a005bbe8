"""The winner as an MLflow model, as ONNX, and under `predict` and `evaluate`."""

import base64
import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from support import winners
from support.winners import run_without_tunekit, write_photos
from typer.testing import CliRunner

import tunekit
from tunekit.cli.main import app
from tunekit.tasks.classification.model import load_classifier
from tunekit.tasks.registry import BUILT_IN
from tunekit.tasks.segmentation.model import load_segmenter

every_task = pytest.mark.parametrize("task", BUILT_IN)

ANSWER = """
import base64, json, mlflow, pandas
found = {}
for task, (uri, files) in json.loads(sys.argv[1]).items():
    model = mlflow.pyfunc.load_model(uri)
    [column] = model.metadata.get_input_schema().input_names()
    outputs = model.metadata.get_output_schema()
    assert list(model.predict(model.input_example)) == outputs.input_names()
    table = pandas.DataFrame({column: [open(file, "rb").read() for file in files]})
    found[task] = [model.predict(rows).to_dict("records") for rows in (table, table[:1], table[:0])]
print(json.dumps(found, default=lambda content: base64.b64encode(content).decode()))
"""


def table(file):
    return list(csv.DictReader(Path(file).read_text("utf-8-sig").splitlines()))


def test_whoever_may_read_a_winners_folder_may_read_its_weights(winner):
    folder = Path(winner("classification").folder, "winner")
    assert (folder / "model.safetensors").stat().st_mode == (folder / "model.json").stat().st_mode


def test_each_model_loads_without_tunekit_and_says_what_evaluation_said(winner):
    won = {task: winner(task) for task in BUILT_IN}
    asked = {task: [tunekit.show(w.folder).best.model_uri, w.files] for task, w in won.items()}
    found = run_without_tunekit(ANSWER, json.dumps(asked))
    for task, (rows, first, none) in found.items():
        assert (len(rows), len(first), none) == (len(won[task].files), 1, [])
        for row, wanted in zip(rows, won[task].answers, strict=True):
            if task == "detection":
                assert len(wanted.scores)
                np.testing.assert_allclose(row["boxes"], wanted.corners, atol=1e-3)
                np.testing.assert_allclose(row["scores"], wanted.scores, atol=1e-6)
            elif task == "segmentation":
                mask = Image.open(io.BytesIO(base64.b64decode(row["mask"])))
                np.testing.assert_array_equal(mask, wanted)
            else:
                given = row["scores"] if task == "vad" else list(row["probabilities"].values())
                np.testing.assert_allclose(given, wanted, atol=1e-5)
        requirements = (won[task].folder / "winner/requirements.txt").read_text()
        assert f"torch=={torch.__version__.partition('+')[0]}\n" in requirements
        assert not any(name in requirements for name in ("tunekit", "ray", "pydantic"))


@pytest.mark.parametrize(
    ("task", "load", "shape"),
    [
        ("classification", load_classifier, (5, 3, 32, 32)),
        ("segmentation", load_segmenter, (2, 3, 70, 131)),
    ],
)
def test_onnx_runtime_gives_the_logits(winner, task, load, shape):
    folder, inputs = winner(task).folder / "winner", torch.rand(shape) * 255
    session, model = onnxruntime.InferenceSession(folder / "model.onnx"), load(folder)
    [logits] = session.run(None, {"inputs": inputs.numpy()})
    np.testing.assert_allclose(logits, model(inputs).detach(), atol=1e-3)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes


@every_task
def test_evaluate_repeats_the_validation_scores_and_shows_the_test_result(winner, task):
    won = winner(task)
    found = tunekit.evaluate(won.folder)
    shared = found.metrics.keys() & won.metrics.keys()
    assert len(shared) >= 3 and (found.split, found.count) == ("val", len(won.files))
    assert {k: found.metrics[k] for k in shared} == pytest.approx(
        {k: won.metrics[k] for k in shared}
    )
    assert found.test == tunekit.show(won.folder).best.test
    assert tunekit.evaluate(won.folder, data=won.data).count >= found.count


def test_the_searchs_data_is_known_after_a_move_and_refused_after_a_change(shared_cache):
    data = write_photos("photos", ["a", "b"], 5)
    winners.won(
        "search", "classification", overrides={"data.path": str(data), "data.val_fraction": 0.2}
    )
    Path("new").mkdir()
    moved = data.rename("new/photos")
    assert tunekit.evaluate("search", data=moved).count == 2
    (moved / "a/1.png").unlink()
    assert tunekit.evaluate("search", data=moved).count == 9
    moved.rename(data)
    with pytest.raises(tunekit.UserError, match="has changed since the search"):
        tunekit.evaluate("search")


@every_task
def test_the_searchs_samples_are_known_under_any_name(winner, task, caplog):
    won = winner(task)
    copy = shutil.copytree(won.data, Path("renamed").absolute())
    assert tunekit.evaluate(won.folder, data=copy) == tunekit.evaluate(won.folder)
    assert "overlaps" not in caplog.text
    if task in ("classification", "vad"):
        (copy / Path(won.files[0]).relative_to(won.data)).unlink()
        found = tunekit.evaluate(won.folder, data=copy)
        assert sum(found.overlap.values()) == found.count > found.overlap["train"]
        assert f"{found.overlap['train']} in train" in caplog.text


def test_other_data_is_matched_by_the_names_of_its_classes(winner, caplog):
    won = winner("classification")
    labels = {file: Path(file).parent.name for file in won.files}
    classes = load_classifier(won.folder / "winner").classes
    right = [classes[np.argmax(p)] == labels[f] for f, p in zip(labels, won.answers, strict=True)]
    kept = [hit for hit, label in zip(right, labels.values(), strict=True) if label != "<b>é"]
    names = {"no": "NO", "=1+1": "=1+1", "<b>é": "0 zebra"}
    rows = [f"{file},{names[label]}\n" for file, label in labels.items()]
    Path("other.csv").write_text("".join(["path,kind\n", *rows]))
    found = tunekit.evaluate(won.folder, ["data.label_column=kind"], data="other.csv")
    assert (found.count, found.metrics["acc1"]) == (len(kept), pytest.approx(np.mean(kept)))
    assert (found.unknown_classes, found.absent_classes) == (["0 zebra"], ["<b>é"])
    assert "no class '0 zebra'" in caplog.text
    with pytest.raises(tunekit.UserError, match=r"none of the data's classes \(cat, dog\)"):
        tunekit.evaluate(won.folder, data=write_photos("pets", ["cat", "dog"], 1))


def test_masks_that_number_their_classes_otherwise_score_the_same(winner):
    won = winner("segmentation")
    classes = load_segmenter(won.folder / "winner").classes
    for folder in ("images", "masks"):
        Path("other", folder).mkdir(parents=True)
    for file, mask in zip(won.files, won.answers, strict=True):
        shutil.copy(file, "other/images")
        reverse = (len(classes) - 1 - mask).astype(np.uint8)
        reverse[0, : len(classes)] = range(len(classes))
        Image.fromarray(reverse).save(f"other/masks/{Path(file).stem}.png")
    assert tunekit.evaluate(won.folder, data="other").metrics["pixel_acc"] < 0.01
    Path("other/classes.txt").write_text("\n".join(classes[::-1]))
    assert tunekit.evaluate(won.folder, data="other").metrics["pixel_acc"] > 0.99


def test_boxes_of_a_class_that_the_winner_lacks_are_named_and_left_out(winner):
    won, images, boxes = winner("detection"), [], []
    classes = json.loads((won.folder / "winner/model.json").read_text())["classes"]
    Path("other").mkdir()
    for number, (file, found) in enumerate(zip(won.files, won.answers, strict=True)):
        images.append({"id": number, "file_name": Path(shutil.copy(file, "other")).name})
        for box, label in [
            *zip(found.corners.tolist(), found.labels, strict=True),
            ([1, 1, 9, 9], 7),
        ]:
            size = [box[2] - box[0], box[3] - box[1]]
            boxes.append(
                {"image_id": number, "category_id": 9 - int(label), "bbox": box[:2] + size}
            )
    categories = [{"id": 9 - n, "name": name} for n, name in [*enumerate(classes), (7, "a blob")]]
    coco = {"images": images, "annotations": boxes, "categories": categories}
    Path("other/coco.json").write_text(json.dumps(coco))
    found = tunekit.evaluate(won.folder, data="other")
    assert found.unknown_classes == ["a blob"] and found.metrics["map50"] > 0.9


def test_a_table_of_labels_names_bad_files_and_holds_no_formula(winner):
    won = winner("classification")
    Path("new").mkdir()
    Path("new/broken.jpg").write_text("no image")
    shutil.copy(won.files[0], "=cmd.png")
    command = ["predict", str(won.folder), *won.files, "new", "=cmd.png", "gone.png", "--json"]
    done = CliRunner().invoke(app, [*command, "--uncertainty", "--pictures"])
    found = json.loads(done.stdout)
    assert found["skipped"] == {
        "gone.png": "No such file or directory",
        "new/broken.jpg": "not an image",
    }
    rows = table(Path(found["folder"], "predictions.csv"))
    assert [row["path"] for row in rows] == [*won.files, "./=cmd.png"]
    probabilities = [[float(v) for k, v in row.items() if k.startswith("p(")] for row in rows]
    np.testing.assert_allclose(probabilities[:-1], won.answers, atol=0.02)
    assert "'=1+1" in {row["label"] for row in rows}
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in [*row, *row.values()])
    assert all(0 < float(row["bald"]) < float(row["entropy"]) < np.log(3) + 1e-4 for row in rows)
    assert Path(found["folder"], "pictures/sheet-001.png").exists()


def test_masks_have_their_images_size_and_never_overwrite_one_another(winner, caplog):
    won = winner("segmentation")
    sizes = {"a/x.png": (150, 40), "a/x.jpg": (33, 90), "b/x.png": (64, 64)}
    for name, size in sizes.items():
        Path(name).parent.mkdir(exist_ok=True)
        Image.open(won.files[0]).resize(size).save(name)
    for _ in range(2):  # The second run takes no masks of the first for inputs.
        found = tunekit.predict(
            won.folder, ".", out="out", uncertainty=True, passes=4, pictures=True
        )
    rows = table("out/predictions.csv")
    assert {row["path"][2:]: Image.open(f"out/{row['mask']}").size for row in rows} == sizes
    assert found.count == 3 and "trained without dropout" in caplog.text
    bald = np.load("out/uncertainty/b/x.npz")["bald"]
    assert bald.shape == (64, 64) and bald.min() >= 0 and bald.mean() > 0
    assert len(list(Path("out/pictures").rglob("*.png"))) == 3

    Path("labels/masks").mkdir(parents=True)
    with pytest.raises(tunekit.UserError, match="has its own masks"):
        tunekit.predict(won.folder, "a", out="labels")


@pytest.mark.parametrize("name", ["pictures/mine.png", "predictions.csv"])
def test_files_that_were_added_to_predictions_or_edited_are_never_lost(winner, name):
    won = winner("classification")
    tunekit.predict(won.folder, won.files, out="out", pictures=True)
    Path("out/pictures/.DS_Store").touch()
    tunekit.predict(won.folder, won.files, out="out", pictures=True)
    Path("out", name).write_text("mine")
    with pytest.raises(tunekit.UserError, match=f"would be lost: {name};"):
        tunekit.predict(won.folder, won.files, out="out")
    assert Path("out", name).read_text() == "mine"


def test_a_folders_files_of_other_types_are_counted(winner, caplog):
    won = winner("classification")
    Path("new").mkdir()
    for name in ("a.PNG", "b.cr2", "c.CR2", "d", ".DS_Store"):
        shutil.copy(won.files[0], f"new/{name}")
    assert tunekit.predict(won.folder, "new").count == 1
    assert "other types: .cr2 (2), no suffix (1)\n" in caplog.text


def test_coco_results_load_in_pycocotools(winner):
    from pycocotools.coco import COCO

    won = winner("detection")
    tunekit.predict(won.folder, won.files, out="out", pictures=True, threshold=0.06)
    images = COCO("out/images.json")
    results = images.loadRes("out/results.json")
    for image, wanted in zip(images.dataset["images"], won.answers, strict=True):
        boxes = np.reshape([result["bbox"] for result in results.imgToAnns[image["id"]]], (-1, 4))
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        np.testing.assert_allclose(corners, wanted.above(0.06).corners, atol=0.02)
    assert results.anns and len(list(Path("out/pictures").iterdir())) == len(won.files)


def test_anomalous_spans_are_in_seconds(winner):
    won = winner("vad")
    Path("cut.mp4").write_bytes(Path(won.files[0]).read_bytes()[:900])
    found = tunekit.predict(won.folder, [*won.files, "cut.mp4"], out="out", pictures=True)
    assert list(found.skipped) == ["cut.mp4"] and "truncated" in found.skipped["cut.mp4"]
    scores = [float(row["score"]) for row in table("out/frame_scores.csv")]
    np.testing.assert_allclose(scores, np.concatenate(won.answers), atol=1e-5)
    [span] = table("out/spans.csv")
    assert "anomalous" in span["path"] and 0.3 < float(span["start"]) < float(span["end"]) < 1
    assert float(span["start"]) == int(span["first_frame"]) / 25


def test_a_search_is_used_where_it_was_moved_and_at_a_uri(winner):
    won = winner("active_learning")
    moved = shutil.copytree(won.folder, Path("moved").absolute())
    tables = [
        table(tunekit.predict(place, won.files).folder / "predictions.csv")
        for place in (won.folder, moved / "winner", moved.as_uri())
    ]
    assert tables[0] == tables[1] == tables[2] and len(list(Path("predictions").iterdir())) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "nothing.png"], "no input could be used: nothing.png"),
        (["predict", ".", "--threshold", "0.5"], "does not apply to classification"),
        (["predict", ".", "--uncertainty", "--passes", "1"], "from 2 to"),
        (["predict", ".", "space.lr=1"], "cannot be set here"),
        (["evaluate", "--split", "test"], "only the validation split"),
        (["evaluate", "--data", "nowhere"], "does not exist"),
        (["evaluate", "--data", ".", "data.val_fraction=0.5"], "data.label_column"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_predictions(winner, arguments, message):
    command, *rest = arguments
    error = (
        CliRunner().invoke(app, [command, str(winner("classification").folder), *rest]).exception
    )
    assert isinstance(error, tunekit.UserError) and message in str(error)
    assert not list(Path().glob("predictions/*"))
