import json
import re
from pathlib import Path

import pytest
from support.commands import run

pytestmark = pytest.mark.slow

FEW = "space.samples=16"


def search(*arguments):
    done = run("search", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def test_flowers_with_a_frozen_pretrained_trunk(real_data):
    budget = "space.freeze=all", "space.backbone=resnet18.a1_in1k", "search.trials=12"
    result, notes = search("classification", "--data", real_data / "flowers", *budget)
    assert "5 classes: daisy, dandelion, roses, sunflowers, tulips" in notes
    assert result["best"]["value"] > 0.84 and result["best"]["test"] is None


def test_mnist_as_the_datasets_library_wrote_it(real_data):
    budget = "search.trials=2", "search.epochs=3", "search.epoch_size=5000", "search.confirm=false"
    result, notes = search("quickstart", "--data", real_data / "mnist", *budget)
    assert "10,000 test images in 10 classes" in notes
    assert result["best"]["test"]["acc1"] > 0.9


def test_a_spec_from_init_runs_as_written(real_data):
    assert run("init", "classification", "--data", real_data / "flowers").returncode == 0
    done = run("train", "flowers.yaml", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["best"]["value"] > 0.84
    assert len(list(Path(result["folder"]).rglob("*.png"))) == 4


def trained(task, data, *arguments):
    brief = "search.epochs=1", "search.epoch_size=64", "space.warmup_epochs=0", "tracking=false"
    done = run("train", task, "--data", data, *brief, *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["best"], done.stderr


def test_bccd_in_the_voc_layout(real_data):
    budget = "search.trials=2", "search.epochs=2", "space.samples=64", "space.image_size=140"
    budget += "space.backbone=mobilenetv3_large_100.ra_in1k", "space.repeats=3"
    result, notes = search("detection", "--data", real_data / "bccd", *budget)
    assert "3 classes: Platelets, RBC, WBC" in notes and "and dropped (2)" in notes
    assert result["best"]["test"]["map50"] > 0.1


def test_chess_as_roboflow_exports_it(real_data):
    best, notes = trained("detection", real_data / "chess", "space.image_size=112", FEW)
    assert "202 train, 58 val, 29 test images" in notes and "ap/white-king" in best["test"]


def test_ships_has_class_ids_that_its_list_lacks(real_data):
    done = run("search", "detection", "--data", real_data / "ships")
    assert done.returncode == 2 and re.search(r"labels/.+\.txt:\d+: class id \d", done.stderr)


def test_camvid_with_its_void(real_data):
    small = "space.image_size=112", FEW
    best, notes = trained("segmentation", real_data / "camvid", "data.ignore_index=11", *small)
    assert "367 train, 101 val, 233 test images in 11 classes" in notes and "void: 11," in notes
    assert best["test"]["pixel_acc"] > 0.4


def test_dubai_is_read_by_its_colours_and_not_by_its_class_file(real_data):
    small = "data.ignore_index=#9B9B9B", "space.image_size=196", "space.crop_size=112"
    best, notes = trained("segmentation", real_data / "dubai", *small)
    assert "classes.json disagrees with the masks" in notes and "void: #9B9B9B" in notes
    assert "iou/#E2A929" in best["metrics"]


def test_ucf_crime_teaches_a_student(real_data):
    common = "--data", real_data / "ucf_crime", "search.epochs=4", "tracking=false"
    result, notes = search("vad", *common, "search.trials=3")
    assert "128 train, 32 val, 96 test videos" in notes
    assert result["best"]["test"]["video_auc"] > 0.7
    done = run("train", "vad_distil", *common, f"space.teacher={result['folder']}", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["best"]["test"]["video_auc"] > 0.65


def test_upcam_as_raw_videos(real_data):
    best, notes = trained("vad", real_data / "upcam", "data.image_size=48", "search.epochs=5")
    assert "Extracting features from 90 of 90 videos" in notes
    assert best["test"]["frame_auc"] > 0.8
