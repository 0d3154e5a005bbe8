"""A callback for Lightning, under either of its names."""

import importlib
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunekit.adapters.channel import current_context, scratch_folder

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def _callback_class() -> type:
    """Return a class that the imported package's `Trainer` takes, or else any installed one's."""
    names = [name for name in _PACKAGES if name in sys.modules]
    names = names or [name for name in _PACKAGES if find_spec(name.partition(".")[0])]
    if not names:
        raise ImportError("tunekit.callbacks.lightning needs Lightning: pip install lightning")
    return type("Callback", tuple(importlib.import_module(name).Callback for name in names), {})


if TYPE_CHECKING:
    Callback = object
else:
    Callback = _callback_class()


class TunekitCallback(Callback):
    """Reports the logged metrics after each validation, with a checkpoint at an epoch's end.

    A trial that is pruned ends there. To let trials pause and go on, also pass
    `ckpt_path=TunekitCallback.checkpoint()` to `fit`.
    """

    def __init__(self) -> None:
        self._is_in_a_trial = current_context() is not None
        self._has_validated = False
        self._file: Path | None = None
        """The checkpoint of an epoch that has ended waits here until it is reported."""

    @staticmethod
    def checkpoint() -> str | None:
        """Return the file that the trial goes on from, or None if it starts anew."""
        context = current_context()
        file = context.load_checkpoint() if context else None
        return str(file) if file else None

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if trainer.sanity_checking or trainer.state.fn != "fit":
            return
        if trainer.is_last_batch or trainer.should_stop or trainer.global_step == trainer.max_steps:
            self._has_validated = True
        else:
            _report(trainer, None)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if self._is_in_a_trial and (self._has_validated or not trainer.enable_validation):
            self._file = scratch_folder() / "model.ckpt"
            trainer.save_checkpoint(self._file, weights_only=False)
        self._has_validated = False

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        """Report the last epoch, now that the module and the other callbacks have ended it too."""
        file, self._file = self._file, None
        if file:
            try:
                _report(trainer, file)
            finally:
                if trainer.is_global_zero:
                    shutil.rmtree(file.parent, ignore_errors=True)

    on_train_end = on_train_epoch_start


def _report(trainer: Any, file: Path | None) -> None:
    metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
    context = current_context()
    if context and (trainer.is_global_zero or context.world_size > 1):
        context.report(metrics, file)
