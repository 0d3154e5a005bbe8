import json
from pathlib import Path

import pytest
from support.commands import run

pytestmark = pytest.mark.slow


def search(*arguments):
    done = run("search", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def test_flowers_with_a_frozen_pretrained_trunk(real_data):
    budget = "space.freeze=all", "search.trials=12"
    result, notes = search("classification", "--data", real_data / "flowers", *budget)
    assert "5 classes: daisy, dandelion, roses, sunflowers, tulips" in notes
    assert result["best"]["value"] > 0.84 and result["best"]["test"] is None


def test_mnist_as_the_datasets_library_wrote_it(real_data):
    budget = "search.trials=2", "search.epochs=3", "search.epoch_size=5000"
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
