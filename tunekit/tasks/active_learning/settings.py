"""What an active-learning spec can say, and the settings that no campaign could use."""

from collections.abc import Iterator
from typing import Annotated, Literal, TypeVar, get_args

from pydantic import Field, PositiveFloat, PositiveInt

from tunekit.goal import Mode
from tunekit.spec.model import Schema, Spec
from tunekit.spec.settings import Off, Part, Settings
from tunekit.spec.space import Group
from tunekit.tasks.base.settings import (
    TRUNK_RATE_KEYS,
    BackboneParams,
    Conflicts,
    StoreSettings,
    common_conflicts,
    idle_in_the_backbone,
    idle_trunk_settings,
    unknown_terms,
)
from tunekit.tasks.classification.settings import (
    ClassFormat,
    ClassificationData,
    Cnn,
    LinearHead,
    MlpHead,
    TimmModel,
    idle_for_models,
)
from tunekit.tasks.segmentation.settings import MaskFormat, OnEncoder, SegmentationData, Terms
from tunekit.training.settings import (
    Fraction,
    Idle,
    TrainingSettings,
    branch_extremes,
    idle_in_the_loop,
    loop_conflicts,
    unused,
)

P = TypeVar("P", bound=BackboneParams)

Score = Literal["bald", "entropy", "margin", "least_confidence", "variance"]
Reduction = Literal["mean", "sum", "max"]

DISAGREEMENTS = ("bald", "batch_bald", "variance")
"""The heuristics that measure how passes differ, and so are 0 without dropout."""

RANDOM_RUNS = 3
"""The number of runs of random labelling that the winner is compared with."""

METRICS: dict[str, Mode] = {
    "label_auc": "max",
    "acc1": "max",
    "macro_f1": "max",
    "miou": "max",
    "ece": "min",
    "nll": "min",
}


_ONLY_FOR = {
    "classification": {
        "space": ["head", "label_smoothing", "balanced"],
        "data": ClassificationData.model_fields.keys() - SegmentationData.model_fields.keys(),
        "values": ["timm", "cnn", "affine", "batch_bald", "acc1", "macro_f1"],
        "formats": set(get_args(ClassFormat)) - {"auto"},
    },
    "segmentation": {
        "space": ["width", "flip", "reduce"],
        "data": SegmentationData.model_fields.keys() - ClassificationData.model_fields.keys(),
        "values": ["fpn", "unet", "deeplabv3plus", "dice", "focal", "miou"],
        "formats": set(get_args(MaskFormat)) - {"auto"},
    },
}
"""The keys of `space` and `data`, and the values and formats, that only one `data.task` can use."""


class ActiveData(ClassificationData, SegmentationData):
    """The `data` section: a labelled data set, and how many of its labels a campaign gets."""

    task: Literal["classification", "segmentation"] = "classification"
    """The kind of model. For `segmentation`, a label is a whole mask."""
    format: Literal[ClassFormat, MaskFormat] = "auto"  # type: ignore[assignment]
    label_column: str | list[str] | None = None  # type: ignore[assignment]
    first_labels: Annotated[int, Field(ge=2)] = 20
    """The number of labels to start with. They are drawn at random, alike for all trials."""
    label_budget: PositiveInt = 200
    """The number of labels at the end of a campaign, including the first ones."""
    val_limit: PositiveInt = 2000
    """The most validation images that are scored."""
    test_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.2


class Top(Settings):
    """A round takes the items with the highest scores."""

    name: Literal["top"] = "top"


class Drawn(Settings):
    """A round draws items at random, and higher scores are likelier."""

    name: Literal["power", "softmax", "rank"] = "power"
    temperature: PositiveFloat = 1.0


class Uncertainty(Settings):
    """A heuristic that scores each item alone, by how unsure the model is of it."""

    name: Score = "margin"
    sampling: Top | Drawn = Top()


class BatchBald(Settings):
    """The heuristic that picks the items whose labels tell most when taken together."""

    name: Literal["batch_bald"] = "batch_bald"
    candidates: Annotated[int, Field(ge=1, le=10_000)] = 500
    """The batch is chosen among this many items with the highest BALD."""


class Coverage(Settings):
    """A heuristic that spreads the labels over feature space."""

    name: Literal["coreset", "typicality"] = "typicality"
    candidates: Annotated[int, Field(ge=1, le=10_000)] = 2000
    """The size of the sample that stands for the pool, since each pair of items is compared."""


class Random(Settings):
    """The heuristic that labels items at random."""

    name: Literal["random"] = "random"


class ActiveParams(BackboneParams):
    """The `space` of a campaign: how it picks items, and how its model is trained."""

    heuristic: Uncertainty | BatchBald | Coverage | Random = Uncertainty()
    """How the items to label are picked."""
    reduce: Reduction = "mean"
    """How the scores of an image's pixels become one score for the image."""
    round_size: PositiveInt = 20
    """The number of labels that a round picks."""
    pool_size: PositiveInt | None = 4000
    """A round looks at a new sample of this many unlabelled items, or with `null` at all. This and
    `candidates` grow to twice the labels that are to be picked."""
    passes: Annotated[int, Field(ge=2, le=1000)] = 20
    """The passes of Monte Carlo dropout. Batch norm stays in eval mode, and a pass has the same
    masks for every item."""
    dropout: Fraction | None = 0.3
    """The rate of each active `nn.Dropout` that is not frozen. A model that has none gets one
    before its last layer. With `null`, the model's own layers keep their rates."""
    average_passes: bool = False
    """Whether validation and test average the passes. The exported model always makes one pass,
    without dropout."""
    reset: Literal["all", "head"] = "all"
    """What each round starts anew. `head` lets the trunk keep what earlier rounds taught it.
    `query` has no earlier rounds."""
    round_epochs: PositiveInt = 10
    """The epochs of each round. The loop's settings that count epochs count these."""
    min_batches: PositiveInt = 1
    """An epoch repeats the labels until it has this many batches."""

    model: TimmModel | Cnn | OnEncoder | Part = TimmModel()
    """The network. By default it fits the data."""
    head: LinearHead | MlpHead = LinearHead()
    """For classification, the layers that turn features into logits."""
    width: Annotated[int, Field(ge=8, multiple_of=8)] = 64
    """For segmentation, the channels of the decoder."""
    image_size: Annotated[int, Field(ge=16, le=2048)] = 128
    """The size of the model's input, in pixels."""
    batch_size: PositiveInt = 32
    augment: Literal["none", "light", "medium", "strong", "affine"] = "none"
    """The augmentation, as in the task that `data.task` names."""
    flip: Literal["none", "horizontal", "all"] = "horizontal"
    """For segmentation, which flips augment the images."""
    label_smoothing: Fraction = 0.0
    """For classification, the share of each label that is spread over all classes."""
    balanced: bool = False
    """For classification, whether every class is drawn equally often."""
    loss: Terms | Part = Terms()
    """The loss that is trained on. Dice and the focal loss are for segmentation."""
    metric: Off | Part = Off()
    """Your own metric, which is reported beside the built-in ones."""
    transform: Off | Part = Off()
    """Your own augmentation."""

    size_keys = (*BackboneParams.size_keys, "model", "head", "width")

    @classmethod
    def idle(cls, spec: Spec) -> Iterator[Idle]:
        """Yield the settings that cannot change the score of `spec`."""
        space, data = spec.space, spec.data
        assert isinstance(data, ActiveData)
        epochs = max(space.extremes("round_epochs"))
        yield from idle_in_the_loop(space, epochs, "space.round_epochs")
        yield from idle_in_the_backbone(space)
        if space.extremes("dropout") == [0]:
            for name in ("passes", "average_passes"):
                yield Idle(name, "all passes are alike without dropout", "raise space.dropout")
        if min(space.extremes("round_size")) >= (added := data.label_budget - data.first_labels):
            yield Idle("round_size", f"one round picks all {added} labels", "search lower values")
        if None not in (samples := space.extremes("pool_size")):
            for name in ("batch_bald", "coreset", "typicality"):
                candidates = branch_extremes(space, "heuristic", name, "candidates")
                if min(candidates, default=0) >= max(samples):
                    reason = f"a round looks at only {max(samples)} items"
                    yield Idle(f"heuristic.{name}.candidates", reason, "raise space.pool_size")

    def for_module(self, kind: type[P], **changes: object) -> P:
        """Return the settings that `kind`, of the task which trains the model, has too."""
        return kind.model_validate(self.model_dump(include=set(kind.model_fields)) | changes)


class TrialSettings(StoreSettings):
    """The settings that all campaigns of a search share."""

    data: ActiveData = ActiveData()


def conflicts(spec: Spec) -> Conflicts:
    """Yield the conflicts that do not depend on the model, whose default the data decides."""
    space, data = spec.space, spec.data
    assert isinstance(data, ActiveData)
    yield from _budget_conflicts(spec, data)
    yield from _other_task_conflicts(spec, data)
    yield from _heuristic_conflicts(space)
    yield from loop_conflicts(space, max(space.extremes("round_epochs")), "space.round_epochs")
    yield from common_conflicts(space, data)
    if not space.parts("loss"):
        yield from unknown_terms(space, "+".join(space.extremes("loss")).split("+"))
    assert isinstance(spec.training, TrainingSettings)
    idle = {"eval_every", "eval_untrained", "loader_workers"}
    for key in spec.training.model_dump(include=idle, exclude_defaults=True):
        yield ("training", key), "no trial could use it: it is not for a labelling campaign"
    if spec.search.epoch_size:
        yield ("search", "epoch_size"), "the labels and space.min_batches size a round's epochs"


def model_conflicts(space: Group, data: ActiveData) -> Conflicts:
    """Yield the conflicts with the model, once `space` has the defaults that fit the data."""
    reasons = idle_for_models(space, ["head", "width", *TRUNK_RATE_KEYS]) | idle_trunk_settings(
        space
    )
    if data.task == "classification" and space.extremes("freeze") == ["all"]:
        reasons["reset"] = "the head is all that trains"
    if "cross_entropy" not in space.extremes("loss"):
        reasons["label_smoothing"] = "every trial has its own loss"
    yield from unused(space, ActiveParams, reasons)


def _budget_conflicts(spec: Spec, data: ActiveData) -> Conflicts:
    added, steps = data.label_budget - data.first_labels, spec.search.epochs
    if added <= 0:
        yield ("data", "label_budget"), f"should be more than first_labels, {data.first_labels}"
    elif added < steps:
        yield ("search", "epochs"), f"{steps} steps cannot share the {added} labels to be picked"
    sample, round_size = spec.space.extremes("pool_size"), min(spec.space.extremes("round_size"))
    if None not in sample and max(sample) <= round_size:
        yield ("space", "pool_size"), f"leaves no choice to a round of {round_size} labels"


def _other_task_conflicts(spec: Spec, data: ActiveData) -> Conflicts:
    other = next(task for task in _ONLY_FOR if task != data.task)
    only, reason = _ONLY_FOR[other], f"is for data.task={other}"
    yield from unused(spec.space, ActiveParams, dict.fromkeys(only["space"], f"it {reason}"))
    for key in data.model_dump(include=set(only["data"]), exclude_defaults=True):
        yield ("data", key), f"no trial could use it: it {reason}"
    if data.format in only["formats"]:
        yield ("data", "format"), f"{data.format} {reason}"
    if data.task == "segmentation" and isinstance(data.label_column, list):
        yield ("data", "label_column"), f"a list of columns {reason}"
    for key in ["model", "augment", "heuristic", "loss"]:
        if key in (spec.document.data.get("space") or {}):
            for value in "+".join(spec.space.extremes(key)).split("+"):
                if value in only["values"]:
                    yield ("space", key), f"{value} {reason}"
    if spec.goal.metric in only["values"]:
        yield ("search", "metric"), f"{spec.goal.metric} {reason}"


def _heuristic_conflicts(space: Group) -> Conflicts:
    names = space.extremes("heuristic")
    reasons = {}
    if set(names) <= {"coreset", "random"} and True not in space.extremes("average_passes"):
        reasons["passes"] = "no heuristic makes passes"
    if not set(names) & {*get_args(Score), "typicality"}:
        reasons["reduce"] = "no heuristic scores each item alone"
    if names == ["random"]:
        reasons["pool_size"] = "random labelling looks at no item"
    yield from unused(space, ActiveParams, reasons)
    rates = space.extremes("dropout")
    if None not in rates and max(rates) == 0:
        for name in names:
            if name in DISAGREEMENTS:
                message = f"{name} would be 0 for every item; give a rate above 0"
                yield ("space", "dropout"), message


SCHEMA = Schema(
    data=ActiveData,
    space=ActiveParams,
    training=TrainingSettings,
    metrics=METRICS,
    conflicts=conflicts,
    no_workers="a round trains on too few labels to share",
)
