"""What a classification spec can say."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from tunekit.models.portfolio import SCRATCH_CNN
from tunekit.spec.model import Schema, Spec
from tunekit.spec.sections import FoldSettings, SplitSettings
from tunekit.spec.settings import Off, Part, Settings, omitted_at
from tunekit.spec.space import Group
from tunekit.tasks.base.settings import (
    AUTO,
    BACKBONE_KEYS,
    TRUNK_RATE_KEYS,
    BackboneParams,
    Conflicts,
    StoreSettings,
    common_conflicts,
    idle_trunk_settings,
    unknown_terms,
)
from tunekit.training.settings import (
    Fraction,
    TrainingSettings,
    loop_conflicts,
    unused,
)

ClassFormat = Literal["auto", "folders", "csv", "parquet"]


class ClassificationData(SplitSettings):
    """The keys of `data` that say how classified images are read and split."""

    format: ClassFormat = "auto"
    """How the labels are stored. `csv` also reads TSV, JSON, JSON Lines and lists in text."""
    image_column: str | None = None
    """The column that names the images. By default it is found by its heading or its content."""
    label_column: str | list[str] | None = None
    """The column of labels, or a list with a column of flags for each class, as in `[cat,dog]`."""
    labels: Literal["auto", "classes", "tags"] = omitted_at("auto")
    """Whether an image has one class, or any number of tags. `classes` takes each cell or folder as
    one name, just as it is written."""
    class_level: Literal["auto", "outer", "inner"] = omitted_at("auto")
    """Which folders are the classes, if all hold subfolders of the same names. `inner` takes those
    subfolders, as in `PATIENT/CLASS/`."""


class SearchData(FoldSettings, ClassificationData):
    """The `data` section of a classification search, with the keys that only a search has."""


class LogisticHead(Settings):
    """A linear head that is fitted to convergence on the backbone's features, before any epoch."""

    name: Literal["logistic"] = "logistic"


class LinearHead(Settings):
    """A head of one linear layer."""

    name: Literal["linear"] = "linear"


class MlpHead(Settings):
    """A head with hidden layers."""

    name: Literal["mlp"] = "mlp"
    width: PositiveInt = 512
    depth: PositiveInt = 1
    """The number of hidden layers."""


class TimmModel(Settings):
    """The timm model that `backbone` names, under a head."""

    name: Literal["timm"] = "timm"


class Cnn(Settings):
    """A small network without pretrained weights, for images such as digits."""

    name: Literal["cnn"] = "cnn"
    channels: PositiveInt = 16
    """The channels of the first of three layers, `layer1` to `layer3`. Each of the others doubles
    them."""


class ImageFiles(Settings):
    """The images in `data.path`, in contrast to a data set of the user's own."""

    name: Literal["files"] = "files"


class CrossEntropy(Settings):
    """The built-in loss, with any `label_smoothing`. For tags it is the binary one."""

    name: Literal["cross_entropy"] = "cross_entropy"


class ClassificationParams(BackboneParams):
    """The space of a classification spec."""

    head: LinearHead | LogisticHead | MlpHead = LinearHead()
    """The layers that turn the backbone's features into logits."""
    dropout: Fraction = 0.0
    """The rate of dropout before the last layer."""
    image_size: Annotated[int, Field(ge=8, le=2048)] = 128
    """The side of the model's input, in pixels. Evaluation sees the middle square of each image."""
    augment: Literal["none", "light", "medium", "strong", "affine"] = "none"
    """`light` crops and flips. `medium` also turns and changes colours. `strong` does more of each,
    and erases boxes. `affine` zooms, shifts and turns without flipping, as digits need."""
    mixup: NonNegativeFloat = 0.0
    """The alpha of mixup. With `cutmix` too, one of the two is drawn for each batch."""
    cutmix: NonNegativeFloat = 0.0
    """The alpha of CutMix."""
    label_smoothing: Fraction = 0.0
    """The share of each label that is spread over all classes."""
    balanced: bool = False
    """Whether every class is drawn equally often."""
    samples: Annotated[int, Field(ge=2)] | None = None
    """The most training images that a trial learns from."""
    max_epochs: PositiveInt | None = None
    """A trial's own length, if that is less than `search.epochs`. The schedule spans it."""
    refit: bool = False
    """Whether a winning probe's head is fitted again, with the validation images too."""
    tta: bool = False
    """Whether the winner averages each image with its mirror image, if that helps."""
    calibrate: bool = False
    """Whether the winner's logits are divided by a temperature that fits the validation split."""
    model: TimmModel | Cnn | Part = TimmModel()
    """The network."""
    loss: CrossEntropy | Part = CrossEntropy()
    """The loss that is trained on."""
    metric: Off | Part = Off()
    """Your own metric, which is reported beside the built-in ones."""
    dataset: ImageFiles | Part = ImageFiles()
    """Where the samples come from."""
    collate: Off | Part = Off()
    """Your own function that makes a batch from the samples of your own `dataset`."""
    transform: Off | Part = Off()
    """Your own augmentation, which follows `augment`."""

    size_keys = (*BackboneParams.size_keys, "model", "head", "dataset", "collate")

    def is_probe(self) -> bool:
        """Whether a trial only fits a head on a frozen backbone, and so needs no epochs."""
        return self.freeze == "all" and isinstance(self.head, LogisticHead)

    def chosen_model(self) -> TimmModel | Cnn | Part:
        """Return `model`, or the small CNN if `backbone` names that."""
        is_scratch = isinstance(self.model, TimmModel) and self.backbone == SCRATCH_CNN
        return Cnn() if is_scratch else self.model

    def varies_images(self) -> bool:
        """Whether the model sees a training image differently each time."""
        is_mixed = bool(self.mixup or self.cutmix)
        return self.augment != "none" or is_mixed or isinstance(self.transform, Part)


class TrialSettings(StoreSettings):
    """What the trials of one search share, as `Context.settings`."""

    data: SearchData = SearchData()


def idle_for_models(space: Group, built_in_keys: Sequence[str]) -> dict[str, str | bool]:
    """Return why the backbone's settings and `built_in_keys` would be unused, or False for each."""
    models = space.extremes("model")
    own = all(":" in name for name in models) and "every trial has its own model"
    bare = own or (set(models) <= {"cnn", *space.parts("model")} and "a cnn has no timm backbone")
    return {key: bare if key in BACKBONE_KEYS else own for key in [*BACKBONE_KEYS, *built_in_keys]}


def _conflicts(spec: Spec) -> Conflicts:
    space, data, training = spec.space, spec.data, spec.training
    assert isinstance(data, SearchData) and isinstance(training, TrainingSettings)

    def never(key: str, value: str) -> str | bool:
        return value not in space.extremes(key) and f"every trial has its own {key}"

    reasons = idle_for_models(space, ["head", "dropout", *TRUNK_RATE_KEYS, "calibrate", "refit"])
    if space.extremes("backbone") == [AUTO]:
        del reasons["backbone"]
    reasons["tta"] = never("dataset", "files")
    reasons["label_smoothing"] = never("loss", "cross_entropy")
    reasons["augment"] = never("dataset", "files")
    reasons["collate"] = not space.parts("dataset") and "it is for a dataset of one's own"
    yield from unused(space, ClassificationParams, reasons | idle_trunk_settings(space))
    yield from loop_conflicts(space, spec.search.epochs)
    yield from common_conflicts(space, data)
    if not space.parts("loss"):
        yield from unknown_terms(space, ["cross_entropy"])
    if training.loader_workers and not space.parts("dataset"):
        yield ("training", "loader_workers"), "no trial could use it: it is for one's own dataset"
    if reason := never("dataset", "files"):
        for key, value in data.model_dump(
            exclude_defaults=True, exclude={"path", "labels"}
        ).items():
            if key != "max_val_size" and value != AUTO:
                yield ("data", key), f"no trial could use it: {reason}"
    elif isinstance(data.folds, int) and space.parts("dataset"):
        yield ("data", "folds"), "one's own dataset brings its own splits"


SCHEMA = Schema(
    data=SearchData,
    space=ClassificationParams,
    training=TrainingSettings,
    metrics={
        "acc1": "max",
        "acc5": "max",
        "macro_f1": "max",
        "map": "max",
        "micro_f1": "max",
        "val_loss": "min",
    },
    conflicts=_conflicts,
    has_stages=True,
)
