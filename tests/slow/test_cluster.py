"""Searches on several Ray nodes with logical GPUs, whose workers cannot see the driver's disk."""

import json
import shutil
import subprocess
import sys
import time
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from pyarrow.fs import FileSelector, copy_files
from support import HABITS, copy_trainers_for_logical_gpus, own_spec
from support.building import PARTS, TINY
from support.cases import CASES
from support.clusters import Cluster, can_hide_folders, kill_family, s3_client, s3_server
from support.commands import run, start, wait_for, write_spec
from support.images import class_folders
from support.runs import artifacts, mirrored
from support.trainers import true_score
from support.videos import write_files
from support.ways import HEAVY, LIGHT, check_scores_and_files

from tunekit.ledger.events import EpochFinished, JobStarted
from tunekit.ledger.log import LedgerReader
from tunekit.tasks.registry import BUILT_IN, load_predictor

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def s3():
    with s3_server() as env:
        yield env


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if not can_hide_folders():
        pytest.skip("it needs mount namespaces")
    with closing(Cluster(hidden=tmp_path_factory.getbasetemp())) as cluster:
        cluster.start_head(cluster.folder / "storage")
        cluster.add_worker("one", cpus=1, gpus=1, accelerator="A10G")
        cluster.add_worker("two", cpus=2, gpus=2)
        yield cluster


@pytest.fixture(autouse=True)
def on_the_head(cluster, s3, monkeypatch):
    for name, value in (cluster.env | s3 | {"RAY_ADDRESS": cluster.address}).items():
        monkeypatch.setenv(name, value)
    copy_trainers_for_logical_gpus()


def mine(trainer, *arguments, **search):
    return own_spec(trainer, *arguments, **search) | {"task": f"mine.py:{trainer}"}


def search(spec, *arguments, command="search"):
    done = run(command, write_spec(spec), "--json", *arguments)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert not [trial["error"] for trial in result["trials"] if trial["error"]], done.stderr
    return result | {"log": done.stderr}


def events(folder, kind=EpochFinished):
    return [event for event in LedgerReader(Path(folder, "ledger")).read() if type(event) is kind]


def stored(s3, prefix):
    found = s3_client(s3).get_file_info(FileSelector(f"bucket/{prefix}", True, True))
    return {info.path.removeprefix(f"bucket/{prefix}/") for info in found if info.is_file}


def downloaded(s3, prefix):
    Path(folder := f"copy-{time.monotonic_ns()}", "ledger").mkdir(parents=True)
    if stored(s3, f"{prefix}/ledger"):
        copy_files(f"bucket/{prefix}/ledger", f"{folder}/ledger", source_filesystem=s3_client(s3))
    return folder


def test_the_test_nodes_listen_on_loopback_alone(cluster):
    assert cluster.listening_hosts() == {"127.0.0.1"}


@pytest.mark.parametrize("task", BUILT_IN)
def test_each_task_runs_on_a_node_that_fetches_its_data(task, cluster):
    space = CASES[task].small | {"lr": {"choice": [1e-3, 2e-3]}}
    settings = [f"{key}={value}" for key, value in CASES[task].short.items()]
    if task == "vad":
        write_files({f"{k}/{n}.npy": (40, 8) for k in ("normal", "anomalous") for n in range(6)})
        settings += ["--data", "data"]
    spec = {"name": task, "task": task, "space": space, "tracking": False}
    result = search(spec, *settings, "search.epochs=2", "resources={gpus: 0, cpus: 2}")
    assert len(result["trials"]) == 2
    assert load_predictor(result["best"]["model_uri"]).model
    assert list(Path(result["folder"]).glob("trials/*/pictures/*.png"))
    data = "videos/*" if task == "vad" else "images/*"
    assert list(cluster.cache("two").glob(data)) and not list(cluster.cache("one").glob(data))


@pytest.mark.parametrize("way", LIGHT | HEAVY)
def test_each_way_of_bringing_code_runs_on_nodes_that_cannot_see_it(way):
    spec = (LIGHT | HEAVY)[way].spec(trials=4) | {"resources": {"gpus": 0, "cpus": 1}}
    result = search(spec)
    check_scores_and_files(result)
    assert all(event.node for event in events(result["folder"]))


def test_a_closure_runs_on_nodes_that_cannot_see_it():
    LIGHT["function"].spec()
    Path("main.py").write_text(
        "import json, tunekit\nfrom functions import pausing\n"
        "spec = json.load(open('spec.yaml')) | {'task': lambda p, context: pausing(p, context)}\n"
        "print(json.dumps(tunekit.search(spec).to_dict()))"
    )
    write_spec(LIGHT["function"].spec(trials=4) | {"resources": {"gpus": 0, "cpus": 1}})
    check_scores_and_files(json.loads(subprocess.check_output([sys.executable, "main.py"])))


def test_a_command_sees_only_its_own_gpu():
    Path("gpus.sh").write_text('echo "gpus: $(echo $CUDA_VISIBLE_DEVICES | tr , " " | wc -w)"')
    spec = {"command": "sh gpus.sh {x}", "space": {"x": {"choice": [1, 2]}}, "tracking": False}
    spec["search"] = {"metric": "gpus", "mode": "max"}
    for gpus in (0, 1):
        result = search(spec, f"resources.gpus={gpus}", f"name=with-{gpus}")
        assert [trial["value"] for trial in result["trials"]] == [gpus, gpus]


def test_a_gpu_that_cannot_be_used_fails_the_search_with_the_remedy(cluster):
    spec = write_spec(own_spec("Curve", trials=30))
    done = run("search", spec, "resources.accelerator=A10G", "--json")
    assert done.returncode == 1 and "resources.gpus=0" in done.stderr
    assert len(json.loads(done.stdout)["trials"]) == 1


def test_a_trial_s_own_files_and_runs_follow_it_from_node_to_node(cluster, s3):
    Path("moving.py").write_text(HABITS.read_text() + MOVING)
    spec = own_spec("", {"x": {"choice": [1, 2, 3]}}, {}, scheduler="none", trials=3, epochs=3)
    spec |= {"task": "moving.py:Moving", "resources": {"gpus": 0, "cpus": 1}}
    place = "--out", "s3://bucket/moving"
    process = start("search", write_spec(spec), *place, "runtime.env.PAUSE=600")
    wait_for(lambda: len(events(downloaded(s3, "moving"))) == 3)
    process.terminate()
    process.communicate(timeout=60)
    for folder in (".cache/searches", cluster.cache("one") / "jobs", cluster.cache("two") / "jobs"):
        shutil.rmtree(folder)
    result = search(spec, *place, "runtime.env.PAUSE=0")
    assert sorted(trial["value"] for trial in result["trials"]) == [3, 6, 9]
    lines = s3_client(s3).open_input_file("bucket/moving/winner/epochs.txt").read()
    assert lines == b"3\n" * 3
    client, _, children = mirrored(result)
    for child in children:
        points = client.get_metric_history(child.info.run_id, "own")
        assert sorted(point.step for point in points) == [1, 2, 3]


MOVING = """
import mlflow

class Moving(Remembering):
    def step(self):
        time.sleep(self.state["epoch"] and float(os.environ["PAUSE"]))
        mlflow.log_metric("own", 1, step=self.state["epoch"] + 1)
        return super().step()
"""


def test_code_data_packages_and_variables_reach_trials_that_each_see_one_gpu(cluster):
    with zipfile.ZipFile("seven-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("seven.py", "VALUE = 7")
        wheel.writestr(
            "seven-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: seven\nVersion: 1"
        )
        wheel.writestr("seven-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("seven-1.dist-info/RECORD", "")
    Path("lib").mkdir()
    Path("lib/far.py").write_text("VALUE = 3")
    Path("numbers.txt").write_text("5")
    Path("placed.py").write_text(PLACED)
    runtime = {"pip": [wheel.filename], "env": {"PYTHONPATH": "lib", "KEY": "open sesame"}}
    spec = mine("Placed", {"sleep": 1}, {}, trials=9) | {"task": "placed.py:Placed"}
    result = search(spec | {"runtime": runtime}, "--data", "numbers.txt")
    epochs = events(result["folder"])
    assert {epoch.metrics["product"] for epoch in epochs} == {7 * 3 * 5 * len("open sesame")}
    places = {(epoch.node, epoch.metrics["gpu"], epoch.metrics["host"]) for epoch in epochs}
    assert len({place[:2] for place in places}) == 3 == len(places)
    client, _, children = mirrored(result)
    assert artifacts(client, children[result["best"]["number"]]) == {"checkpoint", "output.log"}
    assert "the key is ***" in Path(result["folder"], "trials/0000/output.log").read_text()
    written = [*Path("runs").rglob("*"), *Path("mlruns").rglob("*"), Path("mlflow.db")]
    assert not any(b"sesame" in file.read_bytes() for file in written if file.is_file())


PLACED = """
import os
import far, seven
from mine import Curve

class Placed(Curve):
    def step(self):
        print("the key is", os.environ["KEY"])
        product = seven.VALUE * far.VALUE * int(self.context.data.read_text())
        gpu = int(os.environ["CUDA_VISIBLE_DEVICES"])
        return super().step() | {"gpu": gpu, "product": product * len(os.environ["KEY"])}
"""


@pytest.mark.parametrize(
    ("asked", "told"),
    [
        ("gpus=3", "1 CPU and 3 GPUs"),
        ("accelerator=H100", "1 GPU (H100)"),
        ("workers=4", "4 workers of 1 CPU and 1 GPU"),
    ],
)
def test_what_the_cluster_lacks_is_refused(asked, told):
    done = run("search", write_spec(mine("Curve")), f"resources.{asked}")
    assert done.returncode == 2 and told in done.stderr
    assert "has 1 node with 2 CPUs and 2 GPUs (T4)" in done.stderr and not Path("runs").exists()


def test_a_wrong_port_or_bucket_is_refused(cluster):
    spec, dashboard = write_spec(mine("Curve")), f"127.0.0.1:{cluster.ports['dashboard']}"
    assert "Ray's own port" in run("search", spec, "--address", dashboard).stderr
    assert run("search", spec, "--out", "s3://no-bucket/x").returncode == 2


def test_a_node_joins_and_is_taken_away_and_nothing_is_lost(cluster, s3):
    spec = mine("Tested", {"sleep": 1}, trials=16, epochs=9, scheduler="none")
    process = start("search", write_spec(spec), "--out", "s3://bucket/spot", "--json")
    wait_for(lambda: events(downloaded(s3, "spot")))
    cluster.add_worker("spot", cpus=1, gpus=1)
    wait_for(lambda: list(cluster.cache("spot").glob("jobs/*/trials/*/epoch-[3-6].pt")))
    kill_family(cluster.nodes["spot"])
    out, log = process.communicate(timeout=400)
    assert process.returncode == 0 and "1 node joined" in log and "1 node left" in log, log
    trials, copy = (result := json.loads(out))["trials"], downloaded(s3, "spot")
    assert [trial["value"] for trial in trials] == [true_score(t["params"]["x"], 9) for t in trials]
    assert len(trials) == 16 and len(events(copy)) == (16 + 4) * 9
    [resumed] = [job for job in events(copy, JobStarted) if job.start]
    assert len({epoch.node for epoch in events(copy) if epoch.trial == resumed.trial}) == 2
    files = stored(s3, "spot")
    assert result["best"]["confirmed"] and "reruns/0004/output.log" in files
    assert sum(Path(name).name.startswith("epoch-9.") for name in files) == 16
    assert sum(name.endswith(".pt") for name in files) == 16 and "winner/x.txt" in files
    assert result["best"]["checkpoint"].startswith("s3://bucket/spot/trials/")


def test_a_search_on_s3_survives_its_driver_s_machine(s3, monkeypatch):
    class_folders(Path("photos"), count=12)
    for file in Path("photos").glob("*/*"):
        copy_files(str(file), f"bucket/{file}", destination_filesystem=s3_client(s3))
    shutil.rmtree("photos")
    space = TINY | {"image_size": 16, "batch_size": 8, "lr": {"loguniform": [1e-4, 1e-2]}}
    space |= {"hooks": f"{PARTS}:Slow"}
    spec = {"task": "classification", "space": space, "search": {"trials": 6, "concurrency": 1}}
    spec |= {"resources": {"gpus": 0}}
    login = f"dummy:{s3['AWS_SECRET_ACCESS_KEY'].replace('/', '%2F')}@"
    places = "--data", f"s3://{login}bucket/photos", f"search.storage=s3://{login}bucket/runs"
    process = start("search", write_spec(spec), *places, "runtime.env.PAUSE=900")
    wait_for(lambda: len(events(downloaded(s3, "runs/spec-photos"))) > 3, 300)
    monkeypatch.setenv("TUNEKIT_CACHE", str(Path("another machine").resolve()))
    places += ("runtime.env.PAUSE=0",)
    assert "another search is running" in run("search", "spec.yaml", *places).stderr
    kill_family(process)
    before = events(downloaded(s3, "runs/spec-photos"))
    shown = json.loads(run("show", "s3://bucket/runs/spec-photos", "--json").stdout)
    assert shown["best"] and shown["status"] != "finished"

    monkeypatch.delenv("RAY_ADDRESS")
    result = search(spec, *places, "tracking.uri=sqlite:///another.db")
    after = events(copy := downloaded(s3, "runs/spec-photos"))
    assert len(result["trials"]) == 6 and after[: len(before)] == before
    assert len(after) <= sum(trial["epochs"] for trial in result["trials"]) + 2
    client, _, children = mirrored(result)
    assert "checkpoint" in artifacts(client, children[result["best"]["number"]])
    written = [*Path(copy).rglob("*.jsonl"), Path("another.db")]
    assert not any(b"dummy" in file.read_bytes() for file in written)


def test_ranks_on_two_nodes_train_as_one_and_outlive_a_death():
    spec = mine("Ranked", trials=1, epochs=4, confirm=False) | {
        "resources": {"workers": 3, "gpus": 0}
    }
    result = search(spec)
    epochs = events(result["folder"])
    assert [epoch.metrics["sum_of_ranks"] for epoch in epochs] == [0 + 1 + 2] * 4
    assert [job.start for job in events(result["folder"], JobStarted)] == [0, 2]
    assert result["best"]["value"] == true_score(0.1, 4) and result["best"]["test"]


def test_an_error_on_any_rank_fails_its_trial_alone():
    space = {"x": {"choice": [0.9, 0.2]}, "fault": "raise", "above": 0.5}
    spec = mine("Ranked", space, sampler="grid", epochs=2) | {
        "resources": {"workers": 2, "gpus": 0}
    }
    first, second = json.loads(run("search", write_spec(spec), "--json").stdout)["trials"]
    assert first["error"] == "RuntimeError: it broke <here> (rank 1)"
    assert second["value"] == true_score(0.2, 2)


def test_a_built_in_task_trains_on_two_ranks_through_ray():
    space = TINY | {"image_size": 16, "batch_size": 64, "augment": "none", "optimizer": "sgd"}
    spec = {"task": "classification", "space": space, "search": {"epochs": 2}, "tracking": False}
    result = search(spec, "resources={workers: 2, gpus: 0}", command="train")
    first, second = events(result["folder"])
    assert second.metrics["val_loss"] < first.metrics["val_loss"] and result["best"]["model_uri"]
