"""Pictures of the true boxes, and of what a trained detector saw, finds and gets wrong."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tunekit.data.formats.shapes.geometry import PLAIN
from tunekit.data.splits import rarest_classes, used_rows
from tunekit.tasks.base.description import examples
from tunekit.tasks.dense.plots import PAIRS, TILES, sheet
from tunekit.tasks.detection.data import Dataset
from tunekit.training.drawing import (
    as_picture,
    as_tile,
    class_colours,
    confusion_matrix,
    labelled_boxes,
    render_figure,
)

if TYPE_CHECKING:  # `init` draws its preview without waiting for torch.
    from torch import Tensor

    from tunekit.tasks.detection.metrics import Outcome
    from tunekit.tasks.detection.module import DetectionModule

_MAX_CURVES = 15
_IGNORED = -1
_PREVIEWED, _MOST_NAMED = 12, 30
"""Of more boxes in an image, only the colours tell the classes."""


def preview(dataset: Dataset) -> Image.Image:
    """Return a contact sheet of images from all splits, with their true boxes."""
    rows, classes = used_rows(dataset.splits), dataset.classes
    strata = rarest_classes(*dataset.occurrences(rows), len(dataset.names))
    shown, tiles = examples(rows, strata[rows], _PREVIEWED), []
    colours, shapes = class_colours(len(classes)), dataset.store.original_shapes()
    for row, pixels in zip(shown, next(dataset.store.read([shown])), strict=True):
        picture, truth = as_tile(pixels), dataset.boxes.of(row)
        corners = truth.corners * np.tile(picture.size / shapes[row][::-1], 2)
        is_named = len(corners) <= _MOST_NAMED
        boxes = [
            (box, classes[code] if is_named else "", colours[code])
            for box, code in zip(corners.tolist(), truth.labels, strict=True)
        ]
        tiles.append((labelled_boxes(picture, boxes), str(dataset.names[row])))
    return sheet("The boxes, as they were read", tiles, classes)


def pictures(module: "DetectionModule") -> Iterator[tuple[str, Image.Image]]:
    """Yield named pictures of the validation split."""
    classes = module.dataset.classes
    rng = np.random.default_rng(0)
    outcomes = module.outcomes(module.splits["val"])
    rows, results = np.array(list(outcomes)), list(outcomes.values())
    yield "precision_recall", _curves(results, classes)
    yield "confusion", confusion_matrix(module.matching.confusion(results), [*classes, "(nothing)"])

    wrong = np.array([np.count_nonzero(np.diff(module.matching.pairs(*r))) for r in results])
    chosen = {
        ("predictions", "Predictions"): rng.permutation(len(rows)),
        ("mistakes", "The most mistakes"): np.argsort(-wrong, kind="stable")[: (wrong > 0).sum()],
    }
    for (name, title), places in chosen.items():
        tiles = [t for n in places[:PAIRS] for t in _pair(module, rows[n], results[n], wrong[n])]
        if tiles:
            heading = f"{title}: true boxes, then those above {module.matching.least_score:g}"
            yield name, sheet(heading, tiles, classes)

    batch = next(module.batches([rng.permutation(module.rows)[:TILES]]))
    tiles = [
        (_boxed(image, true["boxes"].cpu().numpy(), true["labels"].tolist(), len(classes)), "")
        for image, true in zip(batch.images, batch.targets, strict=True)
    ]
    yield "augmented", sheet("A training batch", tiles, classes)


def _pair(
    module: "DetectionModule", row: int, outcome: "Outcome", wrong: int
) -> Iterator[tuple[Image.Image, str]]:
    image = next(module.loader.whole(np.array([row]), 1)).images[0]
    scale = np.tile((image.shape[1:] / module.loader.originals[row])[::-1], 2)
    truth, found = outcome[0], outcome[1].above(module.matching.least_score)
    count = len(module.dataset.classes)
    labels = np.where(truth.kinds == PLAIN, truth.labels, _IGNORED)
    true = _boxed(image, truth.corners * scale, labels.tolist(), count)
    yield true, str(module.dataset.names[row])
    predicted = _boxed(image, found.corners * scale, found.labels.tolist(), count, found.scores)
    yield predicted, f"{len(found.scores)} predicted; {wrong} wrong or missed"


def _boxed(
    image: "Tensor",
    corners: np.ndarray,
    labels: Sequence[int],
    classes: int,
    scores: np.ndarray | None = None,
) -> Image.Image:
    picture = as_picture(image)
    colours = [*class_colours(classes), (160, 160, 160)]  # The last is for `_IGNORED`.
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(9)
    for number, box in enumerate((corners * picture.width / image.shape[2]).tolist()):
        draw.rectangle(box, outline=colours[labels[number]], width=2)
        if scores is not None:
            text, place = f"{scores[number] * 100:.0f}", (box[0] + 3, box[1] + 1)
            draw.text(place, text, "white", font, stroke_width=1, stroke_fill="black")
    return picture


def _curves(results: list["Outcome"], classes: Sequence[str]) -> Image.Image:
    """Plot precision against recall. Of many classes, only the weakest are shown."""
    from matplotlib.figure import Figure

    from tunekit.tasks.detection.metrics import LEVELS, precisions

    table = precisions(results, len(classes))
    figure = Figure((11, 4.4), layout="constrained")
    colours = np.array(class_colours(len(classes))) / 255
    means = table.mean(axis=(0, 1))
    shown = [code for code in np.argsort(means) if not np.isnan(means[code])][:_MAX_CURVES]
    recalls = np.linspace(0, 1, table.shape[1])
    names = ["mean", *(f"{classes[code][:30]} (AP {means[code]:.2f})" for code in shown)]
    for axes, (iou, level) in zip(figure.subplots(1, 2), LEVELS.items(), strict=True):
        lines = axes.plot(recalls, np.nanmean(table[level], axis=1), "k", linewidth=2.5, zorder=3)
        lines += [
            axes.plot(recalls, table[level, :, code], color=colours[code])[0] for code in shown
        ]
        axes.set(title=f"IoU {iou}", xlabel="recall", ylabel="precision", ylim=(0, 1.02))
        axes.grid(alpha=0.3)
    for text in figure.legend(lines, names, loc="outside right upper", frameon=False).get_texts():
        text.set_parse_math(False)
    return render_figure(figure)
