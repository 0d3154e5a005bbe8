"""The winner in MLflow's store, registry and scoring server."""

import base64
import json
import os
import signal
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import mlflow
import pytest
from support import own_spec
from support.building import TINY
from support.clusters import free_port
from support.commands import run, wait_for, write_spec
from support.winners import write_photos

import tunekit

pytestmark = pytest.mark.slow


@pytest.fixture
def store(isolated, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{Path.cwd()}/mlflow.db")
    return uri


def answer(url, body=None):
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    with suppress(OSError), urllib.request.urlopen(request, timeout=60) as response:
        return response.read() or True
    return None


@contextmanager
def served(uri):
    port, programs = free_port(), Path(sys.executable).parent
    command = [programs / "mlflow", "models", "serve", "-m", uri, "--env-manager", "local"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    env = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    process = subprocess.Popen(command, env=env, start_new_session=True)
    try:
        wait_for(lambda: process.poll() is not None or answer(f"http://127.0.0.1:{port}/ping"))
        yield f"http://127.0.0.1:{port}/invocations"
    finally:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(60)


def test_the_registered_winner_answers_over_http_as_predict_does(store):
    photos = write_photos("photos", ["cat", "no", "=1"])
    spec = {"task": "classification", "space": TINY, "tracking": {"register": "my pets"}}
    best = tunekit.train(spec, ["search.epochs=1"], data=photos, out="search").best
    assert best.model_uri.startswith("models:/m-") and best.registered == "models:/my pets/1"
    assert mlflow.models.get_model_info(best.model_uri).metadata["classes"] == ["=1", "cat", "no"]

    files = sorted(photos.glob("*/1.png"))
    records = [{"image": base64.b64encode(file.read_bytes()).decode()} for file in files]
    with served(best.registered) as url:
        found = json.loads(answer(url, json.dumps({"dataframe_records": records}).encode()))
        example = answer(url, Path("search/winner/serving_input_example.json").read_bytes())
    assert len(json.loads(example)["predictions"]) == 1
    written = tunekit.predict("search", files).folder / "predictions.csv"
    wanted = [float(row.split(",")[2]) for row in written.read_text().splitlines()[1:]]
    assert [row["confidence"] for row in found["predictions"]] == pytest.approx(wanted, abs=1e-5)


def test_ones_own_mlflow_model_gets_a_version_for_each_winner(store):
    space = {"x": {"choice": [0.1, 0.7], "default": 0.1}}
    spec = own_spec("Shipped", space, {"register": "mine"}, sampler="grid", epochs=1, confirm=False)
    file, found = write_spec(spec), []
    for trials in (1, 1, 2):
        done = run("search", file, f"search.trials={trials}", "--json")
        found.append(json.loads(done.stdout)["best"])
    assert [best["registered"][-1] for best in found] == ["1", "1", "2"]
    assert found[0]["model_uri"] == found[1]["model_uri"] != found[2]["model_uri"]
    assert len(mlflow.MlflowClient(store).search_model_versions()) == 2
    uris = ["models:/mine/1", "models:/mine/2", found[2]["model_uri"]]
    assert [mlflow.pyfunc.load_model(uri).predict([1]) for uri in uris] == [[0.1], [0.7], [0.7]]
    with pytest.raises(tunekit.UserError, match=f"own trainer.*{found[2]['model_uri']}"):
        tunekit.predict("runs/test", file)
