"""The settings of the loop. Each task's own settings extend these."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from tunekit.spec.settings import Settings

Fraction = Annotated[float, Field(ge=0, lt=1)]


class AdamW(Settings):
    name: Literal["adamw"] = "adamw"
    weight_decay: NonNegativeFloat = 0.05


class SGD(Settings):
    name: Literal["sgd"] = "sgd"
    weight_decay: NonNegativeFloat = 1e-4
    momentum: Fraction = 0.9
    nesterov: bool = False


class LoopParams(Settings):
    """What shapes the model, so it belongs in `space`."""

    batch_size: PositiveInt = 64
    lr: NonNegativeFloat = 1e-3
    warmup_epochs: NonNegativeFloat = 0.0
    optimizer: AdamW | SGD = Field(AdamW(), discriminator="name")


class TrainingSettings(Settings):
    """How the loop runs, so it is never searched."""

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
