"""A callback for the `Trainer` of Hugging Face's `transformers`."""

import shutil
from pathlib import Path
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from tunekit.adapters.channel import checkpoint_path, current_context, scratch_folder


class TunekitCallback(TrainerCallback):
    """Reports each evaluation during training, such as `eval_loss`, with a checkpoint.

    A trial that is pruned ends there. To let trials pause and go on, also pass
    `resume_from_checkpoint=TunekitCallback.checkpoint()` to `train`.
    """

    def __init__(self) -> None:
        self._is_in_a_trial = current_context() is not None
        self._stage = "before"
        self._first_step = 0
        self._has_reported = False
        self._metrics: dict[str, float] = {}
        """The metrics of the latest evaluation wait here until its checkpoint is written."""
        self._output_dir: str | None = None
        """The user's folder, while a checkpoint that they have not asked for goes elsewhere."""

    @staticmethod
    def checkpoint() -> str | None:
        """Return the folder that the trial goes on from, or None if it starts anew."""
        return checkpoint_path()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._stage, self._first_step = "training", state.global_step
        self._has_reported |= state.global_step > 0

    def on_evaluate(self, args: Any, state: Any, control: Any, **keywords: Any) -> None:
        """Hold the metrics for the checkpoint. A later evaluation may be of the test split."""
        is_the_only_one = self._stage == "after" and not self._has_reported
        ends_an_epoch = self._stage == "training" and state.global_step > self._first_step
        if not (self._is_in_a_trial and (ends_an_epoch or is_the_only_one)):
            return
        found = keywords["metrics"].items()
        self._metrics |= {name: value for name, value in found if isinstance(value, int | float)}
        if is_the_only_one:
            self._report(state, None)
        elif not control.should_save and args.save_strategy != "best":
            control.should_save = True
            self._output_dir, args.output_dir = args.output_dir, str(scratch_folder())

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        folder = Path(args.output_dir, f"{PREFIX_CHECKPOINT_DIR}-{state.global_step}")
        is_scratch = self._output_dir is not None
        args.output_dir, self._output_dir = self._output_dir or args.output_dir, None
        try:
            self._report(state, folder)
        finally:
            if is_scratch and state.is_world_process_zero:
                shutil.rmtree(folder.parent, ignore_errors=True)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._report(state, None)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._stage = "after"
        self._report(state, None)

    def _report(self, state: Any, folder: Path | None) -> None:
        metrics, self._metrics = self._metrics, {}
        if metrics and (context := current_context()):
            self._has_reported = True
            if state.is_world_process_zero or context.world_size > 1:
                context.report(metrics, folder)
