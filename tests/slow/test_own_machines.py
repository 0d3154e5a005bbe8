"""The manual's commands for one's own machines, from `ray up` to `ray down`.

Ray's launcher ends processes by name, so the laptop and all four nodes are `support.hosts`.
"""

import json
import re
import shutil
import site
import subprocess
import sys
import time
import venv
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import pytest
from support import ROOT
from support.commands import write_spec
from support.hosts import HOME, PATH, Network, skip_without_hosts
from support.images import class_folders
from support.weights import BACKBONE, cache_backbone, save_backbone

import tunekit
from tunekit.ledger.events import EpochFinished, SearchClosed
from tunekit.ledger.log import LedgerReader

pytestmark = pytest.mark.slow

LIMIT = 900
"""The seconds that any one step may take, on a machine that is very busy."""
SEARCH = "tunekit-storage/searches/spec-photos"
BACKBONES = [BACKBONE, "local-dir:/root/weights"]
SPEC = {
    "task": "classification",
    "space": {
        "backbone": {"choice": BACKBONES},
        "hooks": "pause:Pause",
        "image_size": 32,
        "lr": {"loguniform": [1e-4, 1e-2]},
    },
    "search": {"epochs": 3, "sampler": "random", "scheduler": "none", "confirm": False},
    "resources": {"cpus": 1},
}
PAUSE = """
import time

class Pause:
    def on_epoch_end(self, loop):
        time.sleep(2)
"""
REVIEW = """
from urllib.request import Request, urlopen

assert b"<title>MLflow" in urlopen("http://127.0.0.1:5000").read()
query = b'{"experiment_ids": ["1"], "max_results": 1000}', {"Content-Type": "application/json"}
print(urlopen(Request("http://127.0.0.1:5000/api/2.0/mlflow/runs/search", *query)).read().decode())
"""
BASHRC = """
export RAY_OVERRIDE_RESOURCES='{"CPU": 1}'
export RAY_health_check_failure_threshold=2 RAY_gcs_rpc_server_reconnect_timeout_s=15
"""
"""Nodes share this machine's cores. They notice a lost worker or head in less than Ray's minute."""


class Manual:
    """Types the commands of the manual's section on the laptop, in the checkout."""

    def __init__(self, laptop):
        self.laptop = laptop
        self.words = {"PHOTOS": "~/photos", "PROJECT": "~/project", "NAME": "spec-photos"}
        text = (ROOT / "docs/clusters.md").read_text()
        section = text.partition("## Run on your own machines")[2].partition("\n## ")[0]
        blocks = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
        self.commands = blocks.replace("\\\n", "").splitlines()
        self.unused = set(self.commands)

    def run(self, beginning, more=""):
        command = self._command(beginning, more)
        return self.laptop.run(*command, cwd="checkout", timeout=LIMIT).stdout

    def keep_open(self, beginning, port):
        quiet = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        self.laptop.start(*self._command(beginning), cwd="checkout", **quiet)
        until(lambda: self.laptop.is_listening(port))

    def submit(self, more=""):
        self.words["ID"] = re.search(r"raysubmit_\w+", self.run("ray job submit", more))[0]

    def _command(self, beginning, more=""):
        [line] = [line for line in self.commands if line.startswith(beginning)]
        self.unused.discard(line)
        typed = re.sub(r"\b[A-Z]+\b", lambda word: self.words.get(word[0], word[0]), line)
        return "bash", "-c", f"{typed} {more}"


def until(condition):
    """Look seldom, since each look takes processor time from five machines."""
    deadline = time.monotonic() + LIMIT
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(1)
    return value


def prepare_packages(node):
    """Give a node an environment that borrows this one's packages, as it cannot download any."""
    environment = node.path("tunekit-env")
    venv.create(environment, symlinks=True)
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    for name in ("ray", "mlflow"):
        script = Path(shutil.copy(Path(sys.executable).with_name(name), environment / "bin"))
        script.write_text(f"#!{HOME}/tunekit-env/bin/python\n{script.read_text()}")
    node.path(".pip").mkdir()
    node.path(".pip/pip.conf").write_text("[install]\nno-build-isolation = false\nno-deps = true")
    node.path(".bashrc").write_text(BASHRC)


def prepare_laptop(laptop, head, workers):
    laptop.env["PATH"] = f"{Path(sys.executable).parent}:{PATH}"
    checkout = laptop.path("checkout")
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".*", "runs", "*.db", "tests"))
    (checkout / ".venv").mkdir()
    (checkout / ".venv/python").symlink_to("nowhere")  # The launcher fails if it reads this.
    file = checkout / "cluster/local.yaml"
    addresses = ", ".join(worker.address for worker in workers)
    text = file.read_text().replace("HEAD_IP", head.address).replace("USER", "root")
    file.write_text(text.replace("WORKER_IP_1, WORKER_IP_2", addresses))
    class_folders(laptop.path("photos"))
    laptop.path("project").mkdir()
    laptop.path("project/pause.py").write_text(PAUSE)
    write_spec(SPEC, laptop.path("project/spec.yaml"))


@pytest.fixture
def network(tmp_path):
    skip_without_hosts("sshd", "ssh", "rsync")
    with closing(Network(tmp_path / "hosts")) as network:
        yield network
        for name in ("monitor.log", "monitor.err", "job-driver-*"):  # pytest shows it on failure.
            for log in network.folder.glob(f"head/tmp/ray/session_2*/logs/{name}"):
                print(f"{log.name}:\n{log.read_text()[-4000:]}")


def test_a_search_outlives_a_worker_and_a_stop_between_ray_up_and_ray_down(network):
    laptop, head = network.add("laptop"), network.add("head")
    workers = [network.add(f"worker{number}") for number in (1, 2, 3)]
    for node in (head, *workers):
        prepare_packages(node)
        node.serve_ssh()
    laptop.give_ssh_key()
    head.give_ssh_key()
    prepare_laptop(laptop, head, workers)
    cache_backbone(head.path(".cache/huggingface/hub"))
    save_backbone(head.path("weights"))
    manual = Manual(laptop)

    def log():
        """Return what the latest job has printed, and fail as soon as it or Ray gives up."""
        logs = head.path("/tmp/ray").glob("session_2*/logs/*.log")
        files = {file.stem.removeprefix("job-driver-"): file for file in logs}
        assert "launch failed" not in files["monitor"].read_text()
        text = files[manual.words["ID"]].read_text() if manual.words["ID"] in files else ""
        assert not re.search("Traceback|[Ee]rror:|failed|Going on without", text), text
        return text

    def events(kind):
        ledger = head.path(SEARCH) / "ledger"
        found = LedgerReader(ledger).read() if log() and ledger.exists() else []
        return [event for event in found if type(event) is kind]

    def nodes_since(count):
        return {event.node for event in events(EpochFinished)[count:]}

    def backbones_on_workers():
        """Return those that have trained on several nodes, although only the head had them."""
        epochs, nodes = events(EpochFinished), defaultdict(set)
        trials = tunekit.show(head.path(SEARCH)).trials
        for event in epochs:
            nodes[trials[event.trial].params["backbone"]].add(event.node)
        return {backbone for backbone in nodes if len(nodes[backbone]) > 1}

    def statuses():
        answer = json.loads(laptop.run("python", "-c", REVIEW).stdout)
        return Counter(run["info"]["status"] for run in answer.get("runs", []))

    def has_ray(node):
        return any("raylet/raylet " in line for line in node.processes())

    said = manual.run("ray up")
    assert "will not" not in said, said
    manual.run("ray rsync-up")
    manual.keep_open("ray dashboard", 8265)
    manual.submit()
    until(lambda: len(nodes_since(0)) == 4)
    until(lambda: backbones_on_workers() == set(BACKBONES))

    workers[0].lose()
    manual.keep_open("ray attach", 5000)
    until(lambda: statuses()["RUNNING"] > 1)
    until(lambda: "1 node left" in log())
    so_far = len(events(EpochFinished))
    until(lambda: len(nodes_since(so_far)) == 3)

    manual.run("ray job stop")
    assert [event.outcome for event in events(SearchClosed)] == ["interrupted"]
    until(lambda: "RUNNING" not in statuses())
    stopped = tunekit.show(head.path(SEARCH))

    manual.submit(f"search.trials={len(stopped.trials) + 1}")
    until(lambda: "Resuming" in log())
    workers[0].boot()
    workers[0].serve_ssh()
    until(lambda: len(events(SearchClosed)) == 2)
    until(lambda: not any("tunekit search" in line for line in head.processes()))
    said = manual.run("ray job logs")
    assert "3 trials at a time" in said and "Waiting up to" not in said, said
    result = tunekit.show(head.path(SEARCH))
    assert (result.status, len(result.trials)) == ("finished", len(stopped.trials) + 1), said
    assert {(trial.epochs, trial.error) for trial in result.trials} == {(3, None)}
    until(lambda: statuses() == {"FINISHED": len(result.trials) + 1})
    assert f"{len(result.trials)} complete" in manual.run("ray exec")
    manual.run("ray rsync-down")
    config = json.loads(laptop.path("checkout/winner/model.json").read_text())
    assert config["backbone"]["model_name"] in BACKBONES
    until(lambda: log() and has_ray(workers[0]))

    manual.run("ray down")
    until(lambda: not any(map(has_ray, [head, *workers])))
    assert [line.split()[0] for line in manual.unused] == ["pip"]
