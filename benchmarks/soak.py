"""Searches under random kills of the driver, a worker or MLflow. See docs/benchmarks.md.

python benchmarks/soak.py [tunekit|peer]
"""

import json
import math
import os
import random
import signal
import socket
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from measure import sealed_environment
from specs.walker import right_score
from speed import HERE, peer, search

SEARCHES, KILLS_EACH, TRIALS, EPOCHS = 5, 10, 24, 9
GRACE_SECONDS, MOST_STARTS = 10, 20


class Server:
    def __init__(self, folder, env):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.uri, self._folder = f"http://127.0.0.1:{self._port}", folder
        self._env = env | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}

    def start(self):
        command = [sys.executable, "-m", "mlflow", "server", "--port", str(self._port)]
        self._process = started([*command, "--workers", "1"], self._folder, self._env, "server")

    def await_it(self):
        while True:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self._port)):
                return
            time.sleep(0.2)

    def kill(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def started(command, folder, env, name):
    with (folder / f"{name}.out").open("w") as out, (folder / f"{name}.err").open("a") as err:
        options = {"cwd": folder, "env": env, "start_new_session": True}
        return psutil.Popen(command, stdout=out, stderr=err, **options)


def command_for(side, name, uri, seed):
    if side == "peer":
        return peer("restoring.py", name, uri, str(TRIALS), str(EPOCHS))
    keys = f"task={HERE}/specs/walker.py:Walker", f"name={name}", f"tracking.uri={uri}"
    budget = f"search.trials={TRIALS}", f"search.epochs={EPOCHS}", f"search.seed={seed}"
    return search(HERE / "specs/idle.yaml", *keys, *budget, "search.scheduler=auto")


def trained(log):
    lines = (line.split() for line in log.read_text().splitlines())
    return [(float(x), int(epoch), int(pid)) for x, epoch, pid in lines]


def kill_driver(driver, counts):
    """It counts the processes of Ray's that live on, and ends them."""
    family = driver.children(recursive=True)
    driver.kill()
    driver.wait()
    for process in psutil.wait_procs(family, GRACE_SECONDS)[1]:
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                counts["processes alive 10 s after their driver"] += 1
                process.kill()


def run_under_fire(command, folder, env, server, rng, counts):
    """The command is repeated until it succeeds. Each kill comes a few epochs after the last."""
    log, left = Path(env["SOAK_LOG"]), KILLS_EACH
    log.touch()
    for _ in range(MOST_STARTS):
        driver, due = started(command, folder, env, "driver"), len(trained(log)) + rng.randint(1, 6)
        while driver.poll() is None:
            time.sleep(rng.uniform(0, 0.4))
            if left and len(epochs := trained(log)) >= due:
                victim = rng.choice(["the driver", "a worker", "MLflow"])
                with suppress(psutil.NoSuchProcess):
                    if victim == "the driver":
                        kill_driver(driver, counts)
                    elif victim == "a worker":
                        psutil.Process(epochs[-1][2]).kill()
                    else:
                        server.kill()
                        server.start()
                    counts[f"kills of {victim}"] += 1
                    left, due = left - 1, len(epochs) + rng.randint(2, 6)
        if driver.returncode == 0:
            server.await_it()  # Either side may catch up with a server that was down at the end.
            started(command, folder, env, "again").wait()
            lines = (folder / "driver.out").read_text().splitlines()
            return json.loads(next(line for line in lines if line.startswith("{")))["trials"]
        counts["commands that failed"] += driver.returncode != -signal.SIGKILL
    counts["searches that never ended"] += 1
    return []


def judge(trials, epochs, runs):
    """An epoch was surely reported once the next one has been trained."""
    final = {trial["params"]["x"]: trial["epochs"] for trial in trials}
    furthest = {x: epoch for x, epoch, _ in sorted(epochs)}
    scored = [trial for trial in trials if trial["value"] is not None]
    right = {trial["params"]["x"]: trial["value"] for trial in scored}
    runs = [run for run in runs if "x" in run.data.params]
    held = {(float(run.data.params["x"]), run.data.metrics.get("score")) for run in runs}
    return {
        "trials asked for": TRIALS,
        "trials trained": len(furthest),
        "trials with a result": len(scored),
        "epochs lost": sum(max(0, n - 1 - final.get(x, 0)) for x, n in furthest.items()),
        "epochs trained again": len(epochs) - len({epoch[:2] for epoch in epochs}),
        "wrong results": sum(
            not math.isclose(t["value"], right_score(t["params"]["x"], t["epochs"])) for t in scored
        ),
        "results missing in MLflow": len(right.items() - held),
        "runs doubled": len(runs) - len({run.data.params["x"] for run in runs}),
        "runs left RUNNING": sum(run.info.status == "RUNNING" for run in runs),
    }


def soak(side, folder):
    env, rng, counts = sealed_environment(folder), random.Random(0), Counter()
    os.environ.update({key: value for key, value in env.items() if key.startswith("MLFLOW")})
    from mlflow import MlflowClient

    (server := Server(folder, env)).start()
    try:
        for seed in range(SEARCHES):
            server.await_it()
            name, log = f"soak-{seed}", folder / f"{seed}.log"
            command = command_for(side, name, server.uri, seed)
            told = env | {"SOAK_LOG": str(log)}
            trials = run_under_fire(command, folder, told, server, rng, counts)
            runs = (client := MlflowClient(server.uri)).search_runs(
                [client.get_experiment_by_name(name).experiment_id]
            )
            counts.update(judge(trials, trained(log), runs))
    finally:
        server.kill()
    return counts


def main():
    for side in sys.argv[1:] or ["tunekit", "peer"]:
        with tempfile.TemporaryDirectory() as folder:
            for what, count in soak(side, Path(folder)).items():
                print(f"{side}, {what}: {count}", flush=True)


if __name__ == "__main__":
    main()
