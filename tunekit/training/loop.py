"""The one loop, which trains every task's model an epoch at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tunekit.contract import Context, Metrics
from tunekit.data.gpu_gate import GpuGate
from tunekit.data.splits import Rows
from tunekit.goal import Goal
from tunekit.spec.settings import Part
from tunekit.training.cuda_graphs import StepReplayer, suits_graphs
from tunekit.training.diagnostics import LossLogger, norms
from tunekit.training.distributed import Gradients, Ranks
from tunekit.training.hardware import Hardware, compile_trainable
from tunekit.training.module import TaskModule, Terms, build_regularizer, weighted_sum
from tunekit.training.optimizers import build_optimizer, lr_factor, step_optimizer
from tunekit.training.parts import Parts, checked_hooks
from tunekit.training.sampling import BatchSampler, MicroBatches
from tunekit.training.seeding import seed_everything
from tunekit.training.settings import SGD, Adam, AdamW, LoopParams, SharedSettings
from tunekit.training.weights import WeightEMA, Weights

Timing = Callable[[str], AbstractContextManager[object]]
"""A function that gives the context in which a phase of a step is timed."""

_COUNTS = ("epoch", "step", "_updates", "_best_epoch", "_best")
"""The attributes that a checkpoint stores under `counts`, by these names."""


class Loop:
    """Trains a task's module an epoch at a time.

    The user's hooks are given the loop, and may use its public attributes.
    """

    def __init__(
        self,
        module: TaskModule,
        params: LoopParams,
        shared: SharedSettings,
        hardware: Hardware,
        context: Context,
    ) -> None:
        self.module, self.params, self.context = module, params, context
        self.model = module.model
        self.epoch = self.step = 0
        """The numbers of epochs and of steps that are finished."""
        self.losses: dict[str, Tensor] = {}
        """The latest step's `loss`, and its `loss/<term>` for each term."""
        self.metrics: Metrics = {}
        """The latest epoch's metrics."""
        parts = Parts(shared.import_folders)
        self._modules = nn.ModuleDict({"model": module.model, **module.extras})
        self._regularizer = build_regularizer(module.model, module.trunk, params, parts)
        if isinstance(self._regularizer, nn.Module):
            self._modules["regularizer"] = hardware.place(self._regularizer)
        self._weights = Weights(self._modules, module.frozen)
        free = self._weights.free
        self.optimizer = build_optimizer(self._modules, free, module.trunk, params, parts)
        epoch_size = shared.epoch_size or len(module.rows)
        self.sampler = BatchSampler(
            module.rows, module.sample_probabilities, epoch_size, params.batch_size, context.seed
        )
        self._training = shared.training
        self._goal = Goal(shared.metric, shared.mode)
        self._hardware = hardware
        self._scaler = hardware.scaler()
        self._scale = self._scaler.get_scale()  # Each reading waits for a GPU, so it is kept.
        self._ema = WeightEMA(self._weights.tensors(), params.ema_decay)
        self._ranks = Ranks.of(context)
        self._gradients = Gradients(self._modules, self._ranks)
        self._loss_logger = LossLogger(context, shared.training.log_every)
        hooks = params.hooks
        self._hooks = checked_hooks(parts.build(hooks)) if isinstance(hooks, Part) else None
        # `_updates` leaves out the steps that the gradient scaler skipped, and drives the schedule.
        self._updates = self._best_epoch = 0
        self._best: float | None = None
        if shared.training.compile:
            compile_trainable(module.model)
        self._gate = GpuGate()
        self._replayer = StepReplayer(free) if self._can_replay_steps() else None

    def run_epoch(self) -> Metrics:
        """Train for an epoch, evaluate if that is due, and return the metrics."""
        metrics: Metrics = {}
        if self.epoch == 0 and self._training.eval_untrained:
            metrics = {f"untrained_{name}": v for name, v in self.evaluate("val").items()}
        self.train_epoch()
        if self.epoch % self._training.eval_every == 0 or self.epoch == self.context.epochs:
            with self._loss_logger.stopwatch.timing("metrics"):
                metrics |= self.evaluate("val")
        self.metrics = metrics | self._loss_logger.end_epoch(self.step)
        self._call_hook("on_epoch_end")
        score = self.metrics.get(self._goal.metric)
        if score is not None and self._goal.improves(score, self._best):
            self._best, self._best_epoch = score, self.epoch
        return self.metrics

    def train_epoch(self) -> None:
        """Train for an epoch without evaluating."""
        seed_everything(self.context.seed, self.epoch, rank=self._ranks.rank)
        self.set_training_mode()
        self._call_hook("on_epoch_start")
        micro_batches = MicroBatches.of(self._modules, self.context)
        steps = self._steps(self.sampler.batches(self.epoch), micro_batches)
        loaded = self.module.batches(
            [self._ranks.training_part(rows)[0] for step in steps for rows in step]
        )
        with micro_batches.explaining_out_of_memory(self.params.batch_size):
            for step in steps:
                rate = lr_factor(self.params, self._updates, len(steps), self.context.epochs)
                self._train_step(step, loaded, rate)
        self._loss_logger.read()
        # Each rank's batch norm has seen other samples, and all have to score the same model.
        self._ranks.broadcast([*self._modules.buffers(), *self._ema.state_dict().values()])
        self._weights.require_still_frozen()
        self.epoch += 1

    @property
    def best_epoch(self) -> int:
        """The epoch with the best score, counting from 1. It is 0 until one is scored."""
        return self._best_epoch

    @property
    def seconds(self) -> dict[str, float]:
        """The time of each phase of the latest epoch. Scoring is the phase `metrics`."""
        return self._loss_logger.seconds

    def is_done(self) -> bool:
        """Whether patience has run out. That is only decided on an epoch that was evaluated."""
        patience = self.params.patience
        was_scored = self._goal.metric in self.metrics
        if patience is None or not was_scored or self.epoch < self.params.min_epochs:
            return False
        return self.epoch - self._best_epoch >= patience

    def evaluate(self, split: str) -> Metrics:
        """Return the metrics of `split`, with the averaged weights if there are any."""
        with self.evaluating():
            return self.module.evaluate(split)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Give the block the model as it is scored: in eval mode, with averaged weights."""
        self._modules.eval()
        # A hook that evaluates within an epoch must not change what training goes on to do.
        generators = torch.random.fork_rng([])
        with generators, torch.no_grad(), self._ema.applied(), self._hardware.autocast():
            yield
        self.set_training_mode()

    def restart_average(self) -> None:
        """Start the moving average from the present weights, after these were set from outside."""
        self._ema = WeightEMA(self._weights.tensors(), self.params.ema_decay)

    def adopt_average(self) -> None:
        """End training, and leave the model with the weights that it is scored with."""
        self._ema.adopt()

    def set_training_mode(self) -> None:
        """Put all but the frozen modules in training mode."""
        self._modules.train()
        for frozen in self.module.frozen:
            frozen.eval()

    def backward(self, batch: Any, share: float = 1) -> dict[str, Tensor]:
        """Add the gradients of a batch that is `share` of a step, and return its losses' share."""
        return self._backward(batch, share, self._loss_logger.stopwatch.timing)

    def update(self, rate: float, measure: bool = False) -> dict[str, Tensor]:
        """Apply the gradients, with `rate` as the factor on each group's full rate.

        If `measure` is set, the norms of the weights and gradients are returned.
        """
        self._scaler.unscale_(self.optimizer)
        self._call_hook("on_gradients")
        measured = norms(self._weights.training()) if measure else {}
        if self.params.grad_clip:
            nn.utils.clip_grad_norm_(self._weights.free, self.params.grad_clip)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * rate
        # The scaler's own `step` leaves it to a fused optimiser to skip gradients that overflowed,
        # and fused SGD then keeps the uninitialised memory that it took for its momentum.
        self._scaler.update()
        earlier_scale, self._scale = self._scale, self._scaler.get_scale()
        if self._scale >= earlier_scale:
            step_optimizer(self.optimizer)
            self._updates += 1
            self._ema.update(self._updates)
        self.optimizer.zero_grad()
        return measured

    def state_dict(self) -> dict[str, Any]:
        """Return the state without frozen weights, which building the model gives again."""
        counts = {name: getattr(self, name) for name in _COUNTS}
        states = {name: part.state_dict() for name, part in self._stateful().items()}
        return {"counts": counts, **self._weights.state_dict(), **states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        self._weights.load_state_dict(state)
        for name in _COUNTS:
            setattr(self, name, state["counts"][name])
        for name, part in self._stateful().items():
            if state[name] or part is not self._scaler:  # Another GPU may have needed no scaler.
                part.load_state_dict(state[name])
        self._scale = self._scaler.get_scale()

    def _can_replay_steps(self) -> bool:
        """Whether a CUDA graph may stand in for a step. It would skip the user's own Python."""
        training = self._training
        has_own_code = any(isinstance(value, Part) for _, value in self.params)
        return (
            self._hardware.device.type == "cuda"
            and training.cuda_graphs
            and self.module.has_static_losses
            and suits_graphs(self.module.trunk)
            and isinstance(self.params.optimizer, SGD | Adam | AdamW)  # Others may keep a gradient.
            and self._ranks.size == 1
            and not (has_own_code or training.compile or training.detect_anomaly)
        )

    def _backward(
        self, batch: Any, share: float = 1, timing: Timing = nullcontext
    ) -> dict[str, Tensor]:
        with torch.autograd.set_detect_anomaly(self._training.detect_anomaly):
            with timing("forward"):
                total, terms = self._gradients.through(partial(self._forward, batch))
            if not total.requires_grad:
                raise ValueError("the loss depends on no weight; is the model's output detached?")
            with timing("backward"):
                weight = share * self._ranks.size  # The ranks' gradients are averaged.
                self._scaler.scale(total if weight == 1 else total * weight).backward()
        losses = {f"loss/{name}": term for name, term in terms.items()} | {"loss": total}
        return {name: value.detach() * share for name, value in losses.items()}

    def _forward(self, batch: Any) -> tuple[Tensor, Terms]:
        with self._hardware.autocast():
            terms = self.module.losses(batch)
        if self._regularizer is not None:
            terms["regularizer"] = self._regularizer(self.model)
        total = weighted_sum(terms, self.params.loss_weights)
        return total, {name: term.detach() for name, term in terms.items()}

    def _steps(self, batches: list[Rows], micro_batches: MicroBatches) -> list[list[Rows]]:
        """Return, for each step of the optimiser, the batches that are run in turn for it."""
        each = self.params.accumulate
        return [
            [
                piece
                for rows in batches[step * each : (step + 1) * each]
                for piece in micro_batches.split(rows)
            ]
            for step in range(math.ceil(len(batches) / each))
        ]

    def _train_step(self, step: Sequence[Rows], loaded: Iterator[Any], rate: float) -> None:
        timing = self._loss_logger.stopwatch.timing
        samples = sum(map(len, step))
        self._gate.wait()
        self._call_hook("on_step_start")
        self.losses = {}
        for number, rows in enumerate(step, 1):
            with timing("data"):
                batch = next(loaded)
            if self._replayer and len(step) == 1:
                with timing("forward_backward"):
                    losses = self._replayer.run(self._backward, batch)
            else:
                with self._gradients.accumulating(is_last=number == len(step)):
                    losses = self.backward(batch, self._ranks.training_part(rows)[1] / samples)
            for name, value in losses.items():
                self.losses[name] = self.losses[name] + value if name in self.losses else value
        self.losses = {name: self._ranks.total(value) for name, value in self.losses.items()}
        self.step += 1
        with timing("optimizer"):
            measured = self.update(rate, self._loss_logger.logs(self.step))
        self._loss_logger.add(self.step, samples, self.params.lr * rate, self.losses | measured)
        self._call_hook("on_step_end")

    def _call_hook(self, name: str) -> None:
        if hook := getattr(self._hooks, name, None):
            hook(self)

    def _stateful(self) -> dict[str, Any]:
        parts = {"optimizer": self.optimizer, "scaler": self._scaler, "average": self._ema}
        if hasattr(self._hooks, "state_dict"):
            return parts | {"hooks": self._hooks}
        return parts
