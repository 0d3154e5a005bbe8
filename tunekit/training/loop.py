"""The loop that trains every task's model, an epoch at a time."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from tunekit.contract import Context, Metrics
from tunekit.data.blobs import Rows
from tunekit.training.hardware import Hardware
from tunekit.training.optimizers import build_optimizer, rate_factor
from tunekit.training.sampling import epoch_batches
from tunekit.training.settings import LoopParams


class Lesson(Protocol):
    """What a task gives the loop."""

    @property
    def model(self) -> nn.Module: ...

    @property
    def frozen(self) -> Sequence[nn.Module]:
        """The parts of the model that stay in eval mode."""

    @property
    def rows(self) -> Rows:
        """The samples to train on."""

    def load(self, rows: Rows) -> Any:
        """A training batch, on the device."""

    def loss(self, batch: Any) -> Tensor:
        """The mean over the batch."""


class Loop:
    def __init__(
        self,
        lesson: Lesson,
        params: LoopParams,
        hardware: Hardware,
        context: Context,
        epoch_size: int | None = None,
    ) -> None:
        self._lesson, self._params = lesson, params
        self._hardware, self._context = hardware, context
        self._epoch_size = epoch_size or len(lesson.rows)
        self._optimizer = build_optimizer(lesson.model, params)
        self._epoch = 0

    def train_epoch(self) -> Metrics:
        lesson, params, seed = self._lesson, self._params, self._context.seed
        # Seeding each epoch makes a resumed run equal an uninterrupted one, with no state to save.
        torch.manual_seed(np.random.SeedSequence([seed, self._epoch]).generate_state(1)[0])
        lesson.model.train()
        for module in lesson.frozen:
            module.eval()
        batches = epoch_batches(lesson.rows, self._epoch, self._epoch_size, params.batch_size, seed)
        warmup_steps = round(params.warmup_epochs * len(batches))
        first_step, total_steps = self._epoch * len(batches), self._context.epochs * len(batches)
        losses = torch.empty(len(batches), device=self._hardware.device)
        for index, rows in enumerate(batches):
            rate = params.lr * rate_factor(first_step + index, warmup_steps, total_steps)
            losses[index] = self._train_step(rows, rate)
        self._epoch += 1

        # The one point of an epoch at which a GPU is waited for.
        by_step = losses.cpu().numpy()
        if len(broken := np.flatnonzero(~np.isfinite(by_step))):
            step = first_step + broken[0] + 1
            raise FloatingPointError(f"the loss became {by_step[broken[0]]} at step {step}")
        return {"train_loss": float(np.average(by_step, weights=[len(rows) for rows in batches]))}

    def state_dict(self) -> dict[str, Any]:
        """Frozen weights are left out, since building the model again gives the same ones."""
        return {
            "epoch": self._epoch,
            "model": self._changing_state(),
            "optimizer": self._optimizer.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["model"].keys() != self._changing_state().keys():
            raise ValueError("the checkpoint is of another model, or one frozen differently")
        self._lesson.model.load_state_dict(state["model"], strict=False)
        self._optimizer.load_state_dict(state["optimizer"])
        self._epoch = state["epoch"]

    def _train_step(self, rows: Rows, rate: float) -> Tensor:
        batch = self._lesson.load(rows)
        with self._hardware.autocast():
            loss = self._lesson.loss(batch)
        loss.backward()
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        return loss.detach()

    def _changing_state(self) -> dict[str, Tensor]:
        model = self._lesson.model
        fixed = {id(weight) for weight in model.parameters() if not weight.requires_grad}
        fixed |= {id(buffer) for module in self._lesson.frozen for buffer in module.buffers()}
        state = model.state_dict(keep_vars=True)
        return {key: value.detach() for key, value in state.items() if id(value) not in fixed}
