"""A callback for Lightning, under either of its names."""

import importlib
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunekit.adapters.channel import checkpoint_path, current_context, scratch_folder

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def _base_class(name: str) -> type:
    """Return a class that the imported package's `Trainer` takes, or else any installed one's."""
    packages = [each for each in _PACKAGES if each in sys.modules]
    packages = packages or [each for each in _PACKAGES if find_spec(each.partition(".")[0])]
    if not packages:
        raise ImportError("tunekit.callbacks.lightning needs Lightning: pip install lightning")
    modules = (importlib.import_module(f"{each}.callbacks") for each in packages)
    return type(name, tuple(getattr(module, name) for module in modules), {})


if TYPE_CHECKING:
    Callback = object
    Checkpoint = object
else:
    Callback, Checkpoint = _base_class("Callback"), _base_class("Checkpoint")


class TunekitCallback(Callback):
    """Reports the logged metrics after each validation, with a checkpoint at an epoch's end.

    A trial that is pruned ends there. To let trials pause and go on, also pass
    `ckpt_path=TunekitCallback.checkpoint()` to `fit`.
    """

    def __init__(self) -> None:
        self._is_in_a_trial = current_context() is not None

    @staticmethod
    def checkpoint() -> str | None:
        """Return the file that the trial goes on from, or None if it starts anew."""
        return checkpoint_path()

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        if self._is_in_a_trial and not any(isinstance(c, _Reporter) for c in trainer.callbacks):
            trainer.callbacks.append(_Reporter())


class _Reporter(Checkpoint):
    """Lightning calls a `Checkpoint` last, so this one saves what `ModelCheckpoint` has decided.

    It is added late, or it would take the place of the default `ModelCheckpoint`.
    """

    _has_validated = False

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if trainer.sanity_checking or trainer.state.fn != "fit":
            return
        if trainer.is_last_batch or trainer.should_stop or trainer.global_step == trainer.max_steps:
            self._has_validated = True
        else:
            _report(trainer, None)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if self._has_validated or not trainer.enable_validation:
            self._has_validated = False
            file = scratch_folder() / "model.ckpt"
            try:
                trainer.save_checkpoint(file, weights_only=False)
                _report(trainer, file)
            finally:
                if trainer.is_global_zero:
                    shutil.rmtree(file.parent, ignore_errors=True)


def _report(trainer: Any, file: Path | None) -> None:
    metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
    context = current_context()
    if context and (trainer.is_global_zero or context.world_size > 1):
        context.report(metrics, file)
