"""The second day: listing, comparing, reading logs, stopping one trial, and freeing space."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import own_spec
from support.commands import wait_for
from typer.testing import CliRunner

import tunekit
from tunekit.cli.main import app

SAVING = """
from pathlib import Path
def train(params):
    Path("model.txt").write_text(str(params["x"]))
    return -abs(params["x"] - 0.7)
"""


def printed(*words):
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    return result.stdout


def small(trainer="Tested", space=None, **search):
    return own_spec(trainer, space, **{"trials": 3, "epochs": 2, "confirm": False} | search)


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def with_checkpoints(folder="runs/test"):
    return {int(file.parent.name) for file in Path(folder).glob("trials/*/epoch-*.pt")}


def test_searches_are_listed_and_compared():
    for name in ("a", "b", "c"):
        Path(name).mkdir()
        Path(name, "rows.txt").write_text("other" if name == "c" else "same")
    first = tunekit.search(small(trials=2), data="a", out="runs/z")
    tunekit.search(small(space={"x": 0.5, "sleep": 0}, trials=1), data="b", out="runs/[b]")
    tunekit.search(small(trials=1, mode="min"), data="c", out="runs/c")
    Path("runs/torn/ledger").mkdir(parents=True)
    Path("runs/torn/ledger/000001.jsonl").write_text("{\n")
    Path("runs/notes").mkdir()

    torn, *found = tunekit.list_searches()
    assert (torn.status, torn.folder.name) == ("unreadable", "torn") and "damaged" in torn.error
    assert [each.folder.name for each in found] == ["z", "[b]", "c"]
    assert (found[0].value, found[0].test) == (first.best.value, first.best.test["score"])
    assert "runs/[b]" in printed("list") and len(json.loads(printed("list", "--json"))) == 4

    comparison = tunekit.compare("runs/z", "runs/[b]", "runs/c")
    assert comparison.same_data == [True, True, False]
    assert comparison.spaces == {"x": ["0 to 1", "0.5", "0 to 1"], "sleep": [None, "0", None]}
    assert comparison.winners["x"] == [first.best.params["x"], None, 0.1]
    assert [note.split()[:3] for note in comparison.notes] == [
        ["runs/c", "has", "other"],
        ["runs/c", "has", "another"],
    ]
    assert "0.1 (of 0 to 1)" in printed("compare", "runs/z", "runs/c")
    with pytest.raises(tunekit.UserError, match="at least two"):
        tunekit.compare("runs/z")


def test_logs_have_each_trials_output_scores_and_error():
    spec = small(space={"fault": "raise", "above": 0.5}, trials=2, try_first={"x": 0.9})
    tunekit.search(spec)
    first = [line.text for line in tunekit.logs("runs/test", trial=0)]
    assert "trial 0 epoch 2" in first and first[-1] == "complete"
    assert first[-2].startswith("epoch 2: score ")
    text = printed("logs", "runs/test")
    assert (
        "trial 1 | Traceback" in text and "[trial 1] failed: RuntimeError: it broke <here>" in text
    )
    lines = printed("logs", "runs/test", "--trial", "0", "--json").splitlines()
    assert [json.loads(line)["text"] for line in lines] == first
    with pytest.raises(tunekit.UserError, match="no trial 2; its trials are 0 to 1"):
        next(tunekit.logs("runs/test", trial=2))


def test_one_trial_is_stopped_while_its_log_is_followed_and_the_search_goes_on():
    space = {"fault": "hang later", "above": 0.8, "x": {"choice": [0.1, 0.9, 0.7]}}
    spec = small(space=space, sampler="grid", scheduler="none", concurrency=1, epochs=3)

    def stop_the_hanging_trial():
        def hanging():
            trials = tunekit.show("runs/test").trials if tunekit.list_searches() else []
            return [each for each in trials if each.params["x"] == 0.9 and each.epochs]

        [trial] = wait_for(hanging)
        lines = tunekit.logs("runs/test", trial.number, follow=True)
        next(line for line in lines if line.text.startswith("epoch 1"))
        tunekit.stop("runs/test", trial.number)
        return trial.number, [line.text for line in lines]

    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(stop_the_hanging_trial)
        result = tunekit.search(spec, ["search.trial_timeout=2m"])
    number, rest = stopping.result()
    stopped = result.trials[number]
    assert (stopped.state, stopped.epochs) == ("pruned", 1) and stopped.value
    assert rest[-1] == f"pruned: {stopped.caution}"
    assert "tunekit stop" in stopped.caution and result.counts()["complete"] == 2
    assert tunekit.search(spec, ["search.time=1h", "search.trials=4"]).trials[number].epochs == 1
    with pytest.raises(tunekit.UserError, match="is not running"):
        tunekit.stop("runs/test", 0)


@pytest.mark.parametrize("is_stored", [False, True])
def test_clean_frees_what_it_says_and_spares_the_winner_and_the_ledger(is_stored):
    place = Path("runs/test").resolve().as_uri() if is_stored else "runs/test"
    result = tunekit.search(spec := small("Heavy", scheduler="none"), out=place)
    record = contents("runs/test/ledger") | contents("runs/test/winner")
    weights = {file: file.stat().st_size for file in Path("runs/test").rglob("*epoch-*")}
    planned = tunekit.clean(place, dry_run=True)
    assert all(map(Path.exists, weights)) and len(planned.trials) == 2

    cleaned = tunekit.clean(place)
    gone = sum(size for file, size in weights.items() if not file.exists())
    assert cleaned.checkpoint_bytes == planned.checkpoint_bytes == gone > 2_000_000
    assert cleaned.kept == [result.best.number] and tunekit.show(place) == result
    assert contents("runs/test/ledger") | contents("runs/test/winner") == record
    assert "nothing" in printed("clean", place)
    assert [each.name for each in tunekit.list_searches(place.removesuffix("/test"))] == ["test"]
    assert any(line.text == "trial 1 epoch 2" for line in tunekit.logs(place))
    assert tunekit.search(spec, ["search.trials=4"], out=place).best.checkpoint


def test_a_function_whose_files_were_cleaned_is_trained_again_if_it_wins():
    Path("saving.py").write_text(SAVING)
    spec = small(trials=2, epochs=1, try_first={"x": 0.6}) | {"task": "saving.py:train"}
    tunekit.search(spec)
    assert tunekit.clean("runs/test").file_bytes == len("0.1")
    Path("runs/test/trials/0001/work/_/_/cwd/model.txt").unlink()
    Path("runs/test/winner/model.txt").unlink()
    tunekit.search(spec, ["search.confirm={top: 1, seeds: 2}"])
    assert Path("runs/test/winner/model.txt").read_text() == "0.6"


def test_a_lower_disk_limit_frees_a_finished_searchs_space():
    result = tunekit.search(spec := small("Heavy", scheduler="none"))
    assert with_checkpoints() == {0, 1, 2}
    assert tunekit.search(spec, ["search.disk=1MB"]).best == result.best
    assert with_checkpoints() == {result.best.number}


def test_clean_spares_the_trials_that_may_still_win_an_interrupted_search():
    tunekit.search(small("Heavy", scheduler="none"))
    [ledger] = Path("runs/test/ledger").iterdir()
    ledger.write_text("".join(ledger.read_text().splitlines(keepends=True)[:-2]))
    assert tunekit.show("runs/test").status == "interrupted"
    assert not tunekit.clean("runs/test").trials and with_checkpoints() == {0, 1, 2}
