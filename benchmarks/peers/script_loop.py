"""Optuna calls the MNIST script in a loop, with a trial on each core.

python benchmarks/peers/script_loop.py SCRIPT DATA TRIALS SEED
"""

import json
import os
import re
import subprocess
import sys
import tempfile

import optuna

script, data, trials, seed = sys.argv[1:]


def objective(trial):
    trial.suggest_float("lr", 1e-3, 0.5, log=True)
    trial.suggest_float("momentum", 0, 0.95)
    trial.suggest_float("dropout", 0, 0.6)
    trial.suggest_float("weight_decay", 1e-6, 1e-2, log=True)
    trial.suggest_categorical("width", [64, 128, 256])
    words = [f"--{name}={value}" for name, value in trial.params.items()]
    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.check_output(
            [sys.executable, script, "--data", data, *words],
            cwd=folder,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            text=True,
        )
    return max(map(float, re.findall(r"val_acc: (\S+)", output)))


study = optuna.create_study(
    direction="maximize", sampler=optuna.samplers.TPESampler(seed=int(seed))
)
study.optimize(objective, int(trials), n_jobs=os.cpu_count())
print(json.dumps({"value": study.best_value}))
