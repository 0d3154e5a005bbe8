"""What `predict` may replace in a folder, whichever task wrote there before."""

import json
from pathlib import Path

import pytest

from tunekit.errors import UserError
from tunekit.tasks.base.prediction_files import replacing


def write(folder, name, declared):
    with replacing(folder, declared) as draft:
        (draft / name).write_text("predicted")


def test_the_outputs_of_another_task_are_replaced():
    write(Path("out"), "depths.csv", ["depths.csv"])
    write(Path("out"), "spans.csv", ["spans.csv"])
    assert [file.name for file in Path("out").glob("*.csv")] == ["spans.csv"]


def test_an_output_that_a_task_did_not_declare_replaces_no_file_of_the_user():
    Path("depths.csv").write_text("mine")
    with pytest.raises(UserError, match=r"has its own depths\.csv"):
        write(Path(), "depths.csv", [])
    assert Path("depths.csv").read_text() == "mine"


def test_a_record_that_names_something_outside_its_folder_deletes_nothing():
    Path("out").mkdir()
    Path("mine").mkdir()
    Path("out/.tunekit-predictions.json").write_text(json.dumps({"../mine": {}}))
    write(Path("out"), "spans.csv", ["spans.csv"])
    assert Path("mine").exists()
