"""Pictures of a trained segmenter: what it saw, what it says, and where it is wrong."""

from collections.abc import Iterator

import numpy as np
from PIL import Image
from torch import Tensor

from tunekit.tasks.dense.plots import PAIRS, TILES, sheet
from tunekit.tasks.segmentation.class_map import VOID
from tunekit.tasks.segmentation.module import SegmentationModule
from tunekit.training.drawing import as_picture, class_colours, confusion_matrix

_TINT = 0.55


def pictures(module: SegmentationModule) -> Iterator[tuple[str, Image.Image]]:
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


def _overlays(module: SegmentationModule, image: Tensor, *masks: np.ndarray) -> list[Image.Image]:
    """Return `image` tinted by each of `masks`, of which the first is the true one."""
    class_map = module.dataset.class_map
    if image.ndim == 4:
        depth = np.isin(masks[0], class_map.scored()).sum(axis=(1, 2)).argmax()
        masks = tuple(mask[depth] for mask in masks)
        grey = image[0, depth]
        image = ((grey - grey.min()) * 255 / (grey.max() - grey.min() + 1e-9)).expand(3, -1, -1)
    picture = as_picture(image)
    colours = np.zeros((VOID + 1, 3), np.uint8)
    colours[: len(class_map.classes)] = class_colours(len(class_map.classes))
    tints = (
        Image.fromarray(m.astype(np.uint8)).resize(picture.size, Image.Resampling.NEAREST)
        for m in masks
    )
    return [Image.blend(picture, Image.fromarray(colours[np.asarray(t)]), _TINT) for t in tints]
