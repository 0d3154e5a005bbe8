"""The tutorials' commands and Python, as the pages have them, on a smaller budget."""

import csv
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from support import ROOT
from support.clusters import free_port
from support.commands import answer, wait_for
from support.winners import write_photos

import tunekit

pytestmark = pytest.mark.slow

SERVERS = ("tunekit ui", "mlflow models serve")


@pytest.fixture(autouse=True)
def active_environment(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def follow(page, budget):
    """Do all that `page` says, with `budget` added to its searches. Return the last output."""
    text = (ROOT / "docs" / page).read_text()
    port = None
    with ExitStack() as servers:
        for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
            if language == "python":
                printed = call(["python", "-c", block.replace(":5001/", f":{port}/")])
                continue
            for line in block.splitlines():
                if line.startswith(SERVERS):
                    port = serve(shlex.split(line), servers)
                else:
                    has_budget = line.startswith(("tunekit check", "tunekit search"))
                    printed = call(shlex.split(line) + (budget if has_budget else []))
    return printed


def call(command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, f"{shlex.join(command)}\n{done.stderr}"
    return done.stdout


def serve(command, servers):
    port = free_port()
    process = subprocess.Popen([*command, "--port", str(port)], start_new_session=True)
    servers.callback(end, process)
    url = f"http://127.0.0.1:{port}/health"
    wait_for(lambda: process.poll() is not None or answer(url) is not None, seconds=600)
    assert process.poll() is None, shlex.join(command)
    return port


def end(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
    process.wait(120)


def test_photos_become_a_server_that_answers_as_predict_does():
    photos = write_photos("flowers", ["daisy", "roses", "tulips"])
    Path("new").mkdir()
    shutil.copy(photos / "daisy/1.png", "new/a.jpg")
    small = ["space.backbone=cnn", "space.image_size=32", "search.trials=1", "search.epochs=2"]

    label, confidence = follow("tutorial-photos.md", [*small, "search.time=1h"]).split()

    [row] = csv.DictReader(Path("predictions/predictions.csv").read_text().splitlines())
    assert label == row["label"]
    assert float(confidence) == pytest.approx(float(row["confidence"]), abs=0.01)
    assert tunekit.show("runs/flowers").best.test
    assert Path("runs/flowers/report.html").exists()


def test_a_script_is_drafted_and_tuned_and_its_model_is_loaded():
    shutil.copy(ROOT / "examples/script/train.py", ".")

    printed = follow("tutorial-script.md", ["search.trials=2"])

    result = tunekit.show("runs/train")
    assert not result.counts()["failed"] and result.baseline.epochs == 9
    assert str(result.best.params) in printed and "0.weight" in printed
    assert Path("train.yaml").read_text() in (ROOT / "docs/tutorial-script.md").read_text()
