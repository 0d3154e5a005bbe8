"""The benchmark of a GPU runs to its end, here at a tiny size on the pretend one."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]

AT_A_TINY_SIZE = """
import multiprocessing
import sys
from functools import partial

sys.modules |= dict.fromkeys(["ray", "optuna", "mlflow"])

import gpu
from support.pretend_gpu import pretend_gpu

gpu.IMAGES, gpu.EPOCHS, gpu.TRIALS = 30, 2, 2
model = {"backbone": "test_resnet", "image_size": 32, "batch_size": 15}
gpu.MODELS = [("grey", model)]
gpu.ResourceSettings = partial(gpu.ResourceSettings, trials_per_gpu=2)
# Only a fork inherits the pretend GPU, and OpenMP's threads would not survive it.
gpu.get_context, gpu.cpu_count = lambda _: multiprocessing.get_context("fork"), lambda: 1
with pretend_gpu():
    gpu.main()
"""


def test_it_prints_its_tables_without_ray_data_or_downloads():
    path = os.pathsep.join(str(ROOT / folder) for folder in ("benchmarks", "tests"))
    variables = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", AT_A_TINY_SIZE]
    ended = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=600)
    assert ended.returncode == 0, ended.stderr
    machine, *tables = ended.stdout.strip().split("\n\n")
    assert machine.startswith("Pretend") and "bfloat16" in machine
    speeds, packing = (
        [line.strip("| ").replace(",", "").split(" | ") for line in table.splitlines()]
        for table in tables
    )
    assert packing[0][2] == "2 at a time"
    for heading, _, row in (speeds, packing):
        assert len(row) == len(heading) and row[0].startswith("`test_resnet` grey 32 px")
        assert all(map(math.isfinite, map(float, row[1:])))
