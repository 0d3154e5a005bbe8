"""Classification outside its trials: its data in words, its checks, and its `init` spec."""

import logging
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from tunekit.data.files import some
from tunekit.data.splits import used_rows
from tunekit.models.portfolio import REFERENCE_SIZE
from tunekit.spec.model import Spec
from tunekit.spec.references import Reference
from tunekit.tasks.base.description import by_frequency, imbalance, split_sizes
from tunekit.tasks.base.images import ImageTask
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
from tunekit.tasks.classification.data import Dataset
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


class ClassificationTask(ImageTask[ClassificationData, Dataset]):
    """One class for each image."""

    name = "classification"
    sample = "a built-in sample of digits"
    trial_settings = TrialSettings
    predict_options = ("pictures", "uncertainty")
    predict_outputs = ("predictions.csv", "pictures")
    exports_on_demand = True
    data_keys = ("format", "image_column", "label_column")

    def reads_data(self, spec: Spec) -> bool:
        return "files" in spec.space.extremes("dataset")

    @property
    def trainer(self) -> Reference:
        return Reference(f"{self.package}.trainer", "Trainer")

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
        yield f"{split_sizes(dataset.splits)} images in {len(classes)} classes: {some(classes)}"
        if count := dataset.fold_count:
            yield f"Train and val are cross-validated together, in {count} folds"

    def describe_labels(self, dataset: Dataset) -> dict[str, str]:
        counts = _class_counts(dataset)
        remedy = "space.balanced=true and search.metric=macro_f1"
        return {
            "Classes": by_frequency(dataset.classes, counts),
            "Imbalance": imbalance(counts, _IMBALANCED, remedy),
        }

    def data_conflicts(self, spec: Spec, dataset: Dataset) -> Conflicts:
        if has_only_probes(spec.space) and ("search", "epochs") in spec.document.overridden:
            logger.warning("A fitted head has no epochs; to fine-tune too, add space.freeze=67%")
        if spec.goal.metric != "acc5" or len(dataset.classes) > 5:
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
        is_uneven = counts.max() >= _IMBALANCED * counts.min()
        space = _SPACE.format(
            balanced=_BALANCED if is_uneven else _NOT_BALANCED,
            batch_size=16 if len(dataset.splits["train"]) < 500 else 32,
        )
        given = data.model_dump(exclude_defaults=True)
        return SpecDraft(
            facts=self.describe(dataset),
            space=space,
            metric=f"{'macro_f1' if is_uneven else 'acc1'}  # acc1, acc5, macro_f1 or val_loss",
            splits=dataset.splits,
            data_lines=[f"{key}: {text}" for key, text in _STAGED_DATA.items() if key not in given],
            search_lines=["scheduler: stages  # fit heads first, and fine-tune if there is time"],
            group="patient  # a column or path pattern",
        )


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
    return np.bincount(dataset.labels[used_rows(dataset.splits)])


TASK = ClassificationTask()
