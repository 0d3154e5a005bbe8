"""Pictures of a trained segmenter: what it saw, what it says, and where it is wrong."""

from collections.abc import Iterator

import numpy as np
from PIL import Image
from torch import Tensor

from tunekit.tasks.dense.plots import PAIRS, TILES, as_picture, sheet
from tunekit.tasks.segmentation.class_map import VOID
from tunekit.tasks.segmentation.module import SegmentationModule
from tunekit.training.drawing import class_colours, confusion_matrix

_TINT = 0.55


def pictures(module: SegmentationModule) -> Iterator[tuple[str, Image.Image]]:
    """By name, from the validation split. A volume shows its slice that is most occupied."""
    classes, rows, rng = module.dataset.classes, module.splits["val"], np.random.default_rng(0)
    confusion, wrong = np.zeros((len(classes),) * 2, np.int64), {}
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
            true, said = _overlays(
                module, image, module.dataset.mask(row), logits.argmax(0).cpu().numpy()
            )
            tiles += [(true, str(module.dataset.names[row])), (said, f"{wrong[row]:.1%} wrong")]
        yield (
            name,
            sheet(f"{title}: the truth, in which void is black, then the model's", tiles, classes),
        )

    batch = next(module.batches([rng.permutation(module.rows)[:TILES]]))
    tiles = [
        (_overlays(module, i, mask.cpu().numpy())[0], "") for i, mask in zip(*batch, strict=True)
    ]
    yield "augmented", sheet("A training batch", tiles, classes)


def _overlays(module: SegmentationModule, image: Tensor, *masks: np.ndarray) -> list[Image.Image]:
    """The first mask is the true one."""
    legend = module.dataset.class_map
    if image.ndim == 4:
        depth = np.isin(masks[0], legend.scored()).sum(axis=(1, 2)).argmax()
        masks, grey = tuple(mask[depth] for mask in masks), image[0, depth]
        image = ((grey - grey.min()) * 255 / (grey.max() - grey.min() + 1e-9)).expand(3, -1, -1)
    picture, colours = as_picture(image), np.zeros((VOID + 1, 3), np.uint8)
    colours[: len(legend.classes)] = class_colours(len(legend.classes))
    tints = (
        Image.fromarray(m.astype(np.uint8)).resize(picture.size, Image.Resampling.NEAREST)
        for m in masks
    )
    return [Image.blend(picture, Image.fromarray(colours[np.asarray(t)]), _TINT) for t in tints]
