import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import own_spec
from support.commands import epochs_so_far, run, start, survivors, wait_for, write_spec
from support.runs import all_agree, mirrored
from support.trainers import true_score

import tunekit

HEAVY = ["torch", "ray", "optuna", "mlflow"]


def test_help_and_refusals_import_nothing_heavy():
    for arguments in (["--help"], ["search", "classification", "search.trails=3"]):
        command = [sys.executable, "-X", "importtime", "-m", "tunekit", *arguments]
        log = subprocess.run(command, capture_output=True, text=True).stderr
        imported = {line.rpartition("| ")[2].strip() for line in log.splitlines()}
        assert "typer" in imported and not imported.intersection(HEAVY)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["search", "quickstart", "space.lr=[bold]"], "space.lr: a bare list"),
        (["search", "quickstart", "--data", "[red]x"], "[red]x does not exist"),
        (["search", "quickstart", "--data", "."], "holds no labelled images"),
        (["show", "nowhere"], "there is no search in nowhere"),
        (["ui"], "there is no MLflow store"),
    ],
)
@pytest.mark.usefixtures("fork_servers")
def test_wrong_input_exits_with_2_and_leaves_nothing(arguments, message):
    done = run(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and "Traceback" not in done.stderr
    assert list(Path().iterdir()) == []


@pytest.mark.usefixtures("fork_servers")
def test_the_quickstart():
    done = run("search", "quickstart", env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert done.returncode == 0, done.stderr
    assert "built-in sample" in done.stderr
    assert not any(word in (done.stdout + done.stderr).lower() for word in ("ray", "info", "\x1b"))
    assert all(word in done.stdout for word in ("Winner", "Baseline", "ui runs/quickstart"))
    result = json.loads(run("show", "runs/quickstart", "--json").stdout)
    assert result["best"]["value"] > 0.9 and result["best"]["test"]["acc1"] > 0.9
    mirrored(result)


@pytest.mark.usefixtures("fork_servers")
def test_a_failed_search_exits_with_1_and_still_prints_its_json():
    done = run("search", write_spec(own_spec("Curve", {"fault": "raise"})), "--json")
    assert done.returncode == 1 and "6 of 6 failed with: RuntimeError" in done.stderr
    assert json.loads(done.stdout)["best"] is None


@pytest.mark.slow
def test_the_same_command_resumes_after_each_kind_of_stop():
    spec = own_spec("Tested", {"sleep": 0.3}, {}, trials=15, epochs=9)
    arguments = "search", write_spec(spec), "--json"
    for number, status in [(signal.SIGINT, 130), (signal.SIGKILL, -9), (signal.SIGTERM, 143)]:
        before, process = epochs_so_far(), start(*arguments)
        wait_for(lambda before=before: epochs_so_far() >= before + 5)
        assert tunekit.show("runs/test").status == "running"
        family = psutil.Process(process.pid).children(recursive=True)
        (os.kill if number == signal.SIGKILL else os.killpg)(process.pid, number)
        out, err = process.communicate(timeout=120)
        assert process.returncode == status, err
        assert tunekit.show("runs/test").status == "interrupted"
        if number != signal.SIGKILL:
            assert "To resume:" in err and "Traceback" not in err
            assert mirrored(json.loads(out))[1].info.status == "KILLED"
        assert survivors(family) == []

    result = json.loads(run(*arguments).stdout)
    assert [trial["number"] for trial in result["trials"]] == list(range(15))
    assert {trial["state"] for trial in result["trials"]} == {"complete", "pruned"}
    assert all(t["value"] == true_score(t["params"]["x"], t["epochs"]) for t in result["trials"])
    assert result["trials"][0]["epochs"] == 9
    all_agree(result)
