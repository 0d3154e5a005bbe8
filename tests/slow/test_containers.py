"""The commands as a container runs them: a nameless user, no home to write to, a long TMPDIR."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import own_spec
from support.clusters import free_port
from support.commands import TUNEKIT, answer, wait_for, write_spec
from support.images import class_folders
from support.runs import mirrored

pytestmark = pytest.mark.slow

NAMELESS = ["unshare", "--map-user=54321", "--map-group=54321"]
"""It owns this user's files, and has no privileges, so a folder's mode holds even for root."""
LOADER = """
import torch, torch._dynamo

def f(params):
    return sum(torch.utils.data.DataLoader(range(3), num_workers=1)).item()
"""


@pytest.fixture
def container(tmp_path):
    """The environment of such a user."""
    if subprocess.run(["env", *NAMELESS, "true"], capture_output=True).returncode:
        pytest.skip("it needs user namespaces")
    (scratch := tmp_path / ("long" * 30)).mkdir()
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    return kept | {"TMPDIR": str(scratch), "HF_HUB_OFFLINE": "1"}


def run_in(env, *arguments):
    command = [*NAMELESS, TUNEKIT, *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    assert not any(word in done.stderr for word in ("behind", "could not", "MPLCONFIG")), (
        done.stderr
    )
    return done.stdout


def test_a_search_and_its_ui_without_a_home(container):
    Path("mine.py").write_text(LOADER)
    spec = own_spec("", {}, {}, trials=1, epochs=1, confirm=False) | {"task": "mine.py:f"}
    result = json.loads(run_in(container, "search", write_spec(spec), "--json"))
    assert result["best"]["value"] == 3 and result["report"]
    assert mirrored(result)[1].data.tags["mlflow.user"] == "user-54321"
    assert Path(container["TMPDIR"], "ray").is_dir()

    command = [*NAMELESS, TUNEKIT, "ui", "runs/test", "--port", str(port := free_port())]
    with subprocess.Popen(command, env=container) as server:
        try:
            wait_for(lambda: answer(f"http://127.0.0.1:{port}/health") or server.poll(), 300)
            run = f"http://127.0.0.1:{port}/api/2.0/mlflow/runs/get?run_id={result['run_id']}"
            assert b"FINISHED" in wait_for(lambda: answer(run))
        finally:
            server.terminate()


def test_a_built_in_task_with_a_read_only_home(container):
    Path("home").mkdir(0o555)
    container["HOME"] = str(Path("home").resolve())
    class_folders(Path("photos"))
    spec = "quickstart", "--data", "photos", "search.epochs=1"
    run_in(container, "check", *spec)
    mirrored(json.loads(run_in(container, "train", *spec, "--out", "trained", "--json")))
    run_in(container, "predict", "trained", "photos", "--out", "predicted")
    assert list(Path("predicted").iterdir()) and not list(Path("home").iterdir())


def test_weights_in_a_read_only_home_are_still_found(container):
    (weights := Path("home/.cache/torch/hub/checkpoints/old.pth")).parent.mkdir(parents=True)
    weights.write_text("weights")
    for folder in weights.parents[:-1]:
        folder.chmod(0o555)
    script = """
import os, pathlib, tunekit
tunekit.stop
folder = pathlib.Path(os.environ["TORCH_HOME"], "hub/checkpoints")
(folder / "new.pth").write_text((folder / "old.pth").read_text())
"""
    env = container | {"HOME": str(Path("home").resolve())}
    subprocess.run([*NAMELESS, sys.executable, "-c", script], env=env, check=True)
    assert next(Path(env["TMPDIR"]).rglob("new.pth")).read_text() == "weights"
