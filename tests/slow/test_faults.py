"""Faults that need the real command, with a Ray of its own."""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from support import own_spec
from support.commands import TUNEKIT, epochs_so_far, run, start, survivors, wait_for, write_spec
from support.runs import all_agree
from support.trainers import true_score

pytestmark = pytest.mark.slow


def kill_when(condition, *arguments):
    process = start(*arguments)
    wait_for(condition)
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate(timeout=60)
    assert survivors(family) == []


def test_kills_in_the_confirmation_and_in_the_export():
    spec = own_spec("Dawdling", {"sleep": 0.2}, {}, confirm={"top": 2, "seeds": 2})
    arguments = "search", write_spec(spec), "--json"
    Path("dawdle").touch()
    kill_when(Path("runs/test/reruns/0003").exists, *arguments)
    kill_when(Path("exporting").exists, *arguments)
    assert not Path("runs/test/winner").exists()
    Path("dawdle").unlink()
    result = json.loads(run(*arguments).stdout)
    assert len(result["trials"]) == 6 and result["best"]["confirmed"]["seeds"] == [1, 2]
    assert [file.name for file in Path("runs/test/winner").iterdir()] == ["x.txt"]
    assert Path("tested.txt").read_text() == f"{result['best']['number']}\n"
    all_agree(result)


def test_stop_ends_an_endless_epoch_and_a_second_ctrl_c_ends_all():
    space = {"x": {"choice": [0.1, 0.9]}, "fault": "hang", "above": 0.5}
    process = start("search", write_spec(own_spec("Curve", space, {})))
    wait_for(lambda: epochs_so_far() == 3)
    assert f"process {process.pid} on" in run("search", "spec.yaml").stderr
    stopped = run("stop", "runs/test")
    assert stopped.returncode == 0 and "Best yet" in stopped.stdout
    assert "To resume:" in process.communicate(timeout=60)[1] and process.returncode == 143

    process = start(*shlex.split(stopped.stderr.partition("added:")[2])[1:])
    assert process.stderr.readline().startswith("Resuming")
    family = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGTERM)
    wait_for(lambda: os.killpg(process.pid, signal.SIGINT) or process.poll() is not None)
    process.communicate()
    assert process.returncode == 130 and survivors(family) == []


def test_two_searches_share_a_cache_and_a_database():
    short = "search.trials=3", "search.epochs=2", "search.concurrency=1", "--json"
    both = [start("search", "quickstart", "--out", out, *short) for out in "ab"]
    outputs = [process.communicate(timeout=600) for process in both]
    assert [process.returncode for process in both] == [0, 0], outputs
    for out, err in outputs:
        assert "behind" not in err
        all_agree(json.loads(out))


def test_a_disk_that_really_fills():
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    Path("small").mkdir()
    mount = "mount -t tmpfs -o size=6m none small"
    if subprocess.run([*own_mounts, *mount.split()], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small file system")
    search = f"{TUNEKIT} search {write_spec(own_spec('Heavy', trials=12))} --out small/s --json"
    script = f"{mount}; {search}; echo $?; mount -o remount,size=60m small; {search}"
    done = subprocess.run([*own_mounts, "sh", "-c", script], capture_output=True, text=True)
    status, result = done.stdout.splitlines()
    assert status == "1" and "the disk is full" in done.stderr and "Traceback" not in done.stderr
    trials = json.loads(result)["trials"]
    assert [t["value"] for t in trials] == [
        true_score(t["params"]["x"], t["epochs"]) for t in trials
    ]
    assert len(trials) == 12
