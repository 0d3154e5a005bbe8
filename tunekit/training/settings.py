"""Settings that are idle in a spec: whatever value a search gave them, it would score the same.

Each task lists its own in the method `idle` of its settings. The loop's are here.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from tunekit.goal import Mode
from tunekit.spec.document import KeyPath
from tunekit.spec.model import Spec
from tunekit.spec.sections import CheckpointSettings
from tunekit.spec.settings import Off, Part, Settings
from tunekit.spec.space import Branch, Group


class Idle(NamedTuple):
    name: str
    """The setting's name as a dimension, such as `schedule.step.gamma`."""
    reason: str
    remedy: str
    """What would make it count."""


def branch_extremes(space: Group, key: str, branch: str, setting: str) -> list[Any]:
    """The extremes of a setting in one branch of `key`. There are none without that branch."""
    node = space.members[key]
    if isinstance(node, Branch) and branch in node.groups:
        return node.groups[branch].extremes(setting)
    return []


def idle_with_term(space: Group, term: str, *names: str) -> Iterator[Idle]:
    """The settings `names`, which only shape one term of the loss, if its weight is always 0."""
    weights = space.members["loss_weights"]
    if isinstance(weights, Group) and term in weights.members and weights.extremes(term) == [0]:
        for name in names:
            yield Idle(name, f"the term '{term}' has no weight", f"raise space.loss_weights.{term}")


def idle_in_the_loop(space: Group, epochs: int, key: str = "search.epochs") -> Iterator[Idle]:
    """`key` is the setting that gives the `epochs`."""
    if branch_extremes(space, "optimizer", "sgd", "momentum") == [0]:
        yield Idle("optimizer.sgd.nesterov", "there is no momentum", "raise momentum")
    yield from _in_the_schedule(space, epochs, key)
    yield from idle_with_term(space, "regularizer", "regularizer")
    least_epochs = space.extremes("min_epochs")
    if min(least_epochs) >= epochs:
        yield Idle("patience", "no trial may end early", f"keep space.min_epochs below {key}")
    earliest = 1 + min(patience or epochs for patience in space.extremes("patience"))
    if max(least_epochs) <= earliest:
        reason = f"patience cannot run out before epoch {earliest}"
        yield Idle("min_epochs", reason, "search higher values")


def _in_the_schedule(space: Group, epochs: int, key: str) -> Iterator[Idle]:
    if min(branch_extremes(space, "schedule", "step", "every"), default=0) >= epochs:
        for name in ("schedule.step.every", "schedule.step.gamma"):
            yield Idle(name, "training ends before the rate falls", f"keep every below {key}")
    elif branch_extremes(space, "schedule", "step", "gamma") == [1]:
        yield Idle("schedule.step.every", "the rate never falls", "lower gamma")
    if min(branch_extremes(space, "schedule", "cosine_restarts", "t0"), default=0) >= epochs:
        reason = "training ends before the first restart"
        yield Idle("schedule.cosine_restarts.t_mult", reason, f"keep t0 below {key}")


Fraction = Annotated[float, Field(ge=0, lt=1)]


class AdamW(Settings):
    name: Literal["adamw"] = "adamw"
    weight_decay: NonNegativeFloat = 0.05
    beta1: Fraction = 0.9
    beta2: Fraction = 0.999


class Adam(Settings):
    name: Literal["adam"] = "adam"
    weight_decay: NonNegativeFloat = 0.0
    beta1: Fraction = 0.9
    beta2: Fraction = 0.999


class SGD(Settings):
    name: Literal["sgd"] = "sgd"
    weight_decay: NonNegativeFloat = 1e-4
    momentum: Fraction = 0.9
    nesterov: bool = False


# timm's names stand here so that a spec is checked without torch. A test compares them with timm's.
class TimmOptimizer(Settings):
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
    name: Literal[
        "adafactorbv", "adafactorbvc", "adamuon", "cadafactorbv", "cadafactorbvc", "crmsproptf",
        "csgdc", "csgdp", "csgdw", "kron", "kronc", "kronw", "larc", "lars", "madgrad", "madgradw",
        "momentum", "muon", "nadamuon", "nesterov", "nesterovw", "nlarc", "nlars", "nmuon",
        "rmsprop", "rmsproptf", "rmsproptfc", "rmsproptfw", "sgdc", "sgdp", "sgdw",
    ]  # fmt: skip
    weight_decay: NonNegativeFloat = 0.0
    momentum: Annotated[float, Field(gt=0, lt=1)] = 0.9


class Cosine(Settings):
    name: Literal["cosine"] = "cosine"
    lr_min: NonNegativeFloat = 0.0


class WarmRestarts(Settings):
    name: Literal["cosine_restarts"] = "cosine_restarts"
    t0: PositiveFloat = 1.0
    """The epochs of the first cycle."""
    t_mult: Annotated[float, Field(ge=1)] = 2.0
    lr_min: NonNegativeFloat = 0.0


class OneCycle(Settings):
    name: Literal["one_cycle"] = "one_cycle"
    peak: Annotated[float, Field(gt=0, lt=1)] = 0.3
    """The share of training after which the rate is highest."""


class StepDecay(Settings):
    name: Literal["step"] = "step"
    every: PositiveFloat = 3.0
    """In epochs."""
    gamma: Annotated[float, Field(gt=0, le=1)] = 0.1


class ConstantRate(Settings):
    name: Literal["constant"] = "constant"


class Penalty(Settings):
    """`l2_sp` is the squared distance from the weights that training started with."""

    name: Literal["l1", "l2", "l2_sp"]
    strength: NonNegativeFloat = 1e-4


Schedule = Cosine | WarmRestarts | OneCycle | StepDecay | ConstantRate


class LoopParams(Settings):
    """What shapes the model, so it belongs in `space`."""

    batch_size: PositiveInt = 64
    accumulate: PositiveInt = 1
    """The batches in one step of the optimiser."""
    lr: NonNegativeFloat = 1e-3
    trunk_lr: NonNegativeFloat | None = None
    optimizer: AdamW | Adam | SGD | TimmOptimizer | TimmMomentumOptimizer | Part = AdamW()
    schedule: Schedule = Cosine()
    warmup_epochs: NonNegativeFloat = 0.0
    grad_clip: PositiveFloat | None = None
    """The largest norm of all gradients together."""
    ema_decay: Fraction = 0.0
    patience: PositiveInt | None = None
    """A trial is done after this many epochs without a better score."""
    min_epochs: NonNegativeInt = 0
    regularizer: Off | Penalty | Part = Off()
    loss_weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    hooks: Off | Part = Off()

    @classmethod
    def idle(cls, spec: Spec) -> Iterator[Idle]:
        """The settings that cannot change what `spec` is judged by, so they cannot be searched."""
        return idle_in_the_loop(spec.space, spec.search.epochs)


class TrainingSettings(CheckpointSettings):
    """How the loop runs, so it is never searched."""

    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    compile: bool = False
    detect_anomaly: bool = False
    eval_every: PositiveInt = 1
    """In epochs. The last is always evaluated."""
    eval_untrained: bool = False
    log_every: PositiveInt = 20
    """In steps."""
    loader_workers: NonNegativeInt = 0


class SharedSettings(Settings):
    """What the trials of one search have in common. It travels as `Context.settings`."""

    training: TrainingSettings = TrainingSettings()
    metric: str = "loss"
    mode: Mode = "min"
    epoch_size: int | None = None
    sample_limit: int | None = None
    """Cuts each split down to this size, to time a trial."""
    import_folders: tuple[str, ...] = ()
    """Where one's own `package.module:name` is looked for."""


def is_set(space: Group, model: type[Settings], key: str) -> bool:
    """Whether any trial has another value for `key` than its default."""
    default = model.model_fields[key].get_default(call_default_factory=True)
    if isinstance(default, dict):
        return space.baseline()[key] != default
    return space.extremes(key) != [getattr(default, "name", default)]


def unused(
    space: Group, model: type[Settings], reasons: Mapping[str, bool | str]
) -> Iterator[tuple[KeyPath, str]]:
    """Complain about each setting that was given, and for which there is a reason."""
    for key, reason in reasons.items():
        if reason and is_set(space, model, key):
            yield ("space", key), f"no trial could use it: {reason}"


def loop_conflicts(
    space: Group, epochs: int, key: str = "search.epochs"
) -> Iterator[tuple[KeyPath, str]]:
    """`key` is the setting that gives the `epochs`."""
    reasons = {
        "min_epochs": not is_set(space, LoopParams, "patience")
        and "it limits patience, which is off",
        "patience": min(p or epochs for p in space.extremes("patience")) >= epochs
        and f"it cannot run out in {epochs} epochs",
    }
    yield from unused(space, LoopParams, reasons)
    if any("lr" in settings.members for settings in space.parts("optimizer").values()):
        yield ("space", "optimizer", "lr"), "the schedule sets the rate; search it as space.lr"
    floor = space.baseline()["schedule"].get("lr_min", 0)
    if floor > (highest := max(space.extremes("lr"))):
        yield ("space", "schedule", "lr_min"), f"{floor:g} is more than the highest lr, {highest:g}"
    if (warmup := min(space.extremes("warmup_epochs"))) > epochs:
        yield ("space", "warmup_epochs"), f"{warmup:g} is more than {key}, {epochs}"
