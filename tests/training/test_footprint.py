"""`latency_ms` has to stay the same whatever else runs, or no constraint could rely on it."""

import os
import subprocess
import sys
import threading
import time
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from support.building import classifier
from support.pretend_gpu import pretend_gpu
from torch import nn

from tunekit.contract import Context
from tunekit.data import gpu_gate
from tunekit.data.gpu_gate import GpuGate
from tunekit.training import footprint

CPU = torch.device("cpu")


class Clock:
    """Stands in for `time`, and moves only when a model runs."""

    def __init__(self):
        self.passed = self.used = 0
        self.time = time.time

    def perf_counter(self):
        return self.passed

    def thread_time(self):
        return self.used

    def run(self, used, waited=0):
        self.used += used
        self.passed += used + waited


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(footprint, "time", clock := Clock())
    return clock


@pytest.fixture
def latency(monkeypatch, tmp_path):
    """Gives what a new process reports for a model, if its own measurement would be `measured`."""

    def of(measured, stride=1, dropout=0.1, side=8):
        monkeypatch.setattr(footprint, "_latencies", {})
        monkeypatch.setattr(footprint, "quickest_ms", lambda *_: measured)
        model = nn.Sequential(nn.Conv2d(1, 1, 3, stride), nn.Dropout(dropout))
        infer = partial(model, torch.ones(1, 1, side, side))
        module = SimpleNamespace(model=model, one_inference=lambda: infer)
        found = footprint.footprint(module, {"dropout": dropout}, Context(cache=tmp_path))
        return found["latency_ms"]

    return of


def test_waiting_for_a_core_and_slow_runs_do_not_count(clock):
    runs = iter([0.03, 0.006, *[0.004, 0.007] * 9])
    assert footprint.quickest_ms(lambda: clock.run(next(runs), waited=0.05), CPU) == 4


def test_a_slow_model_is_run_only_once(clock):
    assert footprint.quickest_ms(partial(clock.run, 5), CPU) == 5000 and clock.passed == 5


def test_the_threads_of_the_trial_do_not_count():
    threads, seen = torch.get_num_threads(), set()
    torch.set_num_threads(2)
    try:
        footprint.quickest_ms(lambda: seen.add(torch.get_num_threads()), CPU)
        assert seen == {1} and torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)


def test_trials_of_one_architecture_share_one_figure(latency):
    assert [latency(1.0), latency(2.0), latency(3.0, dropout=0.5)] == [1, 1, 1]
    assert [latency(4.0, stride=2), latency(5.0, side=16)] == [4, 5]


def test_a_figure_that_is_old_or_damaged_is_measured_again(latency, tmp_path):
    latency(1.0)
    [file] = tmp_path.glob("latencies/[!.]*")
    os.utime(file, (0, 0))
    assert latency(2.0) == 2
    file.write_text("")
    assert latency(3.0) == 3


def test_a_packed_gpu_is_timed_behind_a_closed_gate_once_its_queue_is_empty(clock, monkeypatch):
    """Other trials slow each run down, until the gate has been closed for 0.3 s."""
    closed_at = []

    def infer():
        if GpuGate()._marker.exists():
            closed_at.append(clock.passed)
        is_alone = closed_at and clock.passed > closed_at[0] + 0.3
        clock.run(0.002, waited=0 if is_alone else 0.008)

    with pretend_gpu(), monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda: 0.25)
        assert footprint.quickest_ms(infer, torch.device("cuda")) == 2
    assert not GpuGate()._marker.exists()


def test_training_and_scoring_pass_the_gate(monkeypatch):
    passes = []
    monkeypatch.setattr(GpuGate, "wait", lambda gate: passes.append(gate))
    with pretend_gpu():
        on_features = classifier(context={"device_type": "cuda"}, freeze="all")
        assert passes  # The frozen trunk has run.
        passes.clear()
        on_features.loop.train_epoch()
    assert len(passes) == on_features.loop.step > 0


def test_others_wait_at_a_closed_gate_unless_they_have_another_gpu(monkeypatch):
    waiting = threading.Thread(target=GpuGate().wait)
    with GpuGate().closed():
        waiting.start()
        waiting.join(0.2)
        assert waiting.is_alive()
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "another")
        assert not GpuGate()._marker.exists()
    waiting.join(60)
    assert not waiting.is_alive()


def test_a_trial_that_hangs_holds_the_others_up_only_once(monkeypatch):
    monkeypatch.setattr(gpu_gate, "_LONGEST_WAIT", 0.05)
    with (gate := GpuGate()).closed():
        (waiting := threading.Thread(target=gate.wait)).start()
        waiting.join(60)
        assert not gate._marker.exists()


def test_a_trial_that_dies_leaves_the_gate_open(monkeypatch):
    monkeypatch.setattr(gpu_gate, "_LONGEST_WAIT", 600)
    dying = "import os, tunekit.data.gpu_gate as g\nwith g.GpuGate().closed(): os._exit(0)"
    subprocess.run([sys.executable, "-c", dying], check=True)
    gate = GpuGate()
    assert gate._marker.exists()
    (waiting := threading.Thread(target=gate.wait, daemon=True)).start()
    waiting.join(60)
    assert not gate._marker.exists()
