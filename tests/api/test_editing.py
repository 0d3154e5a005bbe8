"""Scores of different code, or of another environment, are not mixed unasked."""

import shutil
from pathlib import Path

import pytest
from support import ROOT, own_spec

import tunekit
from tunekit.ledger.storage.folders import folder_at

SPEC = own_spec("", trials=2, epochs=1, concurrency=1, confirm=False) | {"task": "mine.py:f"}
OBJECTIVE = """
import os, runpy

def f(params):
    model = runpy.run_path(os.path.join(os.path.dirname(__file__), "model.py"))
    return model["SCORE"] + float(os.environ.get("BONUS", 0))
"""


@pytest.fixture(autouse=True)
def project():
    Path("mine.py").write_text(OBJECTIVE)
    Path("model.py").write_text("SCORE = 1")


def values(result):
    return [trial.value for trial in result.trials]


def test_after_an_edit_a_search_goes_on_only_when_told_to(caplog):
    tunekit.search(SPEC)
    Path("model.py").write_text("SCORE = 100")
    assert values(tunekit.search(SPEC)) == [1, 1]
    with pytest.raises(tunekit.UserError, match=r"/model\.py has changed.*--accept-changes"):
        tunekit.search(SPEC, ["search.trials=3"])
    assert values(tunekit.search(SPEC, ["search.trials=3"], accept_changes=True)) == [1, 1, 100]
    assert folder_at("runs/test").read_state().opened.edited == [str(Path("model.py").resolve())]
    assert len(tunekit.search(SPEC, ["search.trials=4"]).trials) == 4


def test_mending_code_that_gave_no_score_needs_no_flag():
    Path("model.py").write_text("SCORE = 1 / 0")
    with pytest.raises(tunekit.SearchFailed):
        tunekit.search(SPEC)
    Path("model.py").write_text("SCORE = 1 / 2")
    assert values(tunekit.search(SPEC)) == [0.5, 0.5]


@pytest.mark.parametrize("edit", ["SCORE = 100", "SCORE = ("])
def test_an_edit_during_a_search_stops_it_before_the_new_code_is_scored(edit):
    def watch(state, _):
        if state.scored(1):
            Path("model.py").write_text(edit)

    with pytest.raises(tunekit.UserError, match=r"/model\.py has changed while"):
        tunekit.search(SPEC, watch=watch)
    stopped = tunekit.show("runs/test")
    assert (stopped.status, values(stopped)) == ("interrupted", [1, None])
    assert "failed" not in stopped.counts()
    Path("model.py").write_text("SCORE = 1")
    assert values(tunekit.search(SPEC)) == [1, 1]


def test_variables_are_asked_for_and_train_names_an_edit(monkeypatch, caplog):
    tunekit.search(SPEC, ["runtime.env.BONUS=10.25"])
    Path("model.py").write_text("SCORE = 100")
    stored = "runs/test/spec.yaml"
    assert tunekit.search(stored).best.value == 11.25
    with pytest.raises(tunekit.UserError, match=r"Add runtime\.env\.BONUS=VALUE"):
        tunekit.search(stored, ["search.trials=3"], accept_changes=True)
    with pytest.raises(tunekit.UserError, match=r"Add runtime\.env\.BONUS=VALUE"):
        tunekit.train("runs/test")
    monkeypatch.setenv("BONUS", "20")
    assert tunekit.train("runs/test").best.value == 120
    assert "model.py has changed since the search ran" in caplog.text
    assert "10.25" not in Path(stored).read_text()


def test_an_edit_is_noticed_in_a_folder_of_format_2():
    shutil.copytree(ROOT / "tests/stored/format-2/search", "search")
    Path("trainer.py").write_text((ROOT / "tests/stored/trainer.py").read_text() + "\nNEW = 1")
    keys = ["task=trainer.py:Trainer", "search.trials=12"]
    with pytest.raises(tunekit.UserError, match=r"trainer\.py has changed"):
        tunekit.search("search/spec.yaml", keys, out="search")


def test_a_search_that_already_stores_a_secret_goes_on(monkeypatch):
    keyed = ["space.api_key=made-up"]
    with pytest.raises(tunekit.SpecError, match="looks like a secret"):
        tunekit.search(SPEC, keyed)
    assert not Path("runs").exists()
    with monkeypatch.context() as before_the_check:
        before_the_check.setattr("tunekit.driver.launch.refuse_credentials", lambda *_: None)
        tunekit.search(SPEC, keyed)
    assert len(tunekit.search(SPEC, [*keyed, "search.trials=3"]).trials) == 3
