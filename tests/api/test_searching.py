import shutil
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import ROOT, own_spec
from support.runs import study_of
from support.trainers import true_score

import tunekit
from tunekit.ledger.events import EpochFinished
from tunekit.ledger.ledger import Ledger


def test_a_search_from_start_to_extension():
    epochs = []

    def watch(state, event):
        epochs.extend([event] if isinstance(event, EpochFinished) else [])

    spec = own_spec("Averaged", {"sleep": 0.05}, trials=12, epochs=9)
    result = tunekit.search(spec, watch=watch)
    best = min(result.trials, key=lambda trial: abs(trial.params["x"] - 0.7))
    assert result.baseline.params["x"] == 0.1 and result.baseline.epochs == 9
    assert result.counts().keys() == {"complete", "pruned"} and len(result.trials) == 12
    assert all(t.value == true_score(t.params["x"], t.epochs) for t in result.trials)
    assert (result.best.number, result.best.test) == (
        best.number,
        {"score": best.value, "epoch": 9},
    )
    assert Path(result.best.model_uri, "x.txt").read_text() == str(best.params["x"])
    ranked = [trial.params["x"] for trial in sorted(result.trials, key=lambda t: -t.value)]
    assert Path(result.best.model_uri, "others.txt").read_text() == str(ranked[1:6])
    assert len(epochs) == sum(trial.epochs for trial in result.trials)
    assert len({epoch.metrics["host"] for epoch in epochs}) == 2

    states = [trial.state for trial in result.trials]
    assert pq.read_table(result.folder / "trials.parquet")["state"].to_pylist() == states
    study = study_of(result.folder)
    assert [trial.state.name.lower() for trial in study.trials] == states
    assert study.best_params == {"x": best.params["x"]}

    assert tunekit.search(spec).trials == result.trials
    assert Path("tested.txt").read_text() == f"{best.number}\n"

    shutil.move(result.folder, "moved")
    assert tunekit.show("moved").trials == result.trials
    extended = tunekit.search(spec, ["search.trials=20"], out="moved")
    assert [t.params for t in extended.trials[:12]] == [t.params for t in result.trials]
    assert len(extended.trials) == 20 and extended.best.value >= result.best.value

    with pytest.raises(tunekit.UserError, match=r"search\.epochs was 9, and is now 4"):
        tunekit.search(spec, ["search.epochs=4"], out="moved")
    assert len(tunekit.search(spec, {"search.trials": 1}, out="moved", fresh=True).trials) == 1
    assert [len(tunekit.show(old).trials) for old in Path().glob("moved.*")] == [20]


def test_trials_fail_alone():
    faults = {"choice": [None, "init", "raise", "nan", "die"]}
    spec = own_spec("Curve", {"x": 0.5, "fault": faults}, sampler="grid", scheduler="none")
    result = tunekit.search(spec)
    assert [trial.state for trial in result.trials] == ["complete"] + ["failed"] * 4
    assert [trial.value for trial in result.trials[1:]] == [None] * 4
    assert "process died" in result.trials[4].error and result.best.number == 0


def test_a_process_whose_device_broke_gets_no_other_trial():
    space = {"x": {"choice": [0.1, 0.9, 0.2]}, "fault": "device", "above": 0.5}
    result = tunekit.search(own_spec("Curve", space, sampler="grid", concurrency=1, epochs=1))
    assert [trial.state for trial in result.trials] == ["complete", "failed", "complete"]


def test_a_trial_that_runs_out_of_memory_goes_on_with_more_micro_batches():
    space = {"x": 0.5, "needs": {"choice": [1, 4, 99]}}
    result = tunekit.search(own_spec("Hungry", space, sampler="grid", scheduler="none"))
    assert [trial.value for trial in result.trials] == [true_score(0.5, 3)] * 2 + [None]
    table = pq.read_table(result.folder / "trials.parquet")
    assert table["metrics.micro_batches"].to_pylist() == [1, 4, None]
    assert "out of memory" in result.trials[2].error


@pytest.mark.parametrize(
    ("spec", "overrides", "message"),
    [
        ("vad", ["resources.workers=2"], "should be 1, since"),
        ("active_learning", ["resources.workers=2"], "should be 1, since"),
        ("quickstart", ["resources.workers=2", "resources.gpus=0.5"], "for each of the workers"),
        ("quickstart", ["resources.gpus=1.5"], "or a whole number"),
        ("quickstart", ["resources.gpus=1", "resources.trials_per_gpu=2"], "is for gpus: auto"),
        ("quickstart", ["resources.gpus=99"], r"99 GPUs, but there are \d+ CPUs? and"),
    ],
)
def test_resources_that_cannot_be_had_are_refused(spec, overrides, message):
    with pytest.raises(tunekit.UserError, match=message):
        tunekit.search(spec, overrides)
    assert not Path(".cache").exists()


def test_a_misspelt_metric_stops_the_search_at_once():
    with pytest.raises(tunekit.SearchFailed, match="it has score") as failure:
        tunekit.search(own_spec("Curve", metric="scoer", trials=30, concurrency=1))
    assert len(failure.value.result.trials) == 1


def test_a_trainer_can_end_early_and_only_kept_trials_get_pictures():
    result = tunekit.search(own_spec("Impatient", trials=9, epochs=9))
    assert {trial.epochs for trial in result.trials if trial.state == "complete"} == {2}
    kept = sorted(result.trials, key=lambda trial: -trial.value)[:3]
    drawn = {str(file.relative_to(result.folder)) for file in result.folder.rglob("*.png")}
    assert drawn == {f"trials/{t.number:04}/pictures/epoch_{t.epochs}.png" for t in kept}


def test_a_project_can_be_moved_and_its_modules_never_stay_in_the_driver(monkeypatch):
    Path("old/lib").mkdir(parents=True)
    Path("old/lib/far.py").write_text("SCORE = 3")
    Path("old/optuna.py").write_text("raise ImportError('a neighbour')")
    Path("old/mine.py").write_text("import far\ndef objective(params): return far.SCORE")
    spec = own_spec("", trials=1, epochs=1) | {"task": "mine.py:objective"}
    monkeypatch.chdir("old")
    tunekit.search(spec, ["runtime.env.PYTHONPATH=lib"])
    assert not {"mine", "far"} & sys.modules.keys() and str(Path.cwd()) not in sys.path
    Path.cwd().rename("../new")
    assert len(tunekit.search(spec, ["runtime.env.PYTHONPATH=lib", "search.trials=2"]).trials) == 2


def test_the_best_epoch_is_kept_and_tested_and_a_failed_export_can_be_repeated():
    spec = own_spec("Tested", {"fault": "peak early"}, trials=1, epochs=4)
    Path("full disk").touch()
    with pytest.raises(tunekit.SearchFailed, match="OSError: no room"):
        tunekit.search(spec)
    Path("full disk").unlink()
    best = tunekit.search(spec).best
    assert (best.value, best.epoch, best.test["epoch"]) == (0, 2, 2)
    assert list(best.checkpoint.parent.glob("*.pt")) == [best.checkpoint]
    assert Path("tested.txt").read_text() == "0\n"


def test_a_failed_export_leaves_the_earlier_one():
    spec = own_spec("Dawdling", {"x": {"choice": [0.3, 0.7]}}, trials=1)
    exported = Path("runs/test/winner")
    tunekit.search(spec)
    Path("full disk").touch()
    with pytest.raises(tunekit.SearchFailed, match="OSError: no room") as failure:
        tunekit.search(spec, ["search.trials=2"])
    assert (exported / "x.txt").read_text() == "0.3" and not failure.value.result.best.model_uri
    Path("full disk").unlink()
    assert tunekit.search(spec, ["search.trials=2"]).best.number == 1
    assert (exported / "x.txt").read_text() == "0.7"
    assert list(exported.parent.glob("*winner")) == [exported]


def test_why_a_search_ended_early_is_kept_until_it_is_extended():
    spec = own_spec("Curve", {"x": {"choice": [0.5, 0.7]}}, trials=5, target=0.1, concurrency=1)
    reason = "score reached search.target"
    assert tunekit.search(spec).ended_early == reason == tunekit.search(spec).ended_early
    assert reason in tunekit.show("runs/test").report.read_text()
    higher = tunekit.search(spec, ["search.target=2"])
    assert higher.ended_early == "every configuration has been tried"
    assert tunekit.search(spec, ["search.target=3", "search.trials=2"]).ended_early is None


def test_the_time_budget_ends_even_an_epoch_that_hangs(monkeypatch):
    def elapsed(ledger, real=Ledger.elapsed):
        """An hour passes once the first trial is complete and the second hangs."""
        trials = ledger.state.trials if hasattr(ledger, "state") else []
        is_stuck = len(trials) == 2 and trials[0].state == "complete" and Path("hanging").exists()
        return real(ledger) + (3600 if is_stuck else 0)

    monkeypatch.setattr(Ledger, "elapsed", elapsed)
    space = {"x": {"choice": [0.1, 0.9]}, "fault": "hang", "above": 0.5}
    result = tunekit.search(own_spec("Tested", space, trials=None, time="1h"))
    assert [(t.state, t.epochs) for t in result.trials] == [("complete", 3), ("pruned", 0)]
    assert result.best.test is not None


def test_a_function_is_stopped_early_but_never_paused():
    result = tunekit.search(own_spec("reporting", trials=15, epochs=9, concurrency=1))
    assert result.counts().keys() == {"complete", "pruned"} and result.baseline.epochs == 9
    assert {trial.epochs for trial in result.trials if trial.state == "pruned"} <= {1, 3}
    assert result.trials[result.best.number].state == "complete"


@pytest.mark.parametrize(("concurrency", "threads"), [(2, 1), (1, 2)])
def test_a_trial_runs_in_its_own_folder_with_its_share_of_threads(concurrency, threads):
    spec = own_spec("surroundings", trials=2, concurrency=concurrency)
    result = tunekit.search(spec, ["runtime.env.GREETING=a secret"])
    assert result.best.metrics["threads"] == threads
    assert (result.folder / f"winner/from-trial-{result.best.number}.txt").read_text() == "A SECRET"
    assert not list(Path().glob("from-trial-*"))
    assert not any(b"a secret" in f.read_bytes() for f in result.folder.rglob("*") if f.is_file())


@pytest.mark.slow
@pytest.mark.parametrize("example", ["class_trainer", "function_trainer"])
def test_the_examples_beat_their_baselines(example):
    # With one trial at a time, what is proposed does not depend on which trial ends first.
    alone = ["tracking=false", "search.concurrency=1", "resources.cpus=1"]
    result = tunekit.search(ROOT / "examples" / example / "search.yaml", alone)
    assert "failed" not in result.counts()
    assert abs(result.best.value - result.baseline.value) > 0.03


def test_the_example_of_own_parts_searches_their_settings():
    result = tunekit.search(ROOT / "examples/own_parts/search.yaml", ["tracking=false"])
    assert "failed" not in result.counts() and result.best.metrics["acc1"] > 0.9
    assert result.best.metrics.keys() > {"worst_recall", "largest_weight", "train_loss/early"}
    assert len({trial.params["loss"]["gamma"] for trial in result.trials}) == 9


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import missing_package", r"(?s)mine\.py.*line 1.*No module named 'missing_package'"),
        ("def Trainer(:", "SyntaxError"),
        ("import tunekit; tunekit.search('quickstart')", "if __name__ == '__main__'"),
        ("class Traner: ...", "did you mean 'Traner'"),
        ("class Trainer: ...", "lacks the methods step, state_dict, load_state_dict"),
        ("def Trainer(): ...", r"a function of \(params\)"),
    ],
)
def test_a_broken_trainer_is_refused_before_anything_is_written(source, message):
    Path("mine.py").write_text(source)
    with pytest.raises(tunekit.SpecError, match=message):
        tunekit.search(own_spec("", tracking={}) | {"task": "mine.py:Trainer"})
    assert [file.name for file in Path().iterdir() if file.name != "__pycache__"] == ["mine.py"]


def test_a_folder_of_other_files_is_never_touched():
    Path("thesis").mkdir()
    Path("thesis/draft.txt").touch()
    with pytest.raises(tunekit.UserError, match="holds other files"):
        tunekit.search(own_spec("plain"), out="thesis", fresh=True)
    assert [file.name for file in Path("thesis").iterdir()] == ["draft.txt"]
