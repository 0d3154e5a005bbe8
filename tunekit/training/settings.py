"""The settings of the training loop, which each task's own settings extend.

This module also finds the settings that a spec gives in vain. It does not import torch, so that a
spec is checked quickly.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from tunekit.goal import Mode
from tunekit.spec.document import KeyPath
from tunekit.spec.model import Spec
from tunekit.spec.sections import CheckpointSettings
from tunekit.spec.settings import Off, Part, Settings
from tunekit.spec.space import Branch, Group

Fraction = Annotated[float, Field(ge=0, lt=1)]
"""A number from 0 up to, but not including, 1."""


class AdamW(Settings):
    """The settings of torch's AdamW, the default optimiser."""

    name: Literal["adamw"] = "adamw"
    weight_decay: NonNegativeFloat = 0.05
    beta1: Fraction = 0.9
    beta2: Fraction = 0.999


class Adam(Settings):
    """The settings of torch's Adam."""

    name: Literal["adam"] = "adam"
    weight_decay: NonNegativeFloat = 0.0
    beta1: Fraction = 0.9
    beta2: Fraction = 0.999


class SGD(Settings):
    """The settings of torch's stochastic gradient descent."""

    name: Literal["sgd"] = "sgd"
    weight_decay: NonNegativeFloat = 1e-4
    momentum: Fraction = 0.9
    nesterov: bool = False


# timm's names stand here so that a spec is checked without torch. A test compares them with timm's.
class TimmOptimizer(Settings):
    """The settings of one of timm's optimisers that take no momentum."""

    name: Literal[
        "adabelief", "adadelta", "adafactor", "adagrad", "adamax", "adamc", "adamp", "adamwlegacy",
        "adan", "adanw", "adopt", "adoptc", "adoptw", "cadafactor", "cadamc", "cadamp", "cadamw",
        "cadan", "cadanw", "cadopt", "cadoptc", "cadoptw", "clamb", "clambw", "claprop", "clion",
        "clionc", "cmars", "cnadamc", "cnadamw", "lamb", "lambc", "lambcd", "lambcw", "lambw",
        "laprop", "lapropc", "lion", "lionc", "mars", "nadam", "nadamc", "nadamlegacy", "nadamw",
        "novograd", "novogradc", "novogradw", "radabelief", "radam", "radamlegacy", "radamw",
    ]  # fmt: skip
    weight_decay: NonNegativeFloat = 0.0


class TimmMomentumOptimizer(Settings):
    """The settings of one of timm's optimisers that take a momentum."""

    name: Literal[
        "adafactorbv", "adafactorbvc", "adamuon", "cadafactorbv", "cadafactorbvc", "crmsproptf",
        "csgdc", "csgdp", "csgdw", "kron", "kronc", "kronw", "larc", "lars", "madgrad", "madgradw",
        "momentum", "muon", "nadamuon", "nesterov", "nesterovw", "nlarc", "nlars", "nmuon",
        "rmsprop", "rmsproptf", "rmsproptfc", "rmsproptfw", "sgdc", "sgdp", "sgdw",
    ]  # fmt: skip
    weight_decay: NonNegativeFloat = 0.0
    momentum: Annotated[float, Field(gt=0, lt=1)] = 0.9


class Cosine(Settings):
    """A schedule in which the rate falls to `lr_min` along half a cosine."""

    name: Literal["cosine"] = "cosine"
    lr_min: NonNegativeFloat = 0.0


class WarmRestarts(Settings):
    """A cosine schedule that restarts, with each cycle `t_mult` times as long as the last."""

    name: Literal["cosine_restarts"] = "cosine_restarts"
    t0: PositiveFloat = 1.0
    """The length of the first cycle, in epochs."""
    t_mult: Annotated[float, Field(ge=1)] = 2.0
    lr_min: NonNegativeFloat = 0.0


class OneCycle(Settings):
    """A schedule in which the rate rises to its peak and then falls to nearly 0."""

    name: Literal["one_cycle"] = "one_cycle"
    peak: Annotated[float, Field(gt=0, lt=1)] = 0.3
    """The share of training after which the rate has risen from `lr` / 25 to `lr`."""


class StepDecay(Settings):
    """A schedule that multiplies the rate by `gamma` at equal intervals."""

    name: Literal["step"] = "step"
    every: PositiveFloat = 3.0
    """The length of an interval, in epochs."""
    gamma: Annotated[float, Field(gt=0, le=1)] = 0.1


class ConstantRate(Settings):
    """A schedule that keeps the rate as it is."""

    name: Literal["constant"] = "constant"


class Penalty(Settings):
    """A penalty on the weights, which is added to the loss.

    `l2_sp` is like `l2`, but pulls the trunk towards the weights that it started with.
    """

    name: Literal["l1", "l2", "l2_sp"]
    strength: NonNegativeFloat = 1e-4


Schedule = Cosine | WarmRestarts | OneCycle | StepDecay | ConstantRate


class LoopParams(Settings):
    """The loop's settings that affect the trained model, and so belong in a spec's `space`."""

    batch_size: PositiveInt = 64
    """The number of samples in a batch."""
    accumulate: PositiveInt = 1
    """The number of batches in one step of the optimiser. They are weighted by their sizes, and
    batch norm still sees one at a time."""
    lr: NonNegativeFloat = 1e-3
    """The learning rate, which the schedule scales."""
    trunk_lr: NonNegativeFloat | None = None
    """The learning rate of the trunk, which is the part below the head. By default it is `lr`."""
    optimizer: AdamW | Adam | SGD | TimmOptimizer | TimmMomentumOptimizer | Part = AdamW()
    """The optimiser. Norms, biases and what a model's `no_weight_decay()` lists never decay."""
    schedule: Schedule = Cosine()
    """How the learning rate changes. It keeps `lr` and `trunk_lr` in proportion."""
    warmup_epochs: NonNegativeFloat = 0.0
    """The rate rises linearly for so many epochs, and the schedule then begins."""
    grad_clip: PositiveFloat | None = None
    """The largest allowed norm of all gradients together."""
    ema_decay: Fraction = 0.0
    """The decay of a moving average of the weights, which is then what is scored and exported. At
    step n it is at most (1 + n) / (10 + n)."""
    patience: PositiveInt | None = None
    """A trial is done after this many epochs without a better score."""
    min_epochs: NonNegativeInt = 0
    """`patience` does not end a trial before this epoch."""
    regularizer: Off | Penalty | Part = Off()
    """A term on the weights that is added to the loss."""
    loss_weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """The weight of each term of the loss, as in `{regularizer: 2}`. It is 1 by default."""
    hooks: Off | Part = Off()
    """Your own object, whose methods the loop calls at each step and epoch."""

    size_keys: ClassVar[tuple[str, ...]] = ("hooks",)
    """The settings that may change how many weights the model has. A task adds its own."""
    latency_keys: ClassVar[tuple[str, ...]] = ()
    """The other settings that may change how long one prediction takes."""

    def trunk_rate(self, blocks_above: int) -> float:
        """Return the full rate of the trunk's weights that lie so many blocks below its output."""
        return self.lr if self.trunk_lr is None else self.trunk_lr

    @classmethod
    def idle(cls, spec: Spec) -> Iterator["Idle"]:
        """Yield the settings that cannot change the score of `spec`, and so cannot be searched."""
        return idle_in_the_loop(spec.space, spec.search.epochs)


class TrainingSettings(CheckpointSettings):
    """A spec's `training` section, which says how the loop runs and is never searched."""

    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """The precision of training. `auto` takes the fastest that the device has."""
    compile: bool = False
    """Whether `torch.compile` is applied to what is not frozen."""
    cuda_graphs: bool = True
    """Whether a GPU replays its steps as a CUDA graph, where that is safe."""
    detect_anomaly: bool = False
    """Whether to name the operation whose gradient is NaN. This is slow."""
    eval_every: PositiveInt = 1
    """The number of epochs between evaluations. The last epoch is always evaluated."""
    eval_untrained: bool = False
    """Whether the first epoch also reports the untrained model's metrics, as `untrained_*`."""
    log_every: PositiveInt = 20
    """The number of steps between logged losses."""
    loader_workers: NonNegativeInt = 0
    """The number of processes that load a data set of your own."""


class SharedSettings(Settings):
    """The settings that all trials of a search share. They arrive as `Context.settings`."""

    training: TrainingSettings = TrainingSettings()
    metric: str = "loss"
    mode: Mode = "min"
    epoch_size: int | None = None
    sample_limit: int | None = None
    """The size to which each split is cut down when a trial is only timed."""
    import_folders: tuple[str, ...] = ()
    """The folders in which the user's own `package.module:name` is looked for."""


class Idle(NamedTuple):
    """A setting that gives the same score whatever value a search chooses for it.

    Each task lists its own in the method `idle` of its settings.
    """

    name: str
    """The setting's name as a dimension, such as `schedule.step.gamma`."""
    reason: str
    remedy: str
    """The change to the spec that would give the setting an effect."""


def branch_extremes(space: Group, key: str, branch: str, setting: str) -> list[Any]:
    """Return the extremes of `setting` in one branch of `key`, or none without that branch."""
    node = space.members[key]
    if isinstance(node, Branch) and branch in node.groups:
        return node.groups[branch].extremes(setting)
    return []


def idle_with_term(space: Group, term: str, *names: str) -> Iterator[Idle]:
    """Yield the settings `names`, which only shape the loss term `term`, if it has no weight."""
    weights = space.members["loss_weights"]
    if isinstance(weights, Group) and term in weights.members and weights.extremes(term) == [0]:
        for name in names:
            yield Idle(name, f"the term '{term}' has no weight", f"raise space.loss_weights.{term}")


def idle_in_the_loop(space: Group, epochs: int, key: str = "search.epochs") -> Iterator[Idle]:
    """Yield the loop's idle settings. `key` names the setting that gives `epochs`."""
    if branch_extremes(space, "optimizer", "sgd", "momentum") == [0]:
        yield Idle("optimizer.sgd.nesterov", "there is no momentum", "raise momentum")
    yield from _idle_in_the_schedule(space, epochs, key)
    yield from idle_with_term(space, "regularizer", "regularizer")
    least_epochs = space.extremes("min_epochs")
    if min(least_epochs) >= epochs:
        yield Idle("patience", "no trial may end early", f"keep space.min_epochs below {key}")
    earliest = 1 + min(patience or epochs for patience in space.extremes("patience"))
    if max(least_epochs) <= earliest:
        reason = f"patience cannot run out before epoch {earliest}"
        yield Idle("min_epochs", reason, "search higher values")


def _idle_in_the_schedule(space: Group, epochs: int, key: str) -> Iterator[Idle]:
    if min(branch_extremes(space, "schedule", "step", "every"), default=0) >= epochs:
        for name in ("schedule.step.every", "schedule.step.gamma"):
            yield Idle(name, "training ends before the rate falls", f"keep every below {key}")
    elif branch_extremes(space, "schedule", "step", "gamma") == [1]:
        yield Idle("schedule.step.every", "the rate never falls", "lower gamma")
    if min(branch_extremes(space, "schedule", "cosine_restarts", "t0"), default=0) >= epochs:
        reason = "training ends before the first restart"
        yield Idle("schedule.cosine_restarts.t_mult", reason, f"keep t0 below {key}")


def is_set(space: Group, model: type[Settings], key: str) -> bool:
    """Whether any trial has another value for `key` than its default."""
    if key not in space.members:  # The search is older than the setting.
        return False
    default = model.model_fields[key].get_default(call_default_factory=True)
    if isinstance(default, dict):
        return space.baseline()[key] != default
    return space.extremes(key) != [getattr(default, "name", default)]


def unused(
    space: Group, model: type[Settings], reasons: Mapping[str, bool | str]
) -> Iterator[tuple[KeyPath, str]]:
    """Yield a complaint about each setting that was given although it cannot be used.

    `reasons` maps each setting to the reason why no trial could use it, or to False.
    """
    for key, reason in reasons.items():
        if reason and is_set(space, model, key):
            yield ("space", key), f"no trial could use it: {reason}"


def loop_conflicts(
    space: Group, epochs: int, key: str = "search.epochs"
) -> Iterator[tuple[KeyPath, str]]:
    """Yield the conflicts among the loop's settings. `key` names the one that gives `epochs`."""
    reasons = {}
    if not is_set(space, LoopParams, "patience"):
        reasons["min_epochs"] = "it limits patience, which is off"
    if min(patience or epochs for patience in space.extremes("patience")) >= epochs:
        reasons["patience"] = f"it cannot run out in {epochs} epochs"
    yield from unused(space, LoopParams, reasons)
    if any("lr" in settings.members for settings in space.parts("optimizer").values()):
        yield ("space", "optimizer", "lr"), "the schedule sets the rate; search it as space.lr"
    lr_min = space.baseline()["schedule"].get("lr_min", 0)
    if lr_min > (highest := max(space.extremes("lr"))):
        message = f"{lr_min:g} is more than the highest lr, {highest:g}"
        yield ("space", "schedule", "lr_min"), message
    if (warmup := min(space.extremes("warmup_epochs"))) > epochs:
        yield ("space", "warmup_epochs"), f"{warmup:g} is more than {key}, {epochs}"
