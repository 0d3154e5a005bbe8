"""What both a detection and a segmentation spec can say."""

from collections.abc import Iterator, Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import Field, PositiveInt

from tunekit.spec.model import Spec
from tunekit.spec.sections import SplitSettings
from tunekit.spec.settings import Off, Part, Settings
from tunekit.spec.space import Group
from tunekit.tasks.base.settings import (
    AUTO,
    BackboneParams,
    Conflicts,
    common_conflicts,
    idle_trunk_settings,
    values_of,
)
from tunekit.tasks.dense.geometry import longer_side
from tunekit.training.settings import Fraction, Idle, TrainingSettings, loop_conflicts, unused

Side = Annotated[int, Field(ge=16, le=16384)]

TRAINED, SCORED = "trained_per_second", "scored_per_second"
"""The metrics in which a probe reports its speeds: in views for training, and in images."""
REFIT_SHARE = 0.3
"""A refit lasts this share of the training, and starts from this share of its rates."""


class Light(Settings):
    """A light decoder on a timm backbone, which is meant for a frozen one."""

    name: Literal["light"] = "light"
    dropout: Fraction = 0.1
    """The share of the backbone's channels that each training image loses."""


class DenseParams(BackboneParams):
    """The space that detection and segmentation share."""

    batch_size: PositiveInt = 8
    width: Annotated[int, Field(ge=8, multiple_of=8)] = 64
    """The channels of what follows the trunk."""
    image_size: Side | Annotated[list[Side], Field(min_length=2, max_length=2)] = 256
    """The longer side in pixels, or `{value: [height, width]}`."""
    crop_size: Side | None = None
    """The pixels along each axis. What is larger trains on crops, and is scored in tiles."""
    tile_overlap: Annotated[float, Field(ge=0, le=0.9)] = 0.25
    """The share by which neighbouring tiles overlap."""
    augment: Literal["none", "fixed", "light", "medium", "strong"] = "light"
    """`fixed` trains on tiles as they are scored, and only flips them, so a frozen trunk's maps can
    be cached. `light` zooms and crops by up to 1.15, `medium` by 1.35 with changes of colour, and
    `strong` by 1.8 with larger ones."""
    flip: Literal["none", "horizontal", "all"] = "horizontal"
    """Which flips augment the images. `all` adds vertical ones."""
    samples: Annotated[int, Field(ge=2)] | None = None
    """The most training images that a trial learns from."""
    repeats: PositiveInt = 1
    """An epoch goes through the training images so many times."""
    max_epochs: PositiveInt | None = None
    """A trial's own length, if that is less than `search.epochs`. The schedule spans it."""
    refit: bool = False
    """Whether the winner trains on before its export, with the validation images too."""
    metric: Off | Part = Off()
    """Your own metric, which is reported beside the built-in ones."""
    transform: Off | Part = Off()
    """Your own augmentation of an image and its labels."""

    size_keys = (*BackboneParams.size_keys, "model", "width")
    latency_keys: ClassVar[tuple[str, ...]] = ("crop_size", "tile_overlap")

    def is_probe(self) -> bool:
        """Whether a frozen trunk sees the same views again and again, so its maps can be cached."""
        return self.freeze == "all" and self.augment == "fixed" and isinstance(self.transform, Off)

    @classmethod
    def idle(cls, spec: Spec) -> Iterator[Idle]:
        yield from super().idle(spec)
        yield Idle("refit", "it happens after the search", "decide it beforehand")
        if spec.search.epoch_size and spec.search.scheduler != "stages":
            yield Idle("repeats", "search.epoch_size sets an epoch's length", "leave that out")


def idle_tiles(space: Group) -> Iterator[Idle]:
    """Yield the settings of tiles, if no image is cut into any."""
    longest = max(map(longer_side, space.extremes("image_size")))
    if longest <= min(crop or longest for crop in values_of(space, "crop_size") or [None]):
        reason = f"every image, of {longest} pixels at most, fits in one crop"
        for name in ("crop_size", "tile_overlap"):
            yield Idle(name, reason, "let space.crop_size be less than space.image_size")


def dense_conflicts(
    spec: Spec, params: type[DenseParams], reasons: Mapping[str, str | bool]
) -> Conflicts:
    """Yield the conflicts of either task. `reasons` say why its own settings would be unused."""
    assert isinstance(spec.data, SplitSettings) and isinstance(spec.training, TrainingSettings)
    given = {key: reason for key, reason in reasons.items() if reason}
    if spec.space.extremes("backbone") == [AUTO]:
        given.pop("backbone", None)
    yield from unused(spec.space, params, idle_trunk_settings(spec.space) | given)
    yield from loop_conflicts(spec.space, spec.search.epochs)
    yield from common_conflicts(spec.space, spec.data)
    if spec.training.loader_workers:
        yield ("training", "loader_workers"), "no trial could use it: batches come from the store"
