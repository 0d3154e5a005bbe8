"""The one Ray Tune `Trainable`, which wraps every trainer."""

from typing import Any

from ray import tune

from tunekit.engine.placement import ACCELERATOR
from tunekit.engine.ray.runners import JobRequest, Runner, Team

_A_TRACE = 0.001
"""Ray gives a node one of its accelerator's resource, which all its jobs have to share."""


class JobTrainable(tune.Trainable):
    """Runs a job an epoch at a time, and then takes the next that needs the same resources.

    Nothing of the user's runs before the first step, where an error can be told apart from Ray's.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        order: JobRequest = config["order"]
        bundle = {"CPU": order.placement.cpus, "GPU": order.placement.gpus}
        if kind := order.placement.accelerator:
            bundle[ACCELERATOR + kind] = _A_TRACE
        workers = order.job.workers
        return tune.PlacementGroupFactory([bundle] if workers == 1 else [{}, *[bundle] * workers])

    def setup(self, config: dict[str, Any]) -> None:
        order: JobRequest = config["order"]
        self._runner = Runner() if order.job.workers == 1 else Team(order)
        self._runner.begin(order)

    def step(self) -> dict[str, Any]:
        return {"step": self._runner.step()}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._runner.end()
        self._runner.begin(new_config["order"])
        return True

    def cleanup(self) -> None:
        self._runner.end()

    def _setup_logdir(self) -> None:
        """Tune would make a folder for each job, and change into it."""
