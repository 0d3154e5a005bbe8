"""The peer of `soak.py`, with all that Ray Tune has for recovering turned on."""

import json
import os
import sys
from pathlib import Path

from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

os.environ["TUNE_GLOBAL_CHECKPOINT_S"] = "1"
os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1] / "specs")


class Trainable(tune.Trainable):
    def setup(self, config):
        from walker import Walker

        self.walker = Walker(config)

    def step(self):
        return self.walker.step()

    def save_checkpoint(self, folder):
        return self.walker.state_dict()

    def load_checkpoint(self, state):
        self.walker.load_state_dict(state)

    def reset_config(self, config):
        self.setup(config)
        return True


def main(name, uri, trials, epochs):
    if tune.Tuner.can_restore(folder := str(Path(name).resolve())):
        tuner = tune.Tuner.restore(folder, Trainable, resume_errored=True)
    else:
        choosing = {"search_alg": OptunaSearch(), "metric": "score", "mode": "max"}
        choosing["scheduler"] = ASHAScheduler(max_t=int(epochs), reduction_factor=3)
        tuner = tune.Tuner(
            Trainable,
            param_space={"x": tune.uniform(0, 1)},
            tune_config=tune.TuneConfig(num_samples=int(trials), reuse_actors=True, **choosing),
            run_config=tune.RunConfig(
                name=name,
                storage_path=str(Path.cwd()),
                checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1),
                failure_config=tune.FailureConfig(max_failures=-1),
                callbacks=[MLflowLoggerCallback(uri, experiment_name=name)],
                verbose=0,
            ),
        )
    found = [(each.config, each.metrics or {}) for each in tuner.fit() if each.config]
    trials = [{"params": p, "epochs": m.get("epoch", 0), "value": m.get("score")} for p, m in found]
    print(json.dumps({"trials": trials}))


if __name__ == "__main__":
    main(*sys.argv[1:])
