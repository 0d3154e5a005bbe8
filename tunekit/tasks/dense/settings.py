"""What both a detection and a segmentation spec can say."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from tunekit.spec.model import Spec
from tunekit.spec.sections import SplitSettings
from tunekit.spec.settings import Off, Part
from tunekit.tasks.base.settings import (
    BackboneParams,
    Conflicts,
    common_conflicts,
    idle_trunk_settings,
)
from tunekit.training.settings import TrainingSettings, loop_conflicts, unused

Side = Annotated[int, Field(ge=16, le=16384)]


class DenseParams(BackboneParams):
    """The space that detection and segmentation share."""

    batch_size: PositiveInt = 8
    width: Annotated[int, Field(ge=8, multiple_of=8)] = 64
    """The channels of what follows the trunk."""
    image_size: Side | Annotated[list[Side], Field(min_length=2, max_length=2)] = 256
    """The longer side, or a height and a width."""
    augment: Literal["none", "light", "medium", "strong"] = "light"
    flip: Literal["none", "horizontal", "all"] = "horizontal"
    metric: Off | Part = Off()
    transform: Off | Part = Off()

    size_keys = (*BackboneParams.size_keys, "model", "width")


def dense_conflicts(
    spec: Spec, params: type[DenseParams], reasons: Mapping[str, str | bool]
) -> Conflicts:
    """Yield the conflicts of either task. `reasons` say why its own settings would be unused."""
    assert isinstance(spec.data, SplitSettings) and isinstance(spec.training, TrainingSettings)
    given = {key: reason for key, reason in reasons.items() if reason}
    yield from unused(spec.space, params, idle_trunk_settings(spec.space) | given)
    yield from loop_conflicts(spec.space, spec.search.epochs)
    yield from common_conflicts(spec.space, spec.data)
    if spec.training.loader_workers:
        yield ("training", "loader_workers"), "no trial could use it: batches come from the store"
