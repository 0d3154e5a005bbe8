"""What a classification spec can say."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from tunekit.spec.document import KeyPath
from tunekit.spec.model import Schema, Spec
from tunekit.spec.sections import DataSettings, LocalPath
from tunekit.spec.settings import IsFile, Off, Part, Settings
from tunekit.training.settings import (
    Fraction,
    LoopParams,
    SharedSettings,
    TrainingSettings,
    is_set,
    loop_conflicts,
    unused,
)


class ClassificationData(DataSettings):
    format: Literal["auto", "folders", "csv", "parquet"] = "auto"
    val_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    test_fraction: Fraction = 0.0
    group: str | None = None
    """A column, or for class folders `folder` or a regular expression on each image's path."""
    image_column: str | None = None
    label_column: str | None = None


class LinearHead(Settings):
    name: Literal["linear"] = "linear"


class MlpHead(Settings):
    name: Literal["mlp"] = "mlp"
    width: PositiveInt = 512
    depth: PositiveInt = 1
    """The hidden layers."""


class TimmModel(Settings):
    name: Literal["timm"] = "timm"


class ImageFiles(Settings):
    name: Literal["files"] = "files"


class CrossEntropy(Settings):
    name: Literal["cross_entropy"] = "cross_entropy"


class ClassificationParams(LoopParams):
    backbone: str = "resnet18.a1_in1k"
    pretrained: bool = True
    checkpoint: Annotated[LocalPath | None, IsFile] = None
    checkpoint_prefix: str | None = None
    freeze: str = "none"
    """`all`, `none`, or the last module of the backbone to freeze."""
    head: LinearHead | MlpHead = LinearHead()
    dropout: Fraction = 0.0
    image_size: Annotated[int, Field(ge=8, le=2048)] = 128
    augment: Literal["none", "light", "medium", "strong"] = "none"
    mixup: NonNegativeFloat = 0.0
    cutmix: NonNegativeFloat = 0.0
    label_smoothing: Fraction = 0.0
    balanced: bool = False
    model: TimmModel | Part = TimmModel()
    loss: CrossEntropy | Part = CrossEntropy()
    metric: Off | Part = Off()
    dataset: ImageFiles | Part = ImageFiles()
    collate: Off | Part = Off()
    transform: Off | Part = Off()

    def varies_images(self) -> bool:
        """Whether the model sees a training image differently each time."""
        is_mixed = bool(self.mixup or self.cutmix)
        return self.augment != "none" or is_mixed or isinstance(self.transform, Part)


class Handle(Settings):
    """Names a data set in the cache."""

    store: str
    fingerprint: str


class TrialSettings(SharedSettings):
    data: ClassificationData = ClassificationData()
    side: int = 0
    """The shorter side of the stored images."""
    split_seed: int = 0
    handle: Handle | None = None
    """None where every trial has a data set of its own."""


def _conflicts(spec: Spec) -> Iterator[tuple[KeyPath, str]]:
    space, data, training = spec.space, spec.data, spec.training
    assert isinstance(data, ClassificationData) and isinstance(training, TrainingSettings)

    def never(key: str, value: str) -> str | bool:
        return value not in space.extremes(key) and f"every trial has its own {key}"

    timm_keys = ["backbone", "pretrained", "checkpoint", "head", "dropout", "trunk_lr"]
    reasons = dict.fromkeys(timm_keys, never("model", "timm"))
    reasons["label_smoothing"] = never("loss", "cross_entropy")
    reasons["augment"] = never("dataset", "files")
    reasons["collate"] = not space.parts("dataset") and "it is for a dataset of one's own"
    if not is_set(space, ClassificationParams, "checkpoint"):
        reasons["checkpoint_prefix"] = "there is no checkpoint"
    if space.extremes("freeze") == ["all"]:
        reasons["trunk_lr"] = "the trunk is always frozen"
        if space.extremes("regularizer") == ["l2_sp"]:
            reasons["regularizer"] = "l2_sp holds a trunk near its start, and this one is frozen"
    yield from unused(space, ClassificationParams, reasons)
    yield from loop_conflicts(space, spec.search.epochs)

    if space.parts("model") and "all" in space.extremes("freeze"):
        yield ("space", "freeze"), "'all' leaves one's own model nothing to train; name a module"
    if not space.parts("loss"):
        terms = ["cross_entropy", *["regularizer"] * is_set(space, LoopParams, "regularizer")]
        for name in space.baseline()["loss_weights"].keys() - terms:
            yield ("space", "loss_weights", name), f"no such term; the loss has {', '.join(terms)}"
    if training.loader_workers and not space.parts("dataset"):
        yield ("training", "loader_workers"), "no trial could use it: it is for one's own dataset"
    if reason := never("dataset", "files"):
        for key in data.model_dump(exclude_defaults=True, exclude={"path"}):
            yield ("data", key), f"no trial could use it: {reason}"
    if data.val_fraction + data.test_fraction >= 1:
        yield ("data", "test_fraction"), "with val_fraction, it leaves nothing to train on"


SCHEMA = Schema(
    data=ClassificationData,
    space=ClassificationParams,
    training=TrainingSettings,
    metrics={"acc1": "max", "acc5": "max", "macro_f1": "max", "val_loss": "min"},
    conflicts=_conflicts,
)
