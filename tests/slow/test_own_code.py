"""One's own code with the real frameworks, through kills, and in a real kernel."""

import json
import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from jupyter_client.manager import start_new_kernel
from support import ROOT
from support.commands import epochs_so_far, run, start, survivors, wait_for, write_spec
from support.ways import HEAVY, LIGHT, check_a_whole_search, check_scores_and_files

import tunekit

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("way", HEAVY)
def test_each_framework_scores_prunes_pauses_and_gives_the_winner_back(way):
    check_a_whole_search(HEAVY[way])


@pytest.mark.usefixtures("fork_servers")
@pytest.mark.parametrize("name", LIGHT | HEAVY)
def test_each_way_resumes_after_a_kill(name):
    way = (LIGHT | HEAVY)[name]
    spec = write_spec(way.spec(trials=1))
    process = start("search", spec, "runtime.env.STALL=600")
    wait_for(lambda: epochs_so_far() == 2)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate(timeout=60)
    wait_for(lambda: not processes_below(Path.cwd() / "runs"))
    done = run("search", spec, "runtime.env.STALL=0", "--json")
    assert done.returncode == 0, done.stderr
    check_scores_and_files(json.loads(done.stdout))
    trained = Path("runs/test/winner/epochs.txt").read_text().splitlines()
    assert len(trained) == (9 if way.pauses else 11)


def processes_below(folder):
    found = psutil.process_iter(["cwd"])
    return [each for each in found if Path(each.info["cwd"] or "/").is_relative_to(folder)]


@pytest.mark.parametrize(
    "example", ["script", "lightning_script", "hugging_face", "ray_tune", "optuna_objective"]
)
def test_the_examples_beat_their_baselines(example):
    result = tunekit.search(ROOT / "examples" / example / "search.yaml", ["tracking=false"])
    assert not result.counts()["failed"] and result.best.value != result.baseline.value
    assert result.best.files or example == "optuna_objective"


HYDRA = """
import hydra
@hydra.main(config_path=".", config_name="config", version_base=None)
def main(config):
    print(f"val_acc={config.optimizer.lr}")
main()
"""


def test_a_hydra_script_is_drafted_and_tuned():
    Path("train.py").write_text(HYDRA)
    Path("config.yaml").write_text("optimizer: {lr: 0.01, name: sgd}\nepochs: 1\n")
    assert run("init", "python train.py").returncode == 0
    result = tunekit.search("train.yaml", ["search.trials=3", "tracking=false"])
    assert [t.value for t in result.trials] == [t.params["optimizer_lr"] for t in result.trials]
    assert result.baseline.value == 0.01 and not Path("outputs").exists()


RANKS = """
import sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
for epoch in range(1, 4):
    dist.all_reduce(total := torch.tensor(float(sys.argv[1]) * epoch))
    print(f"epoch {epoch} total: {total.item()}\\n", end="")
    dist.barrier()
    time.sleep(0.5)
"""


def test_two_torchruns_at_once_are_scored_and_pruned_and_leave_nothing(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    Path("ranks.py").write_text(RANKS)
    spec = {"command": "torchrun --master-addr 127.0.0.1 --nproc-per-node 2 ranks.py {x}"}
    spec["space"] = {"x": {"choice": [4, 3, 2, 1]}}
    spec["search"] = {"metric": "total", "mode": "max", "epochs": 3, "sampler": "grid"}
    result = tunekit.search(spec | {"tracking": False})
    assert all(t.value == 2 * t.params["x"] * t.epochs for t in result.trials)
    assert result.best.value == 24 and result.counts()["pruned"]
    assert not survivors(processes_below(result.folder))


class Kernel:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, code, on_output=lambda output: None):
        """Return the content of each of the cell's outputs."""
        outputs = []

        def receive(message):
            if message["msg_type"] not in ("status", "execute_input"):
                outputs.append(message["content"])
                on_output(message["content"])

        self.client.execute_interactive(code, output_hook=receive, timeout=300)
        return outputs


@contextmanager
def kernel():
    manager, client = start_new_kernel(cwd=str(Path.cwd()))
    try:
        yield Kernel(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_the_example_notebook_shows_progress_a_table_and_a_plot():
    cells = json.loads((ROOT / "examples/notebook/search.ipynb").read_text())["cells"]
    with kernel() as notebook:
        sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
        _, searching, table, plot = [notebook.run(source) for source in sources]
        completions = notebook.client.complete("tunekit.se", reply=True)["content"]["matches"]
    assert not [output for output in searching if "data" not in output]
    pages = [output["data"]["text/html"] for output in searching]
    assert "<progress" in pages[0] and " winner</td>" in pages[-1]
    assert "params.alpha" in table[0]["data"]["text/html"] and "image/svg+xml" in plot[0]["data"]
    assert any(each.endswith("search") for each in completions)


CELL = """
import time, numpy as np, tunekit
STEPS = np.arange(1, 4)
class Trainer:
    def __init__(self, params, context): self.x, self.epoch = params["x"], 0
    def step(self):
        time.sleep(0.2)
        self.epoch += 1
        return {"score": self.x * STEPS[self.epoch - 1] if self.x in {0.5, "a", "b"} else self.x}
    def state_dict(self): return {"epoch": self.epoch}
    def load_state_dict(self, state): self.epoch = state["epoch"]
spec = {"task": Trainer, "space": {"x": {"uniform": [0, 1]}}, "tracking": False}
spec["search"] = {"metric": "score", "mode": "max", "epochs": 3, "trials": 12}
"""
SEARCH = "print(tunekit.search(spec).status)"


def test_a_cell_s_class_is_interrupted_and_resumed_in_the_same_kernel_and_in_a_new_one():
    def stopped(notebook, after):
        pressed = []

        def press_twice(_):
            if epochs_so_far("runs/Trainer") >= after and not pressed:
                for _ in range(2):
                    pressed.append(notebook.manager.interrupt_kernel())
                    time.sleep(0.05)

        return notebook.run(SEARCH, press_twice)[-1]["traceback"]

    with kernel() as notebook:
        notebook.run(CELL)
        assert "The same call resumes" in stopped(notebook, after=1)[0]
        assert "The same call resumes" in stopped(notebook, epochs_so_far("runs/Trainer") + 1)[0]
    with kernel() as notebook:
        notebook.run(CELL.replace("0.2", "0.1"))
        assert "Trainer has changed" in notebook.run(SEARCH)[-1]["traceback"][0]
        notebook.run(CELL)
        assert "".join(each.get("text", "") for each in notebook.run(SEARCH)) == "finished\n"
    result = tunekit.show("runs/Trainer")
    assert len(result.trials) == 12 and result.baseline.value == 1.5
