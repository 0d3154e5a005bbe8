"""Ordinary training code, with the habits by which one trial could spoil another."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import torch

LAYERS = [8]
UNCLOSED = []


def script(params, context):
    """Runs the parameter `code`, whose `score` is the result."""
    names = globals() | params | {"context": context, "score": 0}
    exec(params["code"], names)
    return names["score"]


def early_stopping(params):
    """It saves its best weights, trains on, and reloads them. Its true score is x."""
    file = params.get("file", "best.pt")
    torch.save({"x": params["x"]}, file)
    time.sleep(params.get("sleep", 0))
    return torch.load(file)["x"]


def dirty(params):
    """It reports what it has inherited, and then changes all of it."""
    inherited = {
        "score": len(LAYERS) - 1,
        "float64": torch.get_default_dtype() == torch.float64,
        "variable": "DIRTY" in os.environ,
        "threads": torch.get_num_threads() - 1,
    }
    LAYERS.append(8)
    torch.set_default_dtype(torch.float64)
    os.environ["DIRTY"] = "1"
    torch.set_num_threads(3)
    return inherited


def messy(params):
    """It leaves a process running and a file open."""
    UNCLOSED.append(Path("notes.txt").open("w"))  # noqa: SIM115
    UNCLOSED[-1].write("unflushed")
    sleeper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    return {
        "score": 0,
        "sleeper": sleeper.pid,
        "host_bytes": psutil.Process().parent().memory_info().rss,
    }


class Draws(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.rand(1) + index


class Loading:
    def __init__(self, params, context):
        workers = {"num_workers": 1, "persistent_workers": True}
        self.loader = torch.utils.data.DataLoader(Draws(), 4, shuffle=True, **workers)

    def step(self):
        return {"score": sum(float(batch[0]) for batch in self.loader)}

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


class Remembering:
    """Its state gains NumPy values only in its second epoch. Each epoch adds to a file."""

    def __init__(self, params, context):
        self.x, self.state = params.get("x", 1), {"epoch": 0}
        self.size = params.get("size", 0)

    def step(self):
        self.state["epoch"] += 1
        if self.state["epoch"] == 2:
            self.state |= {"best": np.mean([1, 2]), "curve": np.arange(3, dtype="f2")}
            self.state |= {"flag": np.True_, "generator": np.random.get_state()}
        with Path("epochs.txt").open("a") as file:
            print(self.x, file=file)
        if self.size:
            Path("model.pt").write_bytes(os.urandom(self.size))
        lines = Path("epochs.txt").read_text().splitlines()
        kept = self.state.get("best", 0) + sum(self.state.get("curve", []))
        return {"score": self.x * len(lines), "kept": kept}

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


class Logging(Loading):
    """Its constructor begins a new log."""

    def __init__(self, params, context):
        self.log = Path("history.csv").open("w")  # noqa: SIM115

    def step(self):
        print("epoch", file=self.log)
        return {"score": 1}

    def test(self):
        return {"score": 1}
