"""The base of `tunekit evaluate`: choose the samples, match their classes, and score a winner."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import numpy as np

from tunekit.contract import Metrics
from tunekit.data.batches import in_batches
from tunekit.data.cache import cache_folder
from tunekit.data.files import comparable, some
from tunekit.data.splits import Codes, Rows, Splits, used_rows
from tunekit.errors import UserError
from tunekit.export.predictor import BasePredictor, ImagePredictor, Item
from tunekit.progress import with_progress
from tunekit.spec.settings import Part
from tunekit.tasks.base.images import ImageDataset, with_pixels
from tunekit.tasks.base.task import SplitDataset
from tunekit.training.module import as_metrics
from tunekit.training.parts import Parts, short_name
from tunekit.training.sampling import limit_splits

logger = logging.getLogger(__name__)

UNKNOWN = -1
"""The code of a class that the winner lacks."""

P = TypeVar("P", bound=BasePredictor[Any, Any])
IP = TypeVar("IP", bound=ImagePredictor[Any, Any])
D = TypeVar("D", bound=ImageDataset)


@dataclass(frozen=True)
class Evaluation:
    """A winner's scores on some data."""

    metrics: Metrics
    count: int
    """The number of samples that were scored."""
    skipped: Sequence[str] = ()
    """The samples that could not be read, each with the reason."""
    unknown_classes: Sequence[str] = ()
    """The data's classes that the winner lacks. They are not scored."""
    absent_classes: Sequence[str] = ()
    """The winner's classes that the data lacks."""
    digests: Codes | None = None
    """A number for each sample that was scored, as in a `Membership`."""


@dataclass(frozen=True, kw_only=True)
class EvaluateRequest:
    """What a winner is to be scored on, and how it was trained."""

    data: Any
    """The task's `data` section."""
    params: Mapping[str, Any]
    training: Mapping[str, Any]
    seed: int | None
    """The seed of the search's splits, if `data` is the search's own. Then only `val` is scored."""
    split: str | None = None
    """The only split of other data to score. Without it, all are."""


@dataclass(frozen=True)
class ClassMatch:
    """The data's classes as the winner's. They match by name, in any case if need be."""

    codes: Codes
    """For each of the data's classes, its place among the winner's, or `UNKNOWN`."""
    unknown: list[str]
    absent: list[str]

    @classmethod
    def of(cls, found: Sequence[str], counts: np.ndarray, known: Sequence[str]) -> "ClassMatch":
        """Match `found`, each of which occurs `counts` times, with the winner's classes."""
        places = {comparable(name): code for code, name in enumerate(known)}
        exact = {name: code for code, name in enumerate(known)}
        codes = np.array([exact.get(n, places.get(comparable(n), UNKNOWN)) for n in found])
        unknown = list(compress(found, (codes == UNKNOWN) & (counts > 0)))
        if not (present := set(codes[counts > 0].tolist()) - {UNKNOWN}):
            raise UserError(
                f"none of the data's classes ({some(unknown, 10)}) is one of the winner's "
                f"({some(list(known), 10)}); they are matched by name"
            )
        return cls(codes, unknown, [name for n, name in enumerate(known) if n not in present])

    def annotate(self, evaluation: Evaluation) -> Evaluation:
        """Return `evaluation` with the classes that only one side has."""
        return replace(evaluation, unknown_classes=self.unknown, absent_classes=self.absent)


class BaseEvaluator(ABC, Generic[P]):
    """Scores a winner on labelled data. A task on images extends `ImageEvaluator`."""

    def __init__(self, task: Any, predictor: P, request: EvaluateRequest) -> None:
        self.task, self.predictor, self.request = task, predictor, request
        self.config = predictor.config
        self.parts = Parts([str(Path.cwd())])

    @abstractmethod
    def run(self) -> Evaluation:
        """Read the data, and score the winner on it."""

    def requested_rows(self, splits: Splits) -> Rows:
        """Return the rows of other data that are to be scored."""
        split = self.request.split
        rows = splits[split] if split else np.sort(used_rows(splits))
        if not len(rows):
            raise UserError(f"{self.request.data.path} has no {split} split")
        return rows

    def validation_rows(self, dataset: SplitDataset) -> Rows:
        """Return the rows that the search validated on, unless its data has changed."""
        if dataset.publish().fingerprint != self.config["data"]:
            raise UserError(
                "the data has changed since the search, or this version of tunekit reads it "
                "differently, so its validation split is no longer known; "
                "give other labelled data with --data"
            )
        return limit_splits(dataset.splits, getattr(self.request.data, "val_limit", None))["val"]

    def has_own(self, kind: str) -> bool:
        """Whether the winner was trained with the user's own part of a kind, such as `metric`."""
        chosen = self.request.params.get(kind)
        return isinstance(chosen, Mapping) and ":" in chosen["name"]

    def own_metrics(self, *arguments: Any, **offered: Any) -> Metrics:
        """Return the values of a `metric` part, if there is one and its code is still in place."""
        if not self.has_own("metric"):
            return {}
        part = Part(**self.request.params["metric"])
        try:
            metric = self.parts.callable(part, **offered)
        except (ImportError, OSError) as error:
            logger.warning("The metric %s is left out: %s", part.name, error)
            return {}
        return as_metrics(metric(*arguments), short_name(part))


class ImageEvaluator(BaseEvaluator[IP], Generic[IP, D]):
    """Scores the winner of an `ImageTask` on its data set `D`."""

    @abstractmethod
    def measure(self, dataset: D, rows: Rows) -> Metrics:
        """Return the metrics on `rows`, whose inputs `items` gives."""

    def run(self) -> Evaluation:
        data, seed, side = self.request.data, self.request.seed, self.config["decoded_side"]
        if seed is None:
            found = self.read_dataset(data, side)
            dataset = with_pixels(found, self.predictor.pixels)
            for note in dataset.notes[len(found.notes) :]:
                logger.warning("%s", note)
            return self.score(dataset, self.requested_rows(dataset.splits))
        dataset = self.task.open_dataset(data, side, seed, cache_folder())
        dataset = with_pixels(dataset, self.predictor.pixels)
        return self.score(dataset, self.validation_rows(dataset))

    def read_dataset(self, data: Any, side: int) -> D:
        """Read other data than the search's."""
        return self.task.read_dataset(data, side, cache_folder())

    def score(self, dataset: D, rows: Rows) -> Evaluation:
        """Return the evaluation on `rows`."""
        digests = self.task.digests(dataset)[rows]
        return Evaluation(
            self.measure(dataset, rows), len(rows), dataset.unreadable, digests=digests
        )

    def items(self, dataset: D, rows: Rows) -> Iterator[tuple[Rows, list[Item]]]:
        """Yield some of `rows` at a time, with the predictor's item for each stored image."""
        chunks = in_batches(rows, self.predictor.chunk_size)
        shapes = dataset.store.original_shapes()
        found = zip(chunks, dataset.store.read(chunks), strict=True)
        message = f"Scoring the winner on {len(rows):,} samples"
        for chunk, images in with_progress(found, len(rows), message, lambda each: len(each[0])):
            yield chunk, list(map(self.predictor.item, images, shapes[chunk].tolist()))


class ClassEvaluator(ImageEvaluator[IP, D]):
    """Scores a winner that has classes, on a data set whose `classes` may be others."""

    match: ClassMatch
    """The data's classes as the winner's, which `score` sets before it calls `measure`."""

    @abstractmethod
    def class_counts(self, dataset: D, rows: Rows) -> np.ndarray:
        """Return how often each of the data's classes occurs in `rows`."""

    def known_rows(self, dataset: D, rows: Rows) -> Rows:
        """Return those of `rows` that are scored, now that the classes have been matched."""
        return rows

    def score(self, dataset: D, rows: Rows) -> Evaluation:
        counts = self.class_counts(dataset, rows)
        self.match = ClassMatch.of(cast(Any, dataset).classes, counts, self.config["classes"])
        return self.match.annotate(super().score(dataset, self.known_rows(dataset, rows)))
