"""What a trainer sees of a search, and the job that the driver gives the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from tunekit.goal import Rank

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image

Metrics = dict[str, float]
JobKind = Literal["train", "illustrate", "deliver"]
AdapterName = Literal["python", "command", "optuna", "ray_tune"]
"""The kind of code that a search tunes."""
Checkpoint = dict[str, Any] | str | Path
"""What a function hands over: tensors and plain values, or the path of a file or a folder."""

COMMAND = "command"
"""The key of a spec that tunes a program, and the name of its task."""

REPORTS_AN_EPOCH = 50
"""A function is cut off once it has reported so many times `search.epochs`."""

MOST_RUNNERS_UP = 30
"""The limit on the length of `Context.runners_up`."""

FINDINGS = "tunekit-findings.json"
"""The name of a file that `export` may write. Its sentences, by heading, are shown with the
result."""


def is_own_code(task: str) -> bool:
    """Whether the `task` of a stored spec is the user's trainer or command, and not a task."""
    return ":" in task or task == COMMAND


class JobStopped(BaseException):
    """Unwinds a job that is not to go on. It is no `Exception`, so a trainer lets it pass."""


class Trainer(Protocol):
    """Anything that a search can tune. It is built as `Trainer(params, context)`.

    These are optional:

    - `test(self) -> dict[str, float]` and `export(self, folder: Path) -> None` are called on the
      winner alone, with its best epoch loaded.
    - `illustrate(self) -> None` is called in the same way on each kept trial, to log pictures.
    - `is_done(self) -> bool` is asked after each epoch, and completes the trial early.
    """

    def step(self) -> Metrics:
        """Train one epoch, and return its metrics: `{}` if it did not evaluate."""

    def state_dict(self) -> dict[str, Any]:
        """Return all that the next `step` depends on, as tensors and plain values."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state`, whose tensors are on the CPU."""


class Recorder:
    """Receives what a trainer logs. This one drops it, for a trainer run outside a search."""

    def report(
        self, metrics: Mapping[str, float] | float, checkpoint: Checkpoint | None = None
    ) -> None:
        pass

    def load_checkpoint(self) -> dict[str, Any] | Path | None:
        return None

    def log(self, values: Mapping[str, float], step: int) -> None:
        pass

    def log_image(self, name: str, image: "Image") -> None:
        pass


@dataclass(frozen=True, kw_only=True)
class Context:
    """What a trainer is told besides its parameters."""

    epochs: int = 1
    """The most epochs that this trial can get. It never changes, so schedules can rely on it."""
    seed: int = 0
    trial: int = 0
    data: Path | None = None
    """The spec's `data.path`, made absolute."""
    folder: Path = field(default_factory=Path.cwd)
    """The trial's own folder and working directory. It lasts across pauses, resumes and nodes."""
    cache: Path = Path(".tunekit-cache")
    """A folder on this machine that all trials share, for what can be computed again."""
    device_type: Literal["cpu", "cuda", "mps"] = "cpu"
    micro_batches: int = 1
    """The parts to split each batch into. It grows when the trial runs out of GPU memory."""
    rank: int = 0
    world_size: int = 1
    """Above 1, `torch.distributed` is ready, and every rank steps. Rank 0 reports and is saved."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What a built-in task's preparation passes on to its trials."""
    runners_up: Sequence[Mapping[str, Any]] = ()
    """While the winner is exported, the parameters of the other trials in the better half."""
    recorder: Recorder = field(default_factory=Recorder, repr=False)

    @property
    def device(self) -> "torch.device":
        """The device that the trial is to train on."""
        import torch

        return torch.device(self.device_type)

    def report(
        self, metrics: Mapping[str, float] | float, checkpoint: Checkpoint | None = None
    ) -> None:
        """End an epoch of a function trainer. It does not return if the trial is stopped.

        A `checkpoint` holds all that the next epoch depends on. A file or a folder is copied.
        """
        self.recorder.report(metrics, checkpoint)

    def load_checkpoint(self) -> dict[str, Any] | Path | None:
        """Return the checkpoint that a function trainer goes on from, or None if it starts anew.

        Only a function that calls this is ever paused.
        """
        return self.recorder.load_checkpoint()

    def log(self, values: Mapping[str, float], step: int) -> None:
        """Record values that change within an epoch, such as the loss of each step."""
        self.recorder.log(values, step)

    def log_image(self, name: str, image: "Image") -> None:
        """Keep a PIL image with the trial. A later image of the same name replaces it."""
        self.recorder.log_image(name, image)


@dataclass(frozen=True, kw_only=True)
class Job:
    """A request to train one trial from epoch `start` to `stop`, or to use it as of `start`."""

    trial: int
    params: Mapping[str, Any]
    searched: Mapping[str, Any] = field(default_factory=dict)
    """The trial's value in each dimension of the space that has several values."""
    seed: int
    rerun_of: int | None = None
    """The trial that this one confirms. Its own number is then negative."""
    start: int
    stop: int
    kind: JobKind = "train"
    best: Rank | None = None
    """The rank of the trial's best epoch up to `start`."""
    seconds: float | None = None
    """The seconds that are left of the trial's time, if that is limited."""
    gpus: float = 0
    """The GPUs for each of its workers."""
    workers: int = 1
    micro_batches: int = 1
    checkpoint_node: str | None = None
    """The node that wrote the checkpoint that the job loads."""
    exported_epoch: int | None = None
    """When a function is delivered, the epoch of the checkpoint to export, or 0 if it has none."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """The metrics of the epoch `start`."""
    proposal: Mapping[str, Any] = field(default_factory=dict)
    """The sampler's value for each parameter that an Optuna objective is known to ask for."""
    runners_up: Sequence[Mapping[str, Any]] = ()

    @property
    def checkpoint_epoch(self) -> int:
        """The epoch whose checkpoint the job loads, or 0."""
        return self.start if self.exported_epoch is None else self.exported_epoch
