"""The adapter for code that was written for Ray Tune: a function, or a `Trainable` subclass."""

import inspect
import pickle
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Number
from pathlib import Path
from typing import Any
from unittest import mock

from tunekit.adapters.base import JobSession
from tunekit.adapters.reporting import Finished, ReportingAdapter
from tunekit.spec.space import flatten

_PICKLED_STATE = "checkpoint.pkl"
"""The file for a checkpoint that `save_checkpoint` has returned as a dict."""


class TuneAdapter(ReportingAdapter):
    """Runs a trainable, and takes each of its results for an epoch.

    One that would never end by itself ends after `search.epochs`, as under Tune's `stop`.
    """

    may_be_endless = True

    def __init__(self, session: JobSession, trainable: Any) -> None:
        super().__init__(session)
        self._trainable = trainable
        self._is_endless = inspect.isclass(trainable) or session.context.settings["is_endless"]

    def call(self) -> None:
        config = dict(self.session.job.params)
        with self.session.standing_in_for_tune(_Session(self)):
            if inspect.isclass(self._trainable):
                self._step_class(config)
                return
            returned = self._trainable(config)
            for result in returned if inspect.isgenerator(returned) else [returned]:
                if result is not None:  # To Tune, that is one more result.
                    self.report_result(result)

    def report_result(self, result: Any, checkpoint: Path | None = None) -> None:
        """Report one of Tune's results, without its values that are no numbers."""
        context, is_done = self.session.context, False
        if (
            self.session.job.start
            and self.epoch >= context.epochs
            and context.settings["has_limit"]
        ):
            raise Finished  # It has loaded its weights, and then begun its loop anew.
        if isinstance(result, Mapping):
            metric = self.session.goal.metric
            is_done = bool(result.get("done"))
            result = {
                key: value
                for name, value in flatten(result).items()
                if (key := name if name == metric else name.replace(".", "/")) == metric
                or (name != "done" and (isinstance(value, Number) or hasattr(value, "item")))
            }
        self.report(result, checkpoint)
        if is_done or (self._is_endless and self.epoch >= context.epochs):
            raise Finished

    def _step_class(self, config: dict[str, Any]) -> None:
        from ray import cloudpickle, tune

        saves = self._trainable.save_checkpoint is not tune.Trainable.save_checkpoint
        checkpoint = self.load_checkpoint() if saves else None
        with self._built(config) as trainable:
            if isinstance(checkpoint, Path):
                file = checkpoint / _PICKLED_STATE
                state = pickle.loads(file.read_bytes()) if file.exists() else str(checkpoint)
                trainable.load_checkpoint(state)
            while self.epoch < self.session.context.epochs:
                result = trainable.step()
                with tempfile.TemporaryDirectory(prefix="tunekit-") as folder:
                    if saves and isinstance(state := trainable.save_checkpoint(folder), dict):
                        Path(folder, _PICKLED_STATE).write_bytes(cloudpickle.dumps(state))
                    self.report_result(result, Path(folder) if saves else None)

    @contextmanager
    def _built(self, config: dict[str, Any]) -> Iterator[Any]:
        """Yield the trainable, set up without Tune's constructor, which looks for the network."""
        from ray import tune

        def initialise(trainable: Any, config: dict[str, Any], **_: object) -> None:
            trainable.config = config
            trainable.setup(dict(config))

        session = _Session(self)
        iteration = property(lambda _: self.epoch)
        with mock.patch.multiple(
            tune.Trainable,
            __init__=initialise,
            iteration=iteration,
            training_iteration=iteration,
            logdir=session.trial_dir,
            trial_id=session.trial_id,
            trial_name=session.trial_name,
        ):
            trainable = self._trainable(config=config)
            try:
                yield trainable
            finally:
                trainable.cleanup()


class _Session:
    """Answers what `tune.report`, `tune.get_checkpoint` and `tune.get_context` ask of Tune."""

    world_rank = None  # By this, Ray tells Tune's session from Train's.
    experiment_name = "tunekit"

    def __init__(self, adapter: TuneAdapter) -> None:
        context = adapter.session.context
        self._adapter = adapter
        self.trial_id = f"{context.trial:05}"
        self.trial_name = f"trial_{self.trial_id}"
        self.trial_dir = str(context.folder)

    def report(self, metrics: Mapping[str, Any], checkpoint: Any = None) -> None:
        if checkpoint is None:
            self._adapter.report_result(metrics)
            return
        with checkpoint.as_directory() as folder:
            self._adapter.report_result(metrics, Path(folder))

    @property
    def loaded_checkpoint(self) -> Any:
        from ray import tune

        folder = self._adapter.load_checkpoint()
        return tune.Checkpoint.from_directory(folder) if isinstance(folder, Path) else None

    @property
    def trial_resources(self) -> Any:
        import torch
        from ray import tune

        gpus = torch.cuda.device_count()
        return tune.PlacementGroupFactory([{"CPU": torch.get_num_threads(), "GPU": gpus}])
