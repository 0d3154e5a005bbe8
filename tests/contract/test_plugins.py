"""A task that another package registers, and registrations that are wrong."""

import csv
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from support.plugins import EXAMPLE, register, register_example
from support.winners import run_without_tunekit, won
from typer.testing import CliRunner

import tunekit
from tunekit.cli.main import app
from tunekit.data.cache import cache_folder
from tunekit.driver.specs import read_spec
from tunekit.export.code import copy_modules
from tunekit.tasks import registry
from tunekit.tasks.registry import BUILT_IN, TASKS

pytestmark = pytest.mark.usefixtures("shared_cache")

SERVE = """
sys.modules["tunekit_regression"] = None
import json, mlflow, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
table = pandas.DataFrame({"image": [open(file, "rb").read() for file in sys.argv[2:]]})
print(json.dumps(model.predict(table)["value"].tolist()))
"""


@pytest.fixture(autouse=True)
def without_installed_plugins(monkeypatch):
    """A contributor may have installed the example, or a task of their own."""
    installed, entry_points = sysconfig.get_path("purelib"), metadata.entry_points

    def of_the_tests(**selection):
        found = entry_points(**selection)
        if selection.get("group") != registry.ENTRY_POINT_GROUP:
            return found
        return [each for each in found if str(each.dist.locate_file("")) != installed]

    monkeypatch.setattr(metadata, "entry_points", of_the_tests)
    registry._entry_points.cache_clear()
    yield
    registry._entry_points.cache_clear()


@pytest.fixture
def example(monkeypatch):
    register_example(monkeypatch, "site")


def test_the_example_is_short():
    assert sum(len(file.read_text().splitlines()) for file in EXAMPLE.rglob("*.py")) < 300


def test_the_help_of_init_lists_it(example):
    shown = CliRunner().invoke(app, ["init", "--help"]).stdout
    assert f"Tasks: {', '.join(BUILT_IN)}, regression" in " ".join(shown.split())


def test_its_winner_predicts_and_evaluates_and_runs_without_either_package(example):
    _, metrics = won("search", "regression")
    found = tunekit.evaluate("search")
    assert found.metrics == pytest.approx({key: metrics[key] for key in ("r2", "mae")}, abs=0.02)

    sample = cache_folder() / "samples/discs"
    files = [sample / f"{number}.png" for number in range(3)]
    Path("torn.png").write_text("no image")
    predicted = tunekit.predict("search", [*files, "torn.png"])
    rows = csv.DictReader((predicted.folder / "predictions.csv").read_text("utf-8-sig").split())
    values = [float(row["value"]) for row in rows]
    assert (predicted.count, list(predicted.skipped)) == (3, ["torn.png"])
    np.testing.assert_allclose(run_without_tunekit(SERVE, "search/winner", *files), values, 1e-4)
    assert "tunekit" not in Path("search/winner/requirements.txt").read_text()

    lines = [f"{file},{value + 1}" for file, value in zip(files, values, strict=True)]
    Path("other.csv").write_text("\n".join(["path,value", *lines]))
    assert tunekit.evaluate("search", data="other.csv").metrics["mae"] == pytest.approx(1, 0.02)
    with pytest.raises(tunekit.UserError, match="--pictures does not apply to regression"):
        tunekit.predict("search", files, pictures=True)


def test_the_commands_search_it_from_the_spec_that_init_writes(fork_servers, example):
    def run(*arguments):
        command = [sys.executable, "-m", "tunekit", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run("init", "regression")
    tiny = ["space.backbone=test_resnet", "space.pretrained=false", "space.image_size=16"]
    budget = ["search.trials=2", "search.epochs=1", "search.confirm=false", "tracking=false"]
    run("search", "regression.yaml", *tiny, *budget)
    assert "r2" in run("evaluate", "runs/regression")


@pytest.mark.parametrize("rows", ["", "a.png,nan\n"])
def test_it_refuses_a_table_without_usable_values(example, rows):
    Path("values.csv").write_text(f"path,value\n{rows}")
    with pytest.raises(tunekit.UserError, match="finite number"):
        tunekit.init("regression", data="values.csv")


def test_a_winner_whose_task_is_no_longer_installed_says_so(monkeypatch):
    with monkeypatch.context() as patch:
        register_example(patch, "site")
        won("search", "regression")
    with pytest.raises(tunekit.UserError, match="of the task 'regression'; install its package"):
        tunekit.evaluate("search")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        (
            "depth",
            "not_there",
            r"(?s)'depth' of faulty cannot be loaded.*No module named 'not_there'",
        ),
        ("depth", "raising", r"(?s)cannot be loaded.*settings.py.*ZeroDivisionError"),
        ("depth", "empty", "empty.settings needs SCHEMA"),
        ("depth", "tunekit_regression.task:TASK", "should name a package"),
        ("depth", "tunekit_regression", "registers the task 'regression' as 'depth'"),
        ("regression", "empty", "more than once, by faulty and tunekit-regression"),
    ],
)
def test_a_wrong_registration_is_named_and_harms_no_other_task(
    example, monkeypatch, name, value, message
):
    for package, source in {"raising": "1 / 0", "empty": ""}.items():
        Path("other", package).mkdir(parents=True)
        Path("other", package, "settings.py").write_text(source)
    register(monkeypatch, "other", "faulty", {name: value})
    with pytest.raises(tunekit.UserError, match=message):
        tunekit.init(name)
    assert read_spec(tunekit.init("vad")).task == "vad"
    with pytest.raises(tunekit.SpecError, match=f"did you mean '{name}'"):
        read_spec({"task": f"{name}s"})


def test_a_built_in_task_cannot_be_replaced(monkeypatch, caplog):
    register(monkeypatch, "site", "usurper", {"vad": "not_there"})
    assert tuple(TASKS) == BUILT_IN and TASKS["vad"].package == "tunekit.tasks.vad"
    assert "'vad' of usurper is not used" in caplog.text


def test_no_task_needs_torch_before_its_models_are_checked(example):
    script = "from tunekit.tasks.registry import TASKS; [task.schema for task in TASKS.values()]"
    script += "; import sys; print('regression' in TASKS, 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True False\n"


def test_copied_code_follows_each_form_of_from_import(monkeypatch):
    sources = {
        "__init__": "",
        "inference": "from . import a\ndef total():\n from travelling.b import B\n return a.A + B",
        "a": "from .inner import A",
        "b": "from travelling import (\n    c,\n)\nB = c.C",
        "c": "C = 2",
        "inner/__init__": "A = 1",
        "unused": "",
    }
    for name, source in sources.items():
        (file := Path("source/travelling", f"{name}.py")).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(source)
    monkeypatch.syspath_prepend("source")
    package = copy_modules(["travelling.inference"], Path("copy"))
    copied = {file.stem for file in Path("copy").rglob("*.py")}
    assert copied == {"inference", "a", "b", "c", "__init__"}
    script = f"sys.path.append('copy'); from {package}.travelling.inference import total"
    assert run_without_tunekit(f"{script}; print(total())") == 3
