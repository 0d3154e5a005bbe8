"""What `evaluate` asks of a task, and the steps that are alike for all."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from tunekit.contract import Metrics
from tunekit.data.cache import cache_folder
from tunekit.data.files import comparable, some
from tunekit.data.splits import Codes, Rows, Splits, used_rows
from tunekit.errors import UserError
from tunekit.progress import with_progress
from tunekit.spec.sections import DataSettings
from tunekit.spec.settings import Part
from tunekit.tasks.base.settings import DatasetKey
from tunekit.tasks.dense.batches import Store
from tunekit.training.module import as_metrics
from tunekit.training.parts import Parts, short_name
from tunekit.training.sampling import limit_splits

logger = logging.getLogger(__name__)

UNKNOWN = -1


class Labelled(Protocol):
    @property
    def splits(self) -> Splits: ...

    def publish(self) -> DatasetKey: ...


D = TypeVar("D", bound=Labelled)
S = TypeVar("S", bound=DataSettings)


@dataclass(frozen=True)
class Evaluation:
    metrics: Metrics
    count: int
    skipped: Sequence[str] = ()
    """Each with the reason."""
    unknown_classes: Sequence[str] = ()
    """The data's, which the winner lacks. They are not scored."""
    absent_classes: Sequence[str] = ()
    """The winner's, which the data lacks."""
    digests: Codes | None = None
    """Of what was scored, as in a `Membership`."""


@dataclass(frozen=True, kw_only=True)
class EvaluateRequest(Generic[S]):
    data: S
    config: Mapping[str, Any]
    """The winner's `model.json`."""
    params: Mapping[str, Any]
    training: Mapping[str, Any]
    seed: int | None
    """That of the search's splits, if `data` is the search's own. Then only `val` is scored."""
    split: str | None = None
    """Of other data, the only one to score."""
    parts: Parts = field(default_factory=lambda: Parts([str(Path.cwd())]))

    def open(
        self, split_up: Callable[[S, int, int, Path], D], as_given: Callable[[S, int, Path], D]
    ) -> tuple[D, Rows]:
        """The data set, and the rows to score."""
        side, cache = self.config["decoded_side"], cache_folder()
        if self.seed is None:
            dataset = as_given(self.data, side, cache)
            return dataset, self.rows_in(dataset.splits)
        dataset = split_up(self.data, side, self.seed, cache)
        return dataset, self.validation_rows(dataset)

    def rows_in(self, splits: Splits) -> Rows:
        rows = splits[self.split] if self.split else np.sort(used_rows(splits))
        if not len(rows):
            raise UserError(f"{self.data.path} has no {self.split} split")
        return rows

    def validation_rows(self, dataset: Labelled) -> Rows:
        if dataset.publish().fingerprint != self.config["data"]:
            raise UserError(
                "the data has changed since the search, so its validation split is no longer "
                "known; give other labelled data with --data"
            )
        return limit_splits(dataset.splits, getattr(self.data, "val_limit", None))["val"]

    def own_metrics(self, *arguments: Any, **offered: Any) -> Metrics:
        """Those of a `metric` part, if the winner has one and its code is still in its place."""
        if not self.has_own("metric"):
            return {}
        part = Part(**self.params["metric"])
        try:
            metric = self.parts.callable(part, **offered)
        except (ImportError, OSError) as error:
            logger.warning("The metric %s is left out: %s", part.name, error)
            return {}
        return as_metrics(metric(*arguments), short_name(part))

    def has_own(self, kind: str) -> bool:
        chosen = self.params.get(kind)
        return isinstance(chosen, Mapping) and ":" in chosen["name"]


@dataclass(frozen=True)
class Match:
    """Classes are matched by name, and by that without regard to case if it is not found."""

    codes: Codes
    """For each of the data's classes, its place among the winner's, or `UNKNOWN`."""
    unknown: list[str]
    absent: list[str]

    @classmethod
    def of(cls, found: Sequence[str], counts: np.ndarray, known: Sequence[str]) -> "Match":
        """`counts` says how often each of `found` occurs."""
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

    def marks(
        self, metrics: Metrics, count: int, skipped: Sequence[str], digests: Codes | None = None
    ) -> Evaluation:
        return Evaluation(metrics, count, skipped, self.unknown, self.absent, digests)


def stored_items(
    store: Store, rows: Rows, item: Callable[[np.ndarray, Any], Any], at_once: int
) -> Iterator[tuple[Rows, list[Any]]]:
    """Some of `rows` at a time, with `item(pixels, original shape)` for each."""
    chunks, shapes = np.split(rows, range(at_once, len(rows), at_once)), store.original_shapes()
    found = zip(chunks, store.read(chunks), strict=True)
    message = f"Scoring the winner on {len(rows):,} samples"
    for chunk, images in with_progress(found, len(rows), message, lambda each: len(each[0])):
        yield chunk, list(map(item, images, shapes[chunk].tolist()))
