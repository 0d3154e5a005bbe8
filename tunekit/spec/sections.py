"""The sections that every spec has, whatever its task."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
)

from tunekit.goal import Constraint, Mode
from tunekit.spec.durations import parse_duration
from tunekit.spec.sampler import SamplerChoice
from tunekit.spec.settings import Settings, omitted_at

Auto = Literal["auto"]


def _true_is_auto(value: Any) -> Any:
    return "auto" if value is True else value


def _model_name(name: str) -> str:
    """Check a name. MLflow refuses `/` and `:`, and reads `@` in a URI as the start of an alias."""
    if not re.fullmatch(r"\w([\w. -]{0,254}\w)?", name):
        raise ValueError("should be a model's name, of letters, digits, spaces, '.', '-' and '_'")
    return name


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value or None


def _objectives_by_name(objectives: Any) -> Any:
    """Turn a list, which may hold names and mappings from a name to its mode, into one mapping."""
    if not isinstance(objectives, list | str):
        return objectives
    named = (
        each if isinstance(each, dict) else {str(each): None} for each in _as_list(objectives) or []
    )
    return {name: mode for each in named for name, mode in each.items()}


def _auto_or_duration(value: Any) -> Any:
    return value if value == "auto" else parse_duration(value)


def _size(value: Any) -> Any:
    try:
        return int(TypeAdapter(ByteSize).validate_python(value))
    except (ValueError, OverflowError):
        raise ValueError("should be a size such as 500MB or 20GB") from None


def _constraint(text: str) -> str:
    return str(Constraint.parse(text))


def _pattern(text: str) -> str:
    try:
        has_group = re.compile(text).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is no regular expression: {error}") from None
    if not has_group:
        raise ValueError(r"needs parentheses around the score, as in 'accuracy is (\S+)'")
    return text


def _path(path: str) -> str:
    if not path.strip() or "\0" in path:
        raise ValueError("should be a path")
    return path


def _local(path: str) -> str:
    if "://" in path:
        raise ValueError("should be a path on this machine, and not a URI")
    return path


PathOrUri = Annotated[str, AfterValidator(_path)]
Seconds = Annotated[PositiveFloat | None, BeforeValidator(parse_duration)]
LocalPath = Annotated[PathOrUri, AfterValidator(_local)]


class DataSettings(Settings):
    """The `data` section of any trainer."""

    path: PathOrUri | None = None
    """The labelled data: a folder, a file, an archive or a URI. `--data` sets it too."""


class SplitSettings(DataSettings):
    """The `data` section of any built-in task."""

    val_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of the samples that is held out for validation, if the data has no such split."""
    test_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of the samples that is held out for the test, if the data has no such split."""
    max_val_size: PositiveInt | None = omitted_at(None)
    """The most samples in a validation split that tunekit makes. The others are trained on."""
    group: str | None = None
    """Keeps related samples in one split. It is a column, or `folder` for the first subfolder, or a
    regular expression on each path. By default, a column called `group` is used."""
    train_on_val: bool = omitted_at(False)
    """Whether `train` learns from the validation split too. `--with-val` sets it."""


class FoldSettings(SplitSettings):
    """The `data` section of a task that can cross-validate."""

    folds: Auto | Annotated[int, Field(ge=2, le=100)] | None = omitted_at(None)
    """The number of folds for cross-validation. `auto` uses five if a validation split would be too
    small to rank the trials."""

    def wanted_folds(self, is_val_noisy: bool) -> int | str | None:
        """Return `folds`, or None if there are to be none. `auto` replaces only a noisy split."""
        is_needless = self.train_on_val or (self.folds == "auto" and not is_val_noisy)
        return None if is_needless else self.folds


class CheckpointSettings(Settings):
    """The `training` section of any trainer."""

    checkpoint_every: PositiveInt = 1
    """The epochs between checkpoints. The best epoch, and one at which a trial pauses, are saved
    too."""


class ConfirmSettings(Settings):
    """The size of a confirmation, as `search.confirm` gives it."""

    top: Annotated[int, Field(ge=1, le=100)] = 3
    """How many of the best trials are trained again, besides the baseline."""
    seeds: Annotated[int, Field(ge=2, le=100)] = 3
    """The number of fresh seeds on which each of them is trained."""


class SearchSettings(Settings):
    """The `search` section, with the goal, the budget and the strategy. Times are in seconds."""

    metric: str | None = None
    """The metric to improve. A built-in task has a default."""
    mode: Mode | None = None
    """Whether the metric is best when low or high. It is required for your own code."""
    pattern: Annotated[str, AfterValidator(_pattern)] | None = omitted_at(None)
    """A regular expression that finds the metrics in a line of a command's output."""
    trials: PositiveInt | None = None
    """The most trials that the search starts. It is 32 by default, unless `time` is given or the
    sampler is `grid`."""
    time: Seconds = None
    """The budget of time, such as `90s`, `30m`, `1h30m`, `2 days` or a number of seconds."""
    concurrency: Auto | PositiveInt = "auto"
    """The most trials that run at once."""
    epochs: Annotated[int, Field(ge=1, le=1_000_000)] = 9
    """The most epochs that one trial gets."""
    epoch_size: PositiveInt | None = None
    """The number of samples that count as an epoch of a built-in task. By default, all do."""
    sampler: Annotated[
        SamplerChoice,
        PlainValidator(SamplerChoice.parse),
        PlainSerializer(SamplerChoice.as_written),
    ] = SamplerChoice("auto")
    """What proposes the configurations: `auto`, `tpe`, `gp`, `cmaes`, `qmc`, `nsga2`, `random`,
    `grid`, or a reference to any Optuna sampler."""
    scheduler: Literal["auto", "none", "stages"] = "auto"
    """How far each trial trains. `auto` stops poor trials at rungs, and `none` trains all to the
    end. `stages` is for classification, detection and segmentation."""
    confirm: Annotated[Auto | Literal[False] | ConfirmSettings, BeforeValidator(_true_is_auto)] = (
        "auto"
    )
    """How the best trials are trained again on fresh seeds, as in `{top: 3, seeds: 3}`."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """The seed of the sampler, of the splits and of every trial."""
    objectives: Annotated[dict[str, Mode | None] | None, BeforeValidator(_objectives_by_name)] = (
        None
    )
    """Several metrics to improve at once, as a list of names or as `{accuracy: max, size: min}`.
    The first one picks the winner."""
    constraints: Annotated[
        list[Annotated[str, AfterValidator(_constraint)]] | None, BeforeValidator(_as_list)
    ] = None
    """The limits that the winner has to meet, such as `latency_ms <= 10`."""
    warm_start: Annotated[list[PathOrUri] | None, BeforeValidator(_as_list)] = None
    """The folders or URIs of earlier searches to learn from."""
    try_first: Annotated[list[dict[str, Any]] | None, BeforeValidator(_as_list)] = None
    """The configurations to run straight after the baseline."""
    target: float | None = None
    """The search ends once a fully trained trial has this score."""
    plateau: PositiveInt | None = None
    """The search ends once so many trials in a row have brought no better score."""
    trial_timeout: Seconds = None
    """The most time for all epochs of one trial, such as `20m`."""
    hang_timeout: Annotated[Auto | PositiveFloat, BeforeValidator(_auto_or_duration)] = "auto"
    """How long a trial may go without finishing an epoch, such as `10m`."""
    disk: Annotated[NonNegativeInt, BeforeValidator(_size)] = 20 * 10**9
    """The room for the checkpoints and files of trials that are not running. It is a number of
    bytes, or a size such as `500MB` or `20GB`."""
    storage: PathOrUri | None = None
    """The folder or URI below which the search lives, unless `--out` is given. By default it is
    `TUNEKIT_STORAGE`, or else `runs`."""


ADJUSTABLE = (
    *("trials", "time", "concurrency", "storage", "confirm", "target", "plateau"),
    *("trial_timeout", "hang_timeout", "disk", "warm_start"),
)
"""The keys of `search` that may change before a resume."""


class ResourceSettings(Settings):
    """The `resources` section, which says what one trial gets, or each of its workers."""

    cpus: Auto | PositiveFloat = "auto"
    """The cores of a trial, which limit its threads. `auto` is an equal share of the node."""
    gpus: Auto | NonNegativeFloat = "auto"
    """A whole number of GPUs, a fraction of one, or 0. `auto` packs trials onto the GPUs, if there
    are any."""
    workers: PositiveInt = 1
    """The processes that train one trial with DDP. Each has `cpus`, and one GPU or none."""
    accelerator: str | None = None
    """Ray's name for a type of GPU, such as A10G."""
    trials_per_gpu: PositiveInt = 4
    """The most trials that `gpus: auto` packs onto one GPU. Each of them keeps a CPU."""


class RuntimeSettings(Settings):
    """The `runtime` section, with the packages, variables and code that trials need."""

    pip: list[str] = Field(default_factory=list)
    """Packages for your own code. They are installed into the cache."""
    env: dict[str, str] = Field(default_factory=dict, exclude=True)
    """The environment variables that trials get, which may include `PYTHONPATH`. Their values are
    never stored, since they often hold secrets."""
    working_dir: LocalPath | None = None
    """The folder whose files a trial finds in its own. By default it is the shell's, or for a
    `command` the spec's."""
    reuse_processes: bool = False
    """Whether a trial of your own code may inherit an earlier one's process, with all that is in
    it."""


class TrackingSettings(Settings):
    """The `tracking` section, which says where MLflow is and what it receives."""

    uri: str | None = None
    """The MLflow store or server. By default it is `MLFLOW_TRACKING_URI`, or else the store that
    the search used before, or else `sqlite:///mlflow.db`."""
    experiment: Annotated[str, Field(min_length=1, max_length=500)] | None = None
    """The MLflow experiment. By default it has the search's name."""
    keep: NonNegativeInt = 3
    """How many of the best trials draw pictures, and send them to MLflow with a checkpoint."""
    register_as: Annotated[str, AfterValidator(_model_name)] | None = Field(
        default=None, alias="register"
    )
    """The name under which the winner goes into MLflow's model registry."""
