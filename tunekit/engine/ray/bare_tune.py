"""Ray Tune without its output, its signal handler and its own record of the search."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

from ray.tune.experiment import trial

_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
    "TUNE_MAX_PENDING_TRIALS_PG": str(10**6),
}
# At its end Tune would write out every job, and read them back.
_SKIPPED = [
    "ray.tune.execution.tune_controller.TuneController.checkpoint",
    "ray.tune.tune.ExperimentAnalysis",
]
# For each job it would ask the cluster five times which class to run.
_REMEMBERED = ["get_trainable_cls", "validate_trainable"]


@contextmanager
def bare_tune() -> Iterator[None]:
    logger = logging.getLogger("ray")
    with ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="ray")
        stack.enter_context(mock.patch.dict(os.environ, _ENVIRONMENT))
        for name in _SKIPPED:
            stack.enter_context(mock.patch(name, lambda *_, **__: None))
        stack.enter_context(mock.patch("ray.tune.tune._create_default_callbacks", return_value=[]))
        for name in _REMEMBERED:
            stack.enter_context(mock.patch.object(trial, name, cache(getattr(trial, name))))
        # A second node on this machine unpacks a submitted job's folder anew, in the same place.
        stack.enter_context(chdir(Path.cwd()))
        yield


def forget_ended_trials(controller: Any) -> None:
    """Tune would hold on to every job, and look through them all whenever none is running."""
    for listed in (controller._trials, controller._pending_trials_list):
        listed[:] = [each for each in listed if not each.is_finished()]
    for held in (controller._stopped_trials, controller._failed_trials):
        held.clear()
    controller._trials_to_cache.clear()
