"""The space that `backbone: auto` stands for, with image sizes that suit the data's objects."""

import math
from dataclasses import dataclass
from typing import Any

from tunekit.models.portfolio import entry_for, fetch_weights, pretrained_names
from tunekit.spec.model import Spec
from tunekit.spec.space import Group
from tunekit.tasks.base.settings import AUTO, has_published_weights
from tunekit.tasks.base.stages import DEPTHS
from tunekit.tasks.dense.geometry import longer_side

SIZE_STEP = 28
"""Sizes are multiples of this, and so of a transformer's patch."""
STAGES_LINE = (
    "scheduler: stages  # train on a frozen backbone first, and fine-tune if there is time"
)
"""The line of `search` in a spec that `init` writes."""
FINE_TUNING_KEYS = ("trunk_lr", "layer_decay")

_SAMPLES = tuple(2**power for power in range(6, 18))
_ENOUGH_VIEWS, _ENOUGH_PASSES, _MOST_PASSES = 16_000, 8, 100
_MOST_ENLARGEMENT = 2.4
"""A backbone sees more of a small image that is enlarged, up to about so many times."""
_USUAL_SIZE, _USUAL_CROP = {False: 448, True: 672}, {False: 560, True: 784}
_MOST_SIZE = {False: 2016, True: 4032}
"""These three are in pixels, by whether there is a GPU."""
_FINE_TUNING = {
    "trunk_lr": {"loguniform": [1e-5, 2e-3], "default": 1e-4},
    "layer_decay": {"uniform": [0.7, 1], "default": 0.9},
}


@dataclass(frozen=True)
class Survey:
    """What a look at a sample of the data says of the sizes that it needs."""

    images: int
    side: int
    """The usual longer side of an image, in pixels."""
    legible_size: float
    """The `image_size` from which the small objects are seen well."""
    uncut_share: float = 0
    """The share of the longer side that tiles have to overlap by, for objects to stay whole."""


def can_probe(space: Group) -> bool:
    """Whether `space` has trials that train the light decoder on cached maps, as stages need."""
    has_probes = "all" in space.extremes("freeze") and "fixed" in space.extremes("augment")
    is_light = space.extremes("model") == ["light"] and not space.parts("transform")
    return has_probes and is_light and has_published_weights(space)


def allows_probes(spec: Spec) -> bool:
    """Whether what `spec` gives would leave a space that `can_probe`."""
    given, space = spec.document.data.get("space") or {}, spec.space
    if "model" in given and space.extremes("model") != ["light"]:
        return False
    needed = {"freeze": "all", "augment": "fixed"}
    has_probes = all(key not in given or needed[key] in space.extremes(key) for key in needed)
    return has_probes and has_published_weights(space) and not space.parts("transform")


def auto_space(spec: Spec, survey: Survey, has_gpu: bool) -> dict[str, Any]:
    """Return ranges and values, as a spec writes them, for the settings that `spec` leaves out.

    The defaults make the best probe that is known. It downloads the portfolio's weights.
    """
    names, epochs = spec.space.extremes("backbone"), spec.search.epochs
    given = spec.document.data.get("space") or {}
    is_limited = has_gpu or bool(spec.search.time)  # Otherwise a CPU could take days.
    if names == [AUTO]:
        names = fetch_weights(pretrained_names(has_gpu, with_large=is_limited))
    favourite = min(names, key=lambda name: entry_for(name).is_large)
    size, overlap = largest_size(survey, has_gpu), spec.space.baseline()["tile_overlap"]
    if "image_size" in given:
        size = max(map(longer_side, spec.space.extremes("image_size")))
    uncut = _rounded_up(survey.uncut_share * size / overlap) if overlap else size
    least_crop = min(size, max(SIZE_STEP, uncut))
    most_crop = min(size, max(_USUAL_CROP[has_gpu], uncut))
    crop = max(least_crop, crop_for(size, most_crop, overlap))
    repeats = math.ceil(enough_views(survey.images) / (survey.images * epochs))
    chosen = {
        "backbone": {"choice": names, "default": favourite},
        "model": {"name": "light", "dropout": {"uniform": [0, 0.4], "default": 0.1}},
        "image_size": {"int": [min(size, SIZE_STEP * 2), size], "default": size},
        "crop_size": {"int": [least_crop, most_crop], "default": crop},
        "freeze": {"choice": ["all", *DEPTHS[::2]] if is_limited else ["all"]},
        "augment": {"choice": ["fixed", "light", "medium"] if is_limited else ["fixed"]},
        "flip": {"choice": ["horizontal", "all", "none"]},
        "samples": {"choice": [None, *_SAMPLES]},
        "repeats": {"int": [1, _MOST_PASSES], "default": repeats},
        "max_epochs": {"int": [1, epochs], "default": epochs},
        "refit": True,
    }
    if spec.search.scheduler == "none":
        return {key: _default_of(node) for key, node in chosen.items()}
    trains_trunk = spec.space.extremes("freeze") != ["all"] if "freeze" in given else is_limited
    return chosen | _FINE_TUNING if trains_trunk else chosen


def largest_size(survey: Survey, has_gpu: bool) -> int:
    """Return the `image_size` beyond which more pixels are not expected to help."""
    wanted = max(_USUAL_SIZE[has_gpu], min(survey.legible_size, _MOST_SIZE[has_gpu]))
    most = max(survey.side, min(_USUAL_SIZE[has_gpu] * 1.5, _MOST_ENLARGEMENT * survey.side))
    return SIZE_STEP * max(2, round(min(wanted, most) / SIZE_STEP))


def crop_for(size: int, most: int, overlap: float) -> int:
    """Return the side of the fewest and smallest tiles, of up to `most`, that cover `size`."""
    count = 1 + max(0, math.ceil((size - most) / (most * (1 - overlap))))
    return min(most, _rounded_up(size / (count - (count - 1) * overlap)))


def enough_views(different: int) -> int:
    """Return how many views a decoder trains on, at most, if there are so many `different` ones."""
    return min(_MOST_PASSES * different, max(_ENOUGH_VIEWS, _ENOUGH_PASSES * different))


def _rounded_up(side: float) -> int:
    return SIZE_STEP * math.ceil(side / SIZE_STEP)


def _default_of(node: Any) -> Any:
    if not isinstance(node, dict) or "name" in node:
        return node
    return node["default"] if "default" in node else node["choice"][0]
