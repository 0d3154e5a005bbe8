"""Read partly labelled images, train on their labels, and pick the next batch."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tunekit.contract import Context
from tunekit.data.cache import cache_folder
from tunekit.data.files import natural_order, noted, some
from tunekit.data.formats.listing import ImageListing
from tunekit.data.splits import Rows
from tunekit.data.store import ImageStore, stored_side
from tunekit.errors import TunekitError, UserError
from tunekit.models.introspection import UnsupportedModel
from tunekit.spec.model import Spec
from tunekit.tasks.active_learning.campaign import Picker, Picks, sample
from tunekit.tasks.active_learning.learner import Learner
from tunekit.tasks.active_learning.pools import UNKNOWN, ClassificationPool
from tunekit.tasks.active_learning.query import PickedItem, QueryResult
from tunekit.tasks.active_learning.query.batches import History, file_of, write_batch
from tunekit.tasks.active_learning.settings import ActiveData, ActiveParams, Coverage, TrialSettings
from tunekit.tasks.active_learning.task import model_task, refuse_tags
from tunekit.tasks.classification.data import (
    Dataset,
    alike_classes,
    conflicting_labels,
    read_listing,
)
from tunekit.tasks.classification.settings import ClassificationData
from tunekit.tasks.user_code import as_in_a_trial, import_folders
from tunekit.training.hardware import Hardware

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PartlyLabelled:
    """Images of which some have labels, from the data or from earlier batches."""

    dataset: Dataset
    """The data set, whose train split has all images that can be used."""
    names: list[str]
    listing: ImageListing
    labelled: Rows
    candidates: Rows
    """The rows that are unlabelled, never asked for, and no duplicate of another image."""


def next_batch(spec: Spec, count: int, folder: Path, has_gpu: bool) -> QueryResult:
    """Pick `count` images to label, and write them as a new batch beside those in `folder`.

    `spec` holds one configuration.
    """
    assert isinstance(spec.data, ActiveData) and spec.data.path
    params = ActiveParams.model_validate(spec.space.baseline())
    path = Path(spec.data.path)
    earlier = History(folder)
    found = read_partly_labelled(path, spec.data, stored_side(params.image_size), earlier)
    found.dataset.warn()
    if not len(found.candidates):
        hint = (
            ". Those without a label belong in a folder called unlabelled, or have an empty label "
            "in the CSV"
        )
        raise UserError(f"{path} has no image left to ask for{hint if earlier.is_empty else ''}")
    if earlier.is_empty:
        logger.info("%s has no earlier batch, so this starts a new series", folder)
    classes = list(filter(None, found.dataset.classes))
    task = model_task(spec.data)
    task.check_parts(spec)
    task.check_models(spec, replace(found.dataset, classes=classes) if classes else None)
    left = max(0, len(found.candidates) - count)
    found = _with_a_sample(found, params.pool_size, count, spec.search.seed)
    with as_in_a_trial(spec):
        try:
            learner = _learner(spec, params, found, has_gpu)
            heuristic, picks = _pick(learner, found, count, spec.search.seed)
        except (FloatingPointError, UnsupportedModel) as error:
            raise TunekitError(str(error)) from error
        wanted = set(picks.rows.tolist())
        images = {row: each for row, each in enumerate(found.listing.images()) if row in wanted}
        sources = [images[row] for row in picks.rows]
        places = [file_of(each, earlier.next_batch, n) for n, each in enumerate(sources, 1)]
        items = _items(learner, found, picks, places)
    root = Path(os.path.commonpath([path.parent, *(item.file for item in items)]))
    root = root if path.is_dir() or path.suffix.lower() == ".parquet" else root.parent
    files = write_batch(earlier.next_batch, items, sources, classes, root)
    return QueryResult(
        items, heuristic, classes, len(found.labelled), left, **files, document_root=root
    )


def read_partly_labelled(
    path: Path, data: ClassificationData, side: int, history: History
) -> PartlyLabelled:
    """Return the images at `path`, stored at `side` pixels, with the labels of `history` too."""
    listing = read_listing(path, data, unlabelled=True)
    refuse_tags(listing)
    store = ImageStore.of(listing, side, cache_folder())
    names, labels = (listing.table[column].to_pylist() for column in ("name", "label"))
    errors, splits = store.table["error"].to_pylist(), listing.table["split"].to_pylist()
    rows = [n for n, split in enumerate(splits) if split in (None, "train") and not errors[n]]
    used = np.array(rows, np.int64)
    store = store.fitted(used)
    usable, images = set(rows), enumerate(listing.images())
    answers, notes = history.answers((n, names[n], image) for n, image in images if n in usable)
    own = sorted({labels[row] for row in rows} - {""})
    answers = {row: _as_spelled_in(own, answer) for row, answer in answers.items()}
    notes += listing.notes + _new_classes(own, answers.values())
    overruled = [
        names[n] for n, answer in answers.items() if labels[n] and answer not in ("", labels[n])
    ]
    for row, answer in answers.items():
        labels[row] = labels[row] or answer

    classes = sorted({labels[row] for row in rows} - {""}, key=natural_order)
    codes = {name: code for code, name in enumerate(classes)}
    known = np.array([codes.get(label, UNKNOWN) for label in labels])
    digests = store.digests()
    given = used[known[used] != UNKNOWN]
    labelled = _one_of_each(given, digests)
    taken = {
        *digests[labelled],
        *digests[[n for n, s in enumerate(splits) if s in ("val", "test")]],
    }
    waiting = [names[row] for row in answers if digests[row] not in taken]
    candidates = used[~np.isin(digests[used], [*taken, *digests[list(answers)]])]

    notes += alike_classes(classes)
    notes += noted(overruled, "The data and a batch give different labels, and the data's count")
    notes += noted(
        waiting, "Earlier batches asked for images that have no label yet, and that are left out"
    )
    notes += conflicting_labels(listing.table["name"].take(given), digests[given], known[given])
    unreadable = [f"{name} ({error})" for name, error in zip(names, errors, strict=True) if error]
    parts = {"train": used, "val": used[:0], "test": used[:0]}
    # A model needs a head to be built, even if there is nothing to train it on.
    dataset = Dataset(
        store,
        classes or [""],
        known,
        parts,
        names=listing.table["name"],
        unreadable=unreadable,
        notes=notes,
    )
    return PartlyLabelled(dataset, names, listing, labelled, _one_of_each(candidates, digests))


def _as_spelled_in(classes: Sequence[str], label: str) -> str:
    """Return the class that `label` means, since a spreadsheet saves `01` as `1`."""
    equal = [name for name in classes if name.isdecimal() and name.lstrip("0") == label.lstrip("0")]
    return equal[0] if label and label not in classes and len(equal) == 1 else label


def _new_classes(classes: Sequence[str], labels: Iterable[str]) -> list[str]:
    """Return a note on the classes that only batches have, since a typo looks like one."""
    counts = Counter(label for label in labels if label and label not in classes)
    new = [f"'{label}' ({count:,})" for label, count in counts.most_common()[::-1]]
    return [f"Only the batches have these classes: {some(new, 10)}"] if classes and new else []


def _one_of_each(rows: Rows, digests: np.ndarray) -> Rows:
    return np.sort(rows[np.unique(digests[rows], return_index=True)[1]])


def _with_a_sample(
    found: PartlyLabelled, size: int | None, count: int, seed: int
) -> PartlyLabelled:
    """Return `found` with only the sample of candidates that this round looks at.

    A frozen trunk runs on the whole train split, so the others have to leave that too.
    """
    rng = np.random.default_rng([seed, len(found.candidates)])
    candidates = sample(found.candidates, size, count, rng)
    splits = found.dataset.splits
    train = np.setdiff1d(splits["train"], np.setdiff1d(found.candidates, candidates))
    dataset = replace(found.dataset, splits=splits | {"train": train})
    return replace(found, dataset=dataset, candidates=candidates)


def _learner(spec: Spec, params: ActiveParams, found: PartlyLabelled, has_gpu: bool) -> Learner:
    given = {"training": spec.training, "import_folders": import_folders(spec), "data": spec.data}
    settings = TrialSettings.model_validate(given)
    context = Context(
        seed=spec.search.seed, cache=cache_folder(), device_type="cuda" if has_gpu else "cpu"
    )
    logger.info("Running the model on %s images", f"{len(found.dataset.splits['train']):,}")
    hardware = Hardware(context.device, settings.training)
    pool = ClassificationPool(found.dataset, params, settings, hardware, context)
    return Learner(pool, params, settings, hardware, context)


def _pick(learner: Learner, found: PartlyLabelled, count: int, seed: int) -> tuple[str, Picks]:
    picker = Picker(learner.predictor, learner.params, found.labelled, seed)
    if len(classes := found.dataset.classes) < 2:
        logger.info("Fewer than two classes have labels, so this batch is of typical images")
        return "typicality", picker.cover(found.candidates, Coverage(), count, trained=False)
    logger.info("Training on %s labels in %d classes", f"{len(found.labelled):,}", len(classes))
    learner.fit(np.random.default_rng(seed).permutation(found.labelled))
    return learner.params.heuristic.name, picker.pick(found.candidates, count)


def _items(
    learner: Learner, found: PartlyLabelled, picks: Picks, files: Sequence[Path]
) -> list[PickedItem]:
    classes, rows = found.dataset.classes, np.sort(picks.rows)
    predictions: dict[int, tuple[str, float]] = {}
    if len(classes) > 1:
        confidences, codes = learner.predictor.probabilities(rows, seed=0).mean(0).max(1)
        predictions = {
            row: (classes[code], float(c))
            for row, code, c in zip(rows, codes, confidences, strict=True)
        }
    scores: Sequence[float | None] = picks.scores or [None] * len(rows)
    return [
        PickedItem(found.names[row], file, score, *predictions.get(row, (None, None)))
        for row, file, score in zip(picks.rows, files, scores, strict=True)
    ]
