"""Pictures of a trained classifier: what it saw, what it says, and where it is wrong."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from PIL import Image
from scipy.sparse import coo_array
from torch import Tensor

from tunekit.data.nested import main_tensor
from tunekit.data.splits import Rows
from tunekit.tasks.classification.batches import IMAGE_KEYS, Batch, StoredSource
from tunekit.tasks.classification.module import ClassificationModule
from tunekit.training.drawing import BAD, GOOD, INK, Caption, confusion_matrix, contact_sheet

_TILES = 24


def pictures(
    module: ClassificationModule,
    rows: Rows | None = None,
    predictions: Iterable[tuple[Tensor, Tensor]] | None = None,
) -> Iterator[tuple[str, Image.Image]]:
    """Yield named pictures of the validation split, or of `rows` with their logits and labels.

    Inputs that are not images get only the confusion matrix.
    """
    classes = module.dataset.classes
    rows = module.splits["val"] if rows is None else rows
    rng = np.random.default_rng(0)
    outputs = [
        (*logits.float().softmax(dim=1).max(dim=1), labels)
        for logits, labels in predictions or module.predictions("val")
    ]
    confidence, predicted, true = (torch.cat(c).cpu().numpy() for c in zip(*outputs, strict=True))
    counts = coo_array((np.ones_like(true), (true, predicted)), (len(classes),) * 2).tocsr()
    yield "confusion", confusion_matrix(counts, classes)

    def sheet(title: str, places: Rows) -> Image.Image | None:
        captions = [
            [
                (f"{classes[predicted[n]]} ({confidence[n]:.0%})", GOOD if right[n] else BAD),
                ("" if right[n] else f"is {classes[true[n]]}", INK),
            ]
            for n in places
        ]
        return _sheet(module, title, next(module.source.batches("val", [rows[places]])), captions)

    right = predicted == true
    wrong = np.flatnonzero(~right)
    sheets = {"predictions": sheet("Predictions", rng.permutation(len(rows))[:_TILES])}
    if len(wrong):
        worst = wrong[np.argsort(-confidence[wrong])][:_TILES]
        sheets["mistakes"] = sheet("The most confident mistakes", worst)
    batch = next(module.augmented_batches([rng.permutation(module.rows)[:_TILES]]))
    sheets["augmented"] = _sheet(module, "A training batch", batch, _label_captions(batch, classes))
    yield from ((name, picture) for name, picture in sheets.items() if picture)


def _label_captions(batch: Batch, classes: Sequence[str]) -> list[Caption]:
    """Caption each image with its class. Of a mixed image, the larger share comes first."""
    own, other = batch.labels.tolist(), batch.labels.roll(1).tolist()
    pairs = zip(*((own, other) if batch.kept >= 0.5 else (other, own)), strict=True)
    share = min(batch.kept, 1 - batch.kept)
    return [
        [(classes[major], INK), (f"+ {classes[minor]} ({share:.0%})" if share > 0 else "", INK)]
        for major, minor in pairs
    ]


def _sheet(
    module: ClassificationModule, title: str, batch: Batch, captions: Sequence[Caption]
) -> Image.Image | None:
    images = main_tensor(batch.inputs, IMAGE_KEYS).float().cpu()
    if images.ndim != 4 or images.shape[1] not in (1, 3):
        return None
    if not isinstance(module.source, StoredSource):  # The user's data has a scale of its own.
        images = (images - images.min()) * (255 / (images.max() - images.min() + 1e-9))
    pixels = images.clamp(0, 255).byte().expand(-1, 3, -1, -1).permute(0, 2, 3, 1).numpy()
    return contact_sheet(title, [Image.fromarray(image) for image in pixels], captions)
