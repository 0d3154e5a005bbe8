"""Pictures of a classifier: its data, what it saw, what it says, and where it is wrong."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from tunekit.data.decoding import in_colour
from tunekit.data.folds import strata_of
from tunekit.data.splits import Rows
from tunekit.tasks.base.description import examples
from tunekit.tasks.classification.data import Dataset
from tunekit.tasks.classification.ranking import choose_thresholds
from tunekit.training.drawing import (
    BAD,
    GOOD,
    INK,
    Caption,
    confusion_matrix,
    contact_sheet,
    render_figure,
)

if TYPE_CHECKING:  # They load torch, which a preview does without.
    from torch import Tensor

    from tunekit.tasks.classification.batches import Batch
    from tunekit.tasks.classification.module import ClassificationModule

_TILE, _TILES, _MOST_LINES, _MOST_BARS = 160, 24, 6, 30


class _Review(NamedTuple):
    """What the predictions for some images come to."""

    chart: tuple[str, Image.Image]
    """A named picture of them all."""
    captions: Callable[[int], Caption]
    mistakes: Rows
    """The places of the images that are wrong, with the most confident mistake first."""
    colours: str = ""
    """What a title says of the colours in the captions."""


def preview(dataset: Dataset) -> Image.Image:
    """Return a contact sheet of training images with their labels. The classes take turns."""
    train = dataset.splits["train"]
    rows = examples(train, strata_of(dataset.labels[train]), _TILES)
    images = list(map(in_colour, next(dataset.store.read([rows]))))
    captions = [_label_lines(label, dataset.classes) for label in dataset.labels[rows]]
    tallest = min(1, max(image.height / image.width for image in images))
    tile = _TILE, math.ceil(_TILE * tallest)
    return contact_sheet("Training images and their labels", images, captions, tile)


def pictures(
    module: "ClassificationModule",
    rows: Rows | None = None,
    predictions: Iterable[tuple["Tensor", "Tensor"]] | None = None,
) -> Iterator[tuple[str, Image.Image]]:
    """Yield named pictures of the validation split, or of `rows` with their logits and labels.

    Inputs that are not images get only the confusion matrix, or the chart of the tags.
    """
    classes = module.dataset.classes
    rows = module.splits["val"] if rows is None else rows
    rng = np.random.default_rng(0)
    reviewer = _review_tags if module.dataset.has_tags else _review_classes
    review = reviewer(predictions or module.predictions("val"), classes)
    yield review.chart

    def sheet(title: str, places: Rows) -> Image.Image | None:
        batch = next(module.source.batches("val", [rows[places]]))
        return _sheet(module, title + review.colours, batch, list(map(review.captions, places)))

    sheets = {"predictions": sheet("Predictions", rng.permutation(len(rows))[:_TILES])}
    if len(review.mistakes):
        sheets["mistakes"] = sheet("The most confident mistakes", review.mistakes[:_TILES])
    batch = next(module.augmented_batches([rng.permutation(module.rows)[:_TILES]]))
    sheets["augmented"] = _sheet(module, "A training batch", batch, _label_captions(batch, classes))
    yield from ((name, picture) for name, picture in sheets.items() if picture)


def tag_lines(lines: Caption) -> Caption:
    """Return a line for each of an image's tags as a caption, cut short if there are many."""
    if len(lines) > _MOST_LINES:
        return [*lines[: _MOST_LINES - 1], (f"and {len(lines) - _MOST_LINES + 1} more", "grey")]
    return lines or [("no tag", "grey")]


def _review_classes(
    predictions: Iterable[tuple["Tensor", "Tensor"]], classes: Sequence[str]
) -> _Review:
    from scipy.sparse import coo_array  # It is slow to load.

    outputs = ((*x.float().softmax(dim=1).max(dim=1), labels) for x, labels in predictions)
    confidence, predicted, true = _columns(outputs)
    counts = coo_array((np.ones_like(true), (true, predicted)), (len(classes),) * 2).tocsr()
    right = predicted == true

    def caption(n: int) -> Caption:
        return [
            (f"{classes[predicted[n]]} ({confidence[n]:.0%})", GOOD if right[n] else BAD),
            ("" if right[n] else f"is {classes[true[n]]}", INK),
        ]

    wrong = np.flatnonzero(~right)
    chart = "confusion", confusion_matrix(counts, classes)
    return _Review(chart, caption, wrong[np.argsort(-confidence[wrong])])


def _review_tags(predictions: Iterable[tuple["Tensor", "Tensor"]], tags: Sequence[str]) -> _Review:
    probabilities, true = _columns((x.cpu().double().sigmoid(), y.bool()) for x, y in predictions)
    given = probabilities >= choose_thresholds(probabilities, true)
    errors = np.where(given != true, np.abs(probabilities - true), 0)

    def caption(n: int) -> Caption:
        shown = np.flatnonzero(given[n] | true[n])
        order = shown[np.argsort(-errors[n, shown], kind="stable")].tolist()
        colours = np.where(given[n], np.where(true[n], GOOD, BAD), "grey").tolist()
        return tag_lines([(f"{tags[t]} ({probabilities[n, t]:.0%})", colours[t]) for t in order])

    worst = errors.max(axis=1)
    wrong = np.flatnonzero(worst)
    chart, colours = _tag_chart(given, true, tags), " (red is wrongly given, and grey is missed)"
    return _Review(("tags", chart), caption, wrong[np.argsort(-worst[wrong])], colours)


def _tag_chart(given: np.ndarray, true: np.ndarray, tags: Sequence[str]) -> Image.Image:
    """Draw how often each tag is found, missed and wrongly given. Of many, the worst are shown."""
    from matplotlib.figure import Figure  # It is slow to load.

    parts = {
        "found": ((given & true).sum(0), GOOD),
        "missed": ((true & ~given).sum(0), "grey"),
        "wrongly given": ((given & ~true).sum(0), BAD),
    }
    shown = np.sort(np.argsort(-(given != true).sum(0), kind="stable")[:_MOST_BARS])
    title = f"The {len(shown)} tags with most mistakes" if len(shown) < len(tags) else "Each tag"
    figure = Figure((6.8, 1.4 + 0.25 * len(shown)), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel="images")
    places, left = -np.arange(len(shown)), np.zeros(len(shown))
    for name, (counts, colour) in parts.items():
        axes.barh(places, counts[shown], left=left, color=colour, label=name)
        left += counts[shown]
    axes.set_yticks(places, [tags[tag] for tag in shown], parse_math=False)
    figure.legend(loc="outside lower center", ncols=len(parts), frameon=False)
    return render_figure(figure)


def _columns(batches: Iterable[Sequence["Tensor"]]) -> list[np.ndarray]:
    columns = zip(*batches, strict=True)
    return [np.concatenate([each.cpu().numpy() for each in column]) for column in columns]


def _label_lines(label: np.ndarray, classes: Sequence[str]) -> Caption:
    if label.ndim:
        return tag_lines([(tag, INK) for tag in compress(classes, label)])
    return [(classes[int(label)], INK)]


def _label_captions(batch: "Batch", classes: Sequence[str]) -> list[Caption]:
    """Caption each image with its label. Of a mixed image, the larger share comes first."""
    own = [_label_lines(label, classes) for label in batch.labels.cpu().numpy()]
    other = [own[-1], *own[:-1]]
    pairs = zip(*((own, other) if batch.kept >= 0.5 else (other, own)), strict=True)
    share = min(batch.kept, 1 - batch.kept)
    return [
        [*major, *((f"+ {name} ({share:.0%})", INK) for name, _ in minor if share > 0)]
        for major, minor in pairs
    ]


def _sheet(
    module: "ClassificationModule", title: str, batch: "Batch", captions: Sequence[Caption]
) -> Image.Image | None:
    images, is_stored = batch.images.float().cpu(), isinstance(module.dataset, Dataset)
    if images.ndim != 4 or not (is_stored or images.shape[1] in (1, 3)):
        return None
    if not is_stored:  # The user's data has a scale of its own.
        images = (images - images.min()) * (255 / (images.max() - images.min() + 1e-9))
    pixels = images.clamp(0, 255).byte().permute(0, 2, 3, 1).numpy()
    return contact_sheet(title, list(map(in_colour, pixels)), captions)
