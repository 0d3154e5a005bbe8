"""The settings that tasks have in common, and the checks that find conflicts among them."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from tunekit.spec.document import KeyPath
from tunekit.spec.model import Spec
from tunekit.spec.sections import LocalPath, SplitSettings
from tunekit.spec.settings import IsFile, Settings
from tunekit.spec.space import Group
from tunekit.training.settings import Idle, LoopParams, SharedSettings, is_set

Conflicts = Iterator[tuple[KeyPath, str]]
"""The settings that are sound alone but that no trial could use, each with a message."""

LabelFrame = Literal["auto", "upright", "stored"]
"""Whether labels were drawn on a photo as its EXIF rotation shows it, or as it is stored."""

AUTO = "auto"
BACKBONE_KEYS = ("backbone", "pretrained", "checkpoint")
TRUNK_RATE_KEYS = ("trunk_lr", "layer_decay")


class BackboneParams(LoopParams):
    """The space of a task whose model has a timm backbone."""

    backbone: str = "resnet18.a1_in1k"
    """Any timm model, `hf-hub:NAME` or `local-dir:FOLDER`. It keeps its own normalisation. With
    `auto`, the search chooses one."""
    pretrained: bool = True
    """Whether the backbone starts from its published weights. It is an error if they cannot be
    loaded."""
    checkpoint: Annotated[LocalPath | None, IsFile] = None
    """A file with your own weights for the backbone."""
    checkpoint_prefix: str | None = None
    """A part of the names of the tensors to take, if the checkpoint has several models that fit."""
    freeze: str = "none"
    """`all`, `none`, the last module of the backbone to freeze, such as `layer3` or `blocks.5`, or
    a share of its blocks, such as `67%`."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Each block of the backbone learns at this share of the rate of the block after it. The last
    one has `trunk_lr`."""

    size_keys = (*LoopParams.size_keys, "backbone", "image_size")

    def trunk_rate(self, blocks_above: int) -> float:
        return super().trunk_rate(blocks_above) * self.layer_decay**blocks_above

    @classmethod
    def idle(cls, spec: Spec) -> Iterator[Idle]:
        yield from super().idle(spec)
        yield from idle_in_the_backbone(spec.space)


class DatasetKey(Settings):
    """The place of a prepared data set in the cache."""

    store: str
    """The name of its store's entry."""
    index: str
    """The file beside the store that has the labels and the splits."""
    fingerprint: str


class StoreSettings(SharedSettings):
    """How a trial finds the data that was prepared. Each task narrows `data` to its own."""

    data: SplitSettings = SplitSettings()
    side: int = 0
    """The side of the stored images, in pixels."""
    split_seed: int = 0
    dataset_key: DatasetKey | None = None
    """The published data set, or None where every trial has a data set of its own."""


def is_automatic(spec: Spec) -> bool:
    """Whether the task chooses ranges for the settings that `spec` leaves out, and its stages."""
    return spec.search.scheduler == "stages" or spec.space.extremes("backbone") == [AUTO]


def has_published_weights(space: Group) -> bool:
    """Whether every trial's backbone starts from the weights that it was published with."""
    return space.extremes("pretrained") == [True] and space.extremes("checkpoint") == [None]


def idle_trunk_settings(space: Group) -> dict[str, str]:
    """Return the settings that would have no effect on the trunk, each with the reason."""
    reasons = {}
    if not is_set(space, BackboneParams, "checkpoint"):
        reasons["checkpoint_prefix"] = "there is no checkpoint"
    if space.extremes("freeze") == ["all"]:
        reasons |= dict.fromkeys(TRUNK_RATE_KEYS, "the trunk is always frozen")
        if space.extremes("regularizer") == ["l2_sp"]:
            reasons["regularizer"] = "l2_sp holds a trunk near its start, and this one is frozen"
    return reasons


def idle_in_the_backbone(space: Group) -> Iterator[Idle]:
    """Yield the backbone's settings that a search would vary in vain."""
    if None not in space.extremes("checkpoint"):
        reason = "a checkpoint takes the place of the pretrained weights"
        yield Idle("pretrained", reason, "let space.checkpoint be null too")


def unknown_terms(space: Group, terms: Iterable[str]) -> Conflicts:
    """Yield the keys of `loss_weights` that are none of the loss's `terms`."""
    known = list(dict.fromkeys(terms))
    if is_set(space, LoopParams, "regularizer"):
        known.append("regularizer")
    has = f"the loss has {', '.join(known)}" if known else "the space's losses have none in common"
    for name in space.baseline()["loss_weights"].keys() - known:
        yield ("space", "loss_weights", name), f"no such term; {has}"


def common_conflicts(space: Group, data: SplitSettings) -> Conflicts:
    """Yield the conflicts that any task with a backbone can have."""
    if space.parts("model") and "all" in space.extremes("freeze"):
        yield ("space", "freeze"), "'all' leaves one's own model nothing to train; name a module"
    yield from split_conflicts(data)


def split_conflicts(data: SplitSettings) -> Conflicts:
    """Yield a conflict if the splits leave nothing to train on."""
    if data.val_fraction + data.test_fraction >= 1:
        yield ("data", "test_fraction"), "with val_fraction, it leaves nothing to train on"


def refuse_conflicts(spec: Spec, conflicts: Iterable[tuple[KeyPath, str]]) -> None:
    """Raise `SpecError` with `conflicts` and all earlier complaints, if there are any."""
    for path, message in conflicts:
        spec.document.complain(path, message)
    spec.document.raise_problems()


def values_of(space: Group, key: str) -> list[Any]:
    """Return the extremes of a setting, or none for a task that does not have it."""
    return space.extremes(key) if key in space.members else []
