"""The commands that come before a search."""

import json
import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest
from PIL import Image
from support import ROOT, own_spec
from support.building import TINY, part
from support.commands import run, start, wait_for, write_spec
from support.images import class_folders
from support.runs import artifacts, mirrored

import tunekit
from tunekit.driver.specs import fit_defaults, prepare, read_spec

pytestmark = pytest.mark.usefixtures("shared_cache")


def classification(**space):
    search = {"trials": 6, "epochs": 3}
    return {"task": "classification", "space": space, "search": search, "resources": {"cpus": 1}}


def test_init_fits_the_spec_to_the_data_and_never_overwrites():
    photos = class_folders(Path("my: #photos"), count=8, labels=["blue", "two\nlines"])
    class_folders(photos, count=60, labels=["red"])
    file = tunekit.init("classification", data=photos, out="specs/mine.yaml")
    spec = read_spec(file)
    assert spec.data.path == str(photos.resolve()) and "../my" in file.read_text()
    assert spec.goal.metric == "macro_f1" and spec.space.extremes("balanced") == [False, True]
    assert spec.space.baseline()["backbone"] == "auto" and spec.search.scheduler == "stages"
    with pytest.raises(tunekit.UserError, match="exists"):
        tunekit.init("classification", out=file)
    with pytest.raises(tunekit.UserError, match="did you mean 'classification'"):
        tunekit.init("clasification")


@pytest.mark.usefixtures("fork_servers")
def test_init_accounts_for_every_file_and_saves_a_preview():
    class_folders(Path("photos"), count=4)
    Path("photos/expenses.xlsx").touch()
    done = run("init", "classification", "--data", "photos")
    assert "Not used: 1 .xlsx" in done.stderr and "13 files: 12 .png, 1 .xlsx" in done.stdout
    assert "# Unused: 1 .xlsx" in Path("photos.yaml").read_text()
    assert "runs/photos.preview.png" in done.stdout
    assert Image.open("runs/photos.preview.png").width > 500


def test_init_names_the_spec_after_an_archive():
    archive = shutil.make_archive("my.photos", "gztar", class_folders(Path("set"), count=4))
    assert tunekit.init("classification", data=archive) == Path("my.photos.yaml")


def test_a_preview_that_cannot_be_written_is_only_a_warning(caplog):
    Path("runs").touch()
    photos = class_folders(Path("photos"), count=4)
    assert tunekit.init("classification", data=photos).exists()
    assert "give another --preview" in caplog.text
    with pytest.raises(tunekit.UserError, match=r"should end in \.png"):
        tunekit.init("classification", data=photos, out="other.yaml", preview="sheet.doc")


@pytest.mark.usefixtures("no_downloads")
def test_a_search_finds_the_store_that_init_built(caplog):
    caplog.set_level("INFO", "tunekit")
    file = tunekit.init("classification", data=class_folders(Path("photos"), count=8))
    prepare(fit_defaults(read_spec(file)))
    assert caplog.text.count("Decoding") == 1


@pytest.mark.usefixtures("fork_servers")
def test_check_describes_the_data_overfits_and_estimates():
    class_folders(Path("set/train"), count=20)
    class_folders(Path("set/val"), count=5, first=18)
    Path("set/train/red/broken.png").touch()
    space = TINY | {"dropout": {"uniform": [0.4, 0.6]}, "freeze": {"choice": ["none", "all"]}}
    done = run("check", write_spec(classification(**space)), "--data", "set")
    assert done.returncode == 0, done.stderr
    lines = dict(line.split(maxsplit=1) for line in done.stdout.splitlines())
    assert "broken.png" in lines["Unreadable"] and lines["Leaks"].startswith("6 val images")
    assert lines["Sizes"].endswith("20 pixels") and "1.0 times" in lines["Imbalance"]
    assert "the loss fell" in lines["Training"] and "for 6 trials" in lines["Time"]
    assert lines["Next"].endswith("search spec.yaml --data set")
    assert lines["Files"] == "76 files: 76 .png" and lines["Left"].endswith("nothing")
    assert lines["Preview"].startswith("runs/spec-set.preview.png")
    assert [file.name for file in Path("runs").iterdir()] == ["spec-set.preview.png"]


@pytest.mark.usefixtures("fork_servers")
def test_check_exits_with_1_for_a_model_that_cannot_learn():
    spec = classification(model=part("Net", fault="detached head"), image_size=16)
    done = run("check", write_spec(spec), "--json")
    assert done.returncode == 1 and "no gradient reaches" in done.stderr
    assert json.loads(done.stdout)["estimate"] is None


@pytest.mark.usefixtures("fork_servers")
def test_check_learns_from_a_short_trial_what_own_parts_give():
    parts = {"model": part("Net"), "dataset": part("Blobs"), "metric": part("counted")}
    goal = ["search.metric=score", "search.mode=max"]
    assert "did you mean 'scored'" in tunekit.check(classification(**parts), goal).problem


@pytest.mark.usefixtures("fork_servers")
def test_check_runs_an_epoch_of_ones_own_trainer():
    spec = own_spec("Curve", {"sleep": 0.5}, trials=2000, epochs=4, scheduler="none", concurrency=1)
    found = tunekit.check(spec)
    assert found.training.startswith("the first epoch gave score 0.32")
    assert found.estimate.seconds >= 2000 * 4 * 0.5 and found.estimate.trials == 2000
    assert "it broke <here>" in tunekit.check(spec, ["space.fault=raise"]).problem


@pytest.mark.usefixtures("fork_servers")
def test_lr_find_saves_a_plot_and_prints_what_can_be_pasted():
    Path("spec.yaml").write_text(
        f"task: classification\nspace:\n  model: {part('Net')['name']}\n  image_size: 16\n"
    )
    done = run("lr-find", "spec.yaml")
    assert done.returncode == 0, done.stderr
    Path("spec.yaml").write_text(Path("spec.yaml").read_text() + done.stdout)
    low, high = read_spec("spec.yaml").space.extremes("lr")
    assert 1e-5 < low < high < 1 and Image.open("runs/spec-lr.png").width > 500
    with pytest.raises(tunekit.UserError, match="built-in task's loop"):
        tunekit.lr_find(own_spec("Curve"))


@pytest.mark.usefixtures("fork_servers")
def test_train_is_tracked_and_illustrated():
    result = tunekit.train(ROOT / "examples/own_parts/sequences.yaml").to_dict()
    client, _, [child] = mirrored(result)
    assert result["best"]["test"]["acc1"] > 0.8
    assert artifacts(client, child, "pictures") == {"pictures/confusion.png"}
    assert child.data.metrics.keys() > {"step/loss", "step/lr", "step/seconds/data"}


@pytest.mark.slow
def test_train_starts_no_ray_and_resumes_after_each_kind_of_stop():
    spec = own_spec("Tested", {"sleep": 0.2}, epochs=30) | {"training": {"checkpoint_every": 4}}
    arguments = "train", write_spec(spec), "--json"
    for number, epoch, status in [(signal.SIGINT, 3, 130), (signal.SIGKILL, 12, -9)]:
        process = start(*arguments)
        log = Path("runs/test-train/trials/0000/output.log")
        wait_for(lambda log=log, n=epoch: log.exists() and f"epoch {n}\n" in log.read_text())
        family = psutil.Process(process.pid).children(recursive=True)
        assert family and all("tunekit.engine.host" in each.cmdline() for each in family)
        assert "raylet" not in Path(f"/proc/{process.pid}/maps").read_text()
        os.killpg(process.pid, number)
        process.communicate(timeout=60)
        assert process.returncode == status
        wait_for(lambda family=family: not any(map(is_alive, family)))
    [trial] = json.loads(run(*arguments).stdout)["trials"]
    assert (trial["state"], trial["epochs"], trial["params"]["x"]) == ("complete", 30, 0.1)
    assert len(log.read_text().splitlines()) <= 32


@pytest.mark.usefixtures("fork_servers")
def test_a_trial_whose_process_dies_goes_on_from_its_checkpoint():
    result = tunekit.train(own_spec("Curve", {"fault": "die once"}, epochs=4))
    log = (result.folder / "trials/0000/output.log").read_text()
    assert result.trials[0].state == "complete" and (result.folder / "winner/died").exists()
    assert log.count("epoch 2") == 1


@pytest.mark.usefixtures("fork_servers")
def test_a_failed_trial_keeps_its_checkpoint():
    with pytest.raises(tunekit.SearchFailed) as failure:
        tunekit.train(own_spec("Curve", {"fault": "nan"}))
    assert (failure.value.result.folder / "trials/0000/epoch-1.pt").exists()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
