"""The one Ray Tune `Trainable`, which wraps every trainer."""

from typing import Any

from ray import tune

from tunekit.engine.process import has_broken_device
from tunekit.engine.worker import run_job


class JobTrainable(tune.Trainable):
    """Runs a job an epoch at a time, and then takes the next job in the same process.

    Nothing of the user's runs before the first step, where an error can be told apart from Ray's.
    """

    def setup(self, config: dict[str, Any]) -> None:
        self._reports = run_job(config["job"], config["assignment"])

    def step(self) -> dict[str, Any]:
        return {"events": next(self._reports), "reusable": not has_broken_device()}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        self._reports.close()

    def _setup_logdir(self) -> None:
        """Tune would make a folder for each job, and change into it."""
