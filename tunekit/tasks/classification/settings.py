"""What a classification spec can say."""

from typing import Annotated, Literal

from pydantic import Field

from tunekit.spec.model import Schema
from tunekit.spec.sections import DataSettings
from tunekit.spec.settings import Settings
from tunekit.training.settings import Fraction, LoopParams, TrainingSettings


class ClassificationData(DataSettings):
    format: Literal["auto", "folders", "csv", "parquet"] = "auto"
    val_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    test_fraction: Fraction = 0.0
    group: str | None = None
    """A column, or for class folders `folder` or a regular expression on each image's path."""
    image_column: str | None = None
    label_column: str | None = None


class ClassificationParams(LoopParams):
    backbone: str = "resnet18.a1_in1k"
    pretrained: bool = True
    freeze: str = "none"
    """`all`, `none`, or the last module of the backbone to freeze."""
    image_size: Annotated[int, Field(ge=8, le=2048)] = 128
    augment: Literal["none", "light", "strong"] = "none"
    dropout: Fraction = 0.0
    label_smoothing: Fraction = 0.0


class TrialSettings(Settings):
    """What the trials of one search share. It travels as `Context.settings`."""

    data: ClassificationData
    training: TrainingSettings
    side: int
    """The shorter side of the stored images."""
    split_seed: int
    epoch_size: int | None
    fingerprint: str


SCHEMA = Schema(
    data=ClassificationData,
    space=ClassificationParams,
    training=TrainingSettings,
    metrics={"acc1": "max", "acc5": "max", "macro_f1": "max", "val_loss": "min"},
)
