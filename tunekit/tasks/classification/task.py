"""Classification outside its trials: its data in words, its checks, and its `init` spec."""

import logging
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from tunekit.data.cache import cache_folder
from tunekit.data.files import some
from tunekit.data.formats.listing import ImageListing
from tunekit.data.splits import used_rows
from tunekit.models.portfolio import REFERENCE_SIZE
from tunekit.plurals import counted
from tunekit.spec.document import Document
from tunekit.spec.model import Spec
from tunekit.spec.references import Reference
from tunekit.tasks.base.description import by_frequency, imbalance, split_sizes
from tunekit.tasks.base.guessing import Guesses, guessed_classes, guessed_tags
from tunekit.tasks.base.images import ImageTask, with_pixels
from tunekit.tasks.base.settings import AUTO, Conflicts, is_automatic
from tunekit.tasks.base.task import Prepared
from tunekit.tasks.base.template import SpecDraft
from tunekit.tasks.classification.auto_space import (
    as_a_training,
    auto_space,
    can_probe,
    has_only_probes,
    is_known_to_work,
)
from tunekit.tasks.classification.costs import DataShape
from tunekit.tasks.classification.data import Dataset, lists_tags, open_dataset, read_listing
from tunekit.tasks.classification.planner import ClassificationPlanner
from tunekit.tasks.classification.settings import (
    ClassificationData,
    ClassificationParams,
    SearchData,
    TrialSettings,
)

logger = logging.getLogger(__name__)

_SPACE = """\
backbone: auto  # the stages race pretrained backbones; or name any timm models
# image_size: 224  # the stages choose these three too, unless they are given
# freeze: all
# augment: light
balanced: {balanced}
batch_size: {batch_size}  # this and the rest are for fine-tuning
lr: {{loguniform: [1e-4, 1e-2], default: 3e-4}}  # `tunekit lr-find` suggests a range
warmup_epochs: {{uniform: [0.2, 1], default: 0.5}}
label_smoothing: {{uniform: [0, 0.2], default: 0.05}}
optimizer:  # a choice over a mapping is a branch, with settings of its own
  choice:
    adamw: {{weight_decay: {{loguniform: [1e-3, 0.3], default: 0.05}}}}
"""
_BALANCED = "{choice: [false, true], default: true}  # the classes are uneven"
_NOT_BALANCED = "false  # true draws every class equally often"
_STAGED_DATA = {
    "max_val_size": "2500  # of a large data set, the rest is trained on",
    "folds": "auto  # a small data set is cross-validated",
}
_IMBALANCED = 3
"""The ratio of the largest class to the smallest from which balanced sampling is worth a try."""
_CLASS_METRICS, _TAG_METRICS = ("acc1", "acc5"), ("map", "micro_f1", "ap/")
"""The beginnings of the names of the metrics that only classes have, and that only tags have."""


class ClassificationTask(ImageTask[ClassificationData, Dataset]):
    """One class for each image, or any number of tags."""

    name = "classification"
    sample = "a built-in sample of digits"
    trial_settings = TrialSettings
    predict_options = ("pictures", "uncertainty", "threshold")
    predict_outputs = ("predictions.csv", "pictures")
    exports_on_demand = True
    data_keys = ("format", "image_column", "label_column", "labels", "class_level")

    _listed: tuple[Document, ImageListing] | None = None
    """The listing that chose a spec's metric, which is kept until that spec's data is loaded."""

    def reads_data(self, spec: Spec) -> bool:
        return "files" in spec.space.extremes("dataset")

    @property
    def trainer(self) -> Reference:
        return Reference(f"{self.package}.trainer", "Trainer")

    def with_default_metric(self, spec: Spec) -> Spec:
        if spec.search.metric or spec.search.objectives:
            return spec
        data = cast(SearchData, spec.data)
        has_tags = data.labels == "tags"
        if data.labels == "auto" and data.path and self.reads_data(spec):
            listing = read_listing(Path(data.path), data)
            self._listed, has_tags = (spec.document, listing), lists_tags(listing)
        return replace(spec, goal=replace(spec.goal, metric="map")) if has_tags else spec

    def load_data(self, spec: Spec) -> Dataset:
        listed, self._listed = self._listed, None
        listing = listed[1] if listed and listed[0] is spec.document else None
        data, side = cast(SearchData, spec.data), self.stored_side(spec.space)
        return with_pixels(open_dataset(data, side, spec.search.seed, cache_folder(), listing))

    def load_and_check(self, spec: Spec) -> Dataset | None:
        dataset = super().load_and_check(spec)
        has_tags = dataset.has_tags if dataset else cast(SearchData, spec.data).labels == "tags"
        for path, message in _metric_conflicts(spec, has_tags):
            spec.document.complain(path, message)
        return dataset

    def has_defaults(self, spec: Spec) -> bool:
        return is_automatic(spec) or cast(SearchData, spec.data).folds == AUTO

    def defaults(self, spec: Spec, has_gpu: bool) -> dict[str, Any]:
        return auto_space(spec, has_gpu) if is_automatic(spec) else {}

    def with_defaults(self, spec: Spec, defaults: Mapping[str, Any]) -> Spec:
        spec = super().with_defaults(spec, defaults)
        if spec.search.try_first and self.has_stages(spec):
            given = [as_a_training(each, spec.space) for each in spec.search.try_first]
            spec = replace(spec, search=spec.search.model_copy(update={"try_first": given}))
        if cast(SearchData, spec.data).folds == AUTO and not can_probe(spec.space):  # Not cheap.
            spec = replace(spec, data=spec.data.model_copy(update={"folds": None}))
        return spec

    def has_stages(self, spec: Spec) -> bool:
        return spec.search.scheduler == "stages" and can_probe(spec.space)

    def check_models(self, spec: Spec, dataset: Dataset | None) -> None:
        if is_known_to_work(spec.space):  # Loading torch and each model would take seconds.
            spec.document.raise_problems()
        else:
            super().check_models(spec, dataset)

    def publish(self, spec: Spec, dataset: Dataset | None) -> Prepared:
        prepared = super().publish(spec, dataset)
        if spec.space.parts("dataset"):  # Its trials need the files, and not only the store.
            return replace(prepared, stores=())
        assert dataset is not None
        if self.has_stages(spec):
            prepared = replace(prepared, planner=_planner(spec, dataset))
        return prepared.in_folds(dataset.fold_count)

    def summarise(self, dataset: Dataset) -> Iterator[str]:
        classes = dataset.classes
        kinds = f"in {len(classes)} classes"
        if dataset.has_tags:
            kinds = f"with {counted(len(classes), 'tag')}"
        yield f"{split_sizes(dataset.splits)} images {kinds}: {some(classes)}"
        if count := dataset.fold_count:
            yield f"Train and val are cross-validated together, in {count} folds"

    def describe_labels(self, dataset: Dataset) -> dict[str, str]:
        counts = _class_counts(dataset)
        if dataset.has_tags:
            each = dataset.labels[used_rows(dataset.splits)].sum(axis=1)
            span = f"{each.min()} to {each.max()} tags, mean {each.mean():.1f}"
            return {"Tags": by_frequency(dataset.classes, counts), "Per image": span}
        remedy = "space.balanced=true and search.metric=macro_f1"
        return {
            "Classes": by_frequency(dataset.classes, counts),
            "Imbalance": imbalance(counts, _IMBALANCED, remedy),
        }

    def guesses(self, dataset: Dataset) -> Guesses:
        scored = dataset.splits["val"] if dataset.folds is None else dataset.folds >= 0
        return (guessed_tags if dataset.has_tags else guessed_classes)(dataset.labels[scored])

    def data_conflicts(self, spec: Spec, dataset: Dataset) -> Conflicts:
        if has_only_probes(spec.space) and ("search", "epochs") in spec.document.overridden:
            logger.warning("A fitted head has no epochs; to fine-tune too, add space.freeze=67%")
        if spec.goal.metric != "acc5" or dataset.has_tags or len(dataset.classes) > 5:
            return
        if spec.goal.metrics == ["acc5"] and spec.space != spec.space.at_defaults():
            message = "no setting can change acc5, which is 1 with five classes or fewer; take acc1"
            yield ("search", "metric"), message
        else:  # There is something else to rank trials by, or nothing to rank.
            logger.warning("With five classes or fewer, acc5 is 1 for every trial")

    def cost_class(self, params: ClassificationParams) -> Hashable:
        model = repr(params.model), params.backbone, params.freeze
        sizes = round(params.image_size / 16), params.batch_size.bit_length() // 2
        return *model, *sizes, params.varies_images(), params.dataset.name

    def draft_spec(self, data: ClassificationData, has_gpu: bool) -> SpecDraft:
        dataset = self.load_for_init(data, REFERENCE_SIZE)
        counts = _class_counts(dataset)
        is_uneven = not dataset.has_tags and counts.max() >= _IMBALANCED * counts.min()
        metric = f"{'macro_f1' if is_uneven else 'acc1'}  # acc1, acc5, macro_f1 or val_loss"
        if dataset.has_tags:
            metric = "map  # map, macro_f1, micro_f1 or val_loss"
        space = _SPACE.format(
            balanced=_BALANCED if is_uneven else _NOT_BALANCED,
            batch_size=16 if len(dataset.splits["train"]) < 500 else 32,
        )
        given = data.model_dump(exclude_defaults=True)
        return SpecDraft(
            facts=self.describe(dataset),
            preview=self.preview(dataset),
            space=space,
            metric=metric,
            splits=dataset.splits,
            data_lines=[f"{key}: {text}" for key, text in _STAGED_DATA.items() if key not in given],
            search_lines=["scheduler: stages  # fit heads first, and fine-tune if there is time"],
            group="patient  # a column or path pattern",
        )


def _metric_conflicts(spec: Spec, has_tags: bool) -> Conflicts:
    """Yield the metrics of the goal that only the other kind of label has."""
    if spec.space.parts("metric") or spec.space.parts("hooks"):  # They may report any name.
        return
    others = _CLASS_METRICS if has_tags else _TAG_METRICS
    reason = "is for tags, and these images have one class each; take acc1 or macro_f1"
    if has_tags:
        reason = (
            "is for images with one class each. These are read as having tags, whose scores cannot "
            "be mixed with those of classes; take map or macro_f1, or add data.labels=classes"
        )
    key = "objectives" if spec.search.objectives else "metric"
    keys = {each.metric: "constraints" for each in spec.goal.constraints}
    for name, where in (keys | {each.metric: key for each in spec.goal.objectives}).items():
        if name.startswith(others):
            yield ("search", where), f"{name} {reason}"


def _planner(spec: Spec, dataset: Dataset) -> ClassificationPlanner:
    splits = dataset.at_fold(0).splits if dataset.fold_count else dataset.splits
    shape = DataShape(
        sizes={name: len(rows) for name, rows in splits.items()},
        classes=len(dataset.classes),
        side=int(np.median(dataset.store.original_shapes()[splits["train"]].min(axis=1))),
        folds=dataset.fold_count,
        epoch_size=spec.search.epoch_size,
    )
    return ClassificationPlanner(spec.space, spec.goal, shape, spec.search.epochs)


def _class_counts(dataset: Dataset) -> np.ndarray:
    return dataset.counts(used_rows(dataset.splits))


TASK = ClassificationTask()
