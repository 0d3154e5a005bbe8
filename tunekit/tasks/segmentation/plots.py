"""Pictures of the true masks, and of what a trained segmenter saw, says and gets wrong."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from tunekit.data.splits import rarest_classes, used_rows
from tunekit.tasks.base.description import examples
from tunekit.tasks.dense.plots import PAIRS, TILES, sheet
from tunekit.tasks.segmentation.class_map import VOID, ClassMap
from tunekit.tasks.segmentation.data import Dataset
from tunekit.training.drawing import as_tile, class_colours, confusion_matrix

if TYPE_CHECKING:  # `init` draws its preview without waiting for torch.
    from torch import Tensor

    from tunekit.tasks.segmentation.module import SegmentationModule

_TINT = 0.55
_PREVIEWED = 8


def preview(dataset: Dataset) -> Image.Image:
    """Return a contact sheet of images from all splits, each also tinted by its true mask."""
    rows = used_rows(dataset.splits)
    strata = rarest_classes(*dataset.occurrences(rows), len(dataset.names))
    shown, tiles = examples(rows, strata[rows], _PREVIEWED), []
    for row, pixels in zip(shown, next(dataset.store.read([shown])), strict=True):
        plain, tinted = _tinted(dataset.class_map, pixels, dataset.mask(row))
        tiles += [(plain, str(dataset.names[row])), (tinted, "")]
    return sheet("The masks, as they were read; void is black", tiles, dataset.classes)


def pictures(module: "SegmentationModule") -> Iterator[tuple[str, Image.Image]]:
    """Yield named pictures of the validation split. A volume shows its most occupied slice."""
    classes = module.dataset.classes
    rows = module.splits["val"]
    rng = np.random.default_rng(0)
    confusion = np.zeros((len(classes),) * 2, np.int64)
    wrong = {}
    for row, _, logits in module.predictions(rows):
        own = module.add_to(module.new_accumulator(), row, logits).confusion()
        confusion += own
        wrong[row] = (own.sum() - own.trace()) / max(1, own.sum())
    yield "confusion", confusion_matrix(confusion, classes, as_shares=True)

    chosen = {
        ("predictions", "Predictions"): rng.permutation(rows).tolist(),
        ("mistakes", "The most mistakes"): sorted(wrong, key=lambda row: -wrong[row]),
    }
    for (name, title), order in chosen.items():
        tiles = []
        for row, image, logits in module.predictions(np.array(order[:PAIRS])):
            true, predicted = _overlays(
                module, image, module.dataset.mask(row), logits.argmax(0).cpu().numpy()
            )
            tiles += [
                (true, str(module.dataset.names[row])),
                (predicted, f"{wrong[row]:.1%} wrong"),
            ]
        heading = f"{title}: the truth, in which void is black, then the model's"
        yield name, sheet(heading, tiles, classes)

    batch = next(module.batches([rng.permutation(module.rows)[:TILES]]))
    tiles = [
        (_overlays(module, image, mask.cpu().numpy())[0], "")
        for image, mask in zip(batch.images, batch.masks, strict=True)
    ]
    yield "augmented", sheet("A training batch", tiles, classes)


def _overlays(
    module: "SegmentationModule", image: "Tensor", *masks: np.ndarray
) -> list[Image.Image]:
    """Return a batch's `image` tinted by each of `masks`."""
    pixels = image if image.ndim == 4 else image.clamp(0, 255).byte()
    return _tinted(module.dataset.class_map, pixels.movedim(0, -1).cpu().numpy(), *masks)[1:]


def _tinted(class_map: ClassMap, pixels: np.ndarray, *masks: np.ndarray) -> list[Image.Image]:
    """Return the picture of `pixels`, and then that tinted by each of `masks`.

    The channels of `pixels` come last. Of a volume, the slice is shown in which the first mask
    has the most of anything but its commonest class.
    """
    if pixels.ndim == 4:
        commonest = np.bincount(masks[0].ravel()).argmax()
        others = [code for code in class_map.scored() if code != commonest]
        depth = np.isin(masks[0], others).sum(axis=(1, 2)).argmax()
        masks = tuple(mask[depth] for mask in masks)
        grey = pixels[depth, ..., :1].astype(np.float32)
        pixels = ((grey - grey.min()) * 255 / (np.ptp(grey) + 1e-9)).astype(np.uint8)
    picture = as_tile(pixels)
    colours = np.zeros((VOID + 1, 3), np.uint8)
    colours[: len(class_map.classes)] = class_colours(len(class_map.classes))
    places = (
        Image.fromarray(m.astype(np.uint8)).resize(picture.size, Image.Resampling.NEAREST)
        for m in masks
    )
    tints = (Image.fromarray(colours[np.asarray(each)]) for each in places)
    return [picture, *(Image.blend(picture, tint, _TINT) for tint in tints)]
