"""The peer's cost for one result: the same glue around a trainer that does nothing."""

import argparse
import json
from pathlib import Path

from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.search.optuna import OptunaSearch


class Idle(tune.Trainable):
    def step(self):
        return {"score": self.config["x"]}

    def reset_config(self, new_config):
        return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int)
    parser.add_argument("epochs", type=int)
    arguments = parser.parse_args()
    results = tune.Tuner(
        Idle,
        param_space={"x": tune.uniform(0, 1)},
        tune_config=tune.TuneConfig(
            metric="score",
            mode="max",
            num_samples=arguments.trials,
            search_alg=OptunaSearch(seed=0),
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            storage_path=str(Path("ray_results").resolve()),
            stop={"training_iteration": arguments.epochs},
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            callbacks=[MLflowLoggerCallback("sqlite:///mlflow.db", experiment_name="peer")],
            verbose=0,
        ),
    ).fit()
    print(json.dumps({"best": {"value": results.get_best_result().metrics["score"]}}))


if __name__ == "__main__":
    main()
