"""Signals as terminals and batch systems send them, and stops before the first trial."""

import json
import os
import pty
import shutil
import signal
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
from support import own_spec
from support.clusters import Cluster
from support.commands import TUNEKIT, epochs_so_far, run, start, survivors, wait_for, write_spec
from support.runs import all_agree, mirrored

import tunekit

pytestmark = pytest.mark.slow

PROMPT_SECONDS = 45
"""Less than the minute for which Ray waits for processes that are gone."""
WRAPPER = """
import os, subprocess

def f(params, context):
    context.report({"score": params["x"]})
    if params["x"] != 0.1 and os.path.exists(params["slow"]):
        subprocess.run(["sleep", "600"], check=True)
"""
SLOW_IMPORT = """
import time
from pathlib import Path
from tunekit.data.parallel import map_ahead

for _ in map_ahead(time.sleep, [0, 0, 600, 600, 600], 2, processes=True):
    Path(__file__).with_name("preparing").touch()
"""


def family_of(process):
    return psutil.Process(process.pid).children(recursive=True)


def running(process, name):
    with suppress(psutil.NoSuchProcess):
        return [member for member in family_of(process) if member.name() == name]
    return []


def terminate(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.terminate()


def wrapper_spec():
    Path("slow").touch()
    Path("mine.py").write_text(WRAPPER)
    space = {"slow": str(Path("slow").resolve())}
    spec = own_spec("", space, {}, trials=3, epochs=2, confirm=False, scheduler="none")
    return write_spec(spec | {"task": "mine.py:f"})


def test_sigterm_to_every_process_is_a_clean_stop_in_any_order():
    arguments = "search", wrapper_spec(), "--json"
    for driver_is_last in (True, False):
        process = start(*arguments)
        wait_for(lambda process=process: running(process, "sleep"))
        wait_for(Path("runs/test/tracking.json").exists)
        driver, family = psutil.Process(process.pid), family_of(process)
        if driver_is_last:
            scripts = running(process, "sleep")
            terminate(scripts)
            assert survivors(scripts) == []
            time.sleep(0.2)
        terminate([*family, driver] if driver_is_last else [driver, *family])
        out, err = process.communicate(timeout=PROMPT_SECONDS)
        assert process.returncode == 143 and "Traceback" not in err and "Trying" not in err, err
        assert survivors(family) == []
        result = json.loads(out)
        assert "failed" not in {trial["state"] for trial in result["trials"]}
        assert mirrored(result)[1].info.status == "KILLED"
    Path("slow").unlink()
    all_agree(json.loads(run(*arguments).stdout))


def test_sigterm_that_ends_the_cluster_too_is_a_prompt_stop(monkeypatch):
    with closing(Cluster()) as cluster:
        cluster.start_head(str(Path("storage").resolve()))
        cluster.add_worker("worker", gpus=0)
        for name, value in cluster.env.items():
            monkeypatch.setenv(name, value)
        process = start("search", wrapper_spec(), "--address", cluster.address)
        wait_for(lambda: running(cluster.nodes["worker"], "sleep"))
        wait_for(Path("runs/test/tracking.json").exists)
        family = family_of(process)
        terminate([each for node in cluster.nodes.values() for each in family_of(node)])
        time.sleep(0.3)
        terminate([*family, psutil.Process(process.pid)])
        _, err = process.communicate(timeout=PROMPT_SECONDS)
    assert process.returncode == 143 and "Traceback" not in err, err
    assert survivors(family) == []
    result = tunekit.show("runs/test")
    assert result.status == "interrupted" and "failed" not in result.counts()
    assert mirrored(result.to_dict())[1].info.status == "KILLED"


def test_a_closed_terminal_is_a_clean_stop_unless_under_nohup():
    arguments = [TUNEKIT, "train", write_spec(own_spec("Curve", {"sleep": 0.1}, epochs=10_000))]
    folder = "runs/test-train"
    terminal, theirs = pty.openpty()
    process = subprocess.Popen(arguments, preexec_fn=lambda: os.login_tty(theirs))
    os.close(theirs)
    wait_for(lambda: os.read(terminal, 2**16) and epochs_so_far(folder))
    family = family_of(process)
    os.close(terminal)
    assert process.wait(PROMPT_SECONDS) == 129 and survivors(family) == []
    assert '"outcome": "interrupted"' in Path(folder, "ledger/000001.jsonl").read_text()

    before, quiet = epochs_so_far(folder), subprocess.DEVNULL
    process = subprocess.Popen([shutil.which("nohup"), *arguments], stdout=quiet, stderr=quiet)
    wait_for(lambda: epochs_so_far(folder) > before)
    process.send_signal(signal.SIGHUP)
    wait_for(lambda: epochs_so_far(folder) > before + 10, PROMPT_SECONDS)
    process.terminate()
    assert process.wait(PROMPT_SECONDS) == 143


@pytest.mark.parametrize("how", ["stop", "SIGTERM", "SIGKILL"])
def test_a_preparation_can_be_stopped_and_leaves_no_worker(how):
    Path("mine.py").write_text(SLOW_IMPORT)
    process = start("search", write_spec(own_spec("", {}, {}) | {"task": "mine.py:f"}), "--fresh")
    wait_for(Path("preparing").exists)
    family = family_of(process)
    if how == "stop":
        stopped = run("stop", "runs/test", "--json")
        assert json.loads(stopped.stdout)["status"] == "interrupted"
    else:
        process.send_signal(getattr(signal, how))
    process.wait(PROMPT_SECONDS)
    assert survivors(family) == []
    _, err = process.communicate()
    if how != "SIGKILL":
        assert process.returncode == 143 and err.endswith("search spec.yaml --fresh\n"), err
        assert not Path("runs").exists()


@pytest.mark.parametrize("how", ["stop", "SIGTERM"])
def test_a_stop_while_ray_starts(how):
    process = start("search", write_spec(own_spec("Curve", {"sleep": 600})))
    wait_for(lambda: running(process, "gcs_server"))
    family = family_of(process)
    if how == "stop":
        assert tunekit.stop("runs/test").status == "interrupted"
    else:
        terminate([*family, psutil.Process(process.pid)])
    _, err = process.communicate(timeout=PROMPT_SECONDS)
    assert process.returncode == 143 and "Traceback" not in err, err
    assert survivors(family) == []
