"""Active learning outside its trials: its checks, its defaults, and its `init` spec.

The data and the model are those of classification or of segmentation, as `data.task` says.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from tunekit.data.cache import cache_folder
from tunekit.data.formats.listing import ImageListing
from tunekit.data.store import ImageStore, usual_side
from tunekit.errors import UserError
from tunekit.models.portfolio import USUAL_SECONDS, affordable_backbone
from tunekit.spec.model import Spec
from tunekit.tasks.active_learning.settings import (
    RANDOM_RUNS,
    ActiveData,
    ActiveParams,
    TrialSettings,
    model_conflicts,
)
from tunekit.tasks.base.guessing import Guesses
from tunekit.tasks.base.images import ImageTask
from tunekit.tasks.base.settings import BACKBONE_KEYS, TRUNK_RATE_KEYS, Conflicts, refuse_conflicts
from tunekit.tasks.base.task import Prepared
from tunekit.tasks.base.template import SpecDraft
from tunekit.tasks.classification.data import Dataset as ClassificationDataset
from tunekit.tasks.classification.data import data_path, lists_tags, read_listing
from tunekit.tasks.classification.task import ClassificationTask
from tunekit.tasks.segmentation.task import SegmentationTask

_SPACE = """\
heuristic:
  choice:
    typicality: {{}}
    margin: &drawn  # the highest scores, or a draw in which they are likelier
      sampling: {{choice: [top, power]}}
    bald: *drawn
    entropy: *drawn
    coreset: {{}}
round_size: {{choice: [{round_size}, {twice}]}}  # the labels between two trainings
dropout: {{uniform: [0.1, 0.6], default: 0.3}}  # for training, and for the passes
passes: 20  # of Monte Carlo dropout
pool_size: 4000  # a round scores a sample of this many; null scores all
{model}
lr: {{loguniform: [3e-4, 1e-2], default: {lr}}}  # `tunekit lr-find` suggests a range
"""
_REMARKS = {
    "backbone": "any timm model; `checkpoint: FILE` loads an encoder of your own",
    "freeze": "a frozen trunk runs once for all rounds and trials",
    "round_epochs": "each round trains this long, from the first weights",
    "min_batches": "in an epoch, however few the labels",
}
_BUDGET_KEYS = ("first_labels", "label_budget")
_SMALL_IMAGE, _LEAST_SIDE = 48, 16

_PHOTOS = {False: (128, "resnet18.a1_in1k"), True: (224, "resnet50.a1_in1k")}
"""The largest side and the backbone for photos, by whether there is a GPU, if the spec gives any
of `_NOT_FOR_THE_PORTFOLIO`."""
_NOT_FOR_THE_PORTFOLIO = (*BACKBONE_KEYS, *TRUNK_RATE_KEYS, "reset", "augment", "transform")
_SEGMENTED_SIDE = {False: 192, True: 512}
"""The largest side for segmenting, by whether there is a GPU."""

_CLASSIFICATION = ClassificationTask()
_SEGMENTATION = SegmentationTask(imbalance_remedy="a loss with dice")


class ActiveLearningTask(ImageTask[ActiveData, Any]):
    """A labelling campaign, simulated on labelled data."""

    name = "active_learning"
    sample = "the built-in sample for {data.task}"
    trial_settings = TrialSettings
    no_training_on_val = "a campaign learns from the labels that it asks for, and not --with-val"

    def prepare(self, spec: Spec) -> Prepared:
        data, steps = spec.data, spec.search.epochs
        assert isinstance(data, ActiveData)
        refuse_conflicts(spec, model_conflicts(spec.space, data))
        dataset = self.load_and_check(spec)
        assert dataset is not None
        self.check_models(spec, dataset)
        pool = len(dataset.splits["train"])
        labels = f"from {data.first_labels:,} to {data.label_budget:,} labels of {pool:,}"
        return replace(
            self.publish(spec, dataset),
            describe=lambda: self.describe(dataset) | {"Campaign": f"{labels}, in {steps} steps"},
            delivery_epochs=(1 + RANDOM_RUNS) * steps,
        )

    def open_dataset(self, data: ActiveData, side: int, seed: int, cache: Path) -> Any:
        dataset = model_task(data).open_dataset(data, side, seed, cache)
        if not isinstance(dataset.store, ImageStore):
            raise UserError(f"{data.path} holds volumes, and active learning takes images")
        return dataset

    def summarise(self, dataset: Any) -> Iterator[str]:
        return task_of(dataset).summarise(dataset)

    def describe_labels(self, dataset: Any) -> dict[str, str]:
        return task_of(dataset).describe_labels(dataset)

    def describe_sizes(self, dataset: Any) -> str:
        return task_of(dataset).describe_sizes(dataset)

    def guesses(self, dataset: Any) -> Guesses:
        return task_of(dataset).guesses(dataset)

    def stores(self, dataset: Any) -> Sequence[Any]:
        return task_of(dataset).stores(dataset)

    def check_parts(self, spec: Spec) -> None:
        model_task(cast(ActiveData, spec.data)).check_parts(spec)

    def check_models(self, spec: Spec, dataset: Any) -> None:
        task_of(dataset).check_models(spec, dataset)

    def data_conflicts(self, spec: Spec, dataset: Any) -> Conflicts:
        assert isinstance(spec.data, ActiveData)
        if (budget := spec.data.label_budget) > (pool := len(dataset.splits["train"])):
            message = f"{budget:,} is more than the {pool:,} images of the train split"
            yield ("data", "label_budget"), message

    def cost_class(self, params: ActiveParams) -> Hashable:
        model = repr(params.model), params.backbone, params.freeze, round(params.image_size / 16)
        steps = params.round_epochs * params.min_batches * params.batch_size
        rounds = params.round_size.bit_length() if params.heuristic.name != "random" else None
        return *model, params.augment != "none", steps.bit_length(), rounds

    def defaults(self, spec: Spec, has_gpu: bool) -> dict[str, Any]:
        """Return defaults that fit, without undoing what `spec` says of its model."""
        assert isinstance(spec.data, ActiveData)
        given = spec.document.data.get("space") or {}
        models = spec.space.extremes("model") if "model" in given else []
        if not models and given.keys() & {*BACKBONE_KEYS, "freeze"}:
            models = ["timm"]
        is_frozen = "freeze" not in given or spec.space.extremes("freeze") == ["all"]
        is_open = is_frozen and given.keys().isdisjoint(_NOT_FOR_THE_PORTFOLIO)
        seconds = (spec.search.time or USUAL_SECONDS) if is_open else None
        chosen = _fitted_settings(spec.data, has_gpu, models, seconds)
        if spec.data.task == "classification" and spec.space.extremes("freeze") == ["all"]:
            chosen.pop("augment", None)  # With it, the trunk would run on every step.
        if "loss" in given:
            chosen.pop("label_smoothing", None)
        if given.keys() & TRUNK_RATE_KEYS or spec.space.extremes("reset") == ["head"]:
            chosen.pop("freeze", None)
        if models and all(model == "cnn" or ":" in model for model in models):
            chosen = {
                key: value for key, value in chosen.items() if key not in ("backbone", "width")
            }
        return chosen

    def draft_spec(self, data: ActiveData, has_gpu: bool) -> SpecDraft:
        chosen = _fitted_settings(data, has_gpu, [], USUAL_SECONDS)
        lr = chosen.pop("lr")
        dataset = self.load_for_init(data, chosen["image_size"])
        budget = min(data.label_budget, len(dataset.splits["train"]))
        first = min(data.first_labels, max(2, budget // 2))
        steps = max(1, min(9, budget - first))
        round_size = max(1, round((budget - first) / steps / 2))
        model = "\n".join(
            f"{key}: {value}  # {_REMARKS[key]}" if key in _REMARKS else f"{key}: {value}"
            for key, value in chosen.items()
        )
        facts = self.describe(dataset)
        return SpecDraft(
            facts={heading: facts[heading] for heading in ("Images", "Classes", "Sizes")},
            preview=self.preview(dataset),
            space=_SPACE.format(round_size=round_size, twice=2 * round_size, model=model, lr=lr),
            metric="label_auc  # the area under the curve of validation accuracy against labels",
            epochs=f"{steps}  # equal shares of the budget, "
            "after each of which trials are compared",
            time="30m",
            data=data.model_copy(update={key: getattr(ActiveData(), key) for key in _BUDGET_KEYS}),
            data_lines=[
                f"first_labels: {first}  # drawn at random, and the same for all trials",
                f"label_budget: {budget}  # with the first ones",
            ],
            subject="a campaign",
        )


def model_task(data: ActiveData) -> ImageTask[Any, Any]:
    """Return the task whose data is labelled, and whose model is trained and exported."""
    return _CLASSIFICATION if data.task == "classification" else _SEGMENTATION


def refuse_tags(listing: ImageListing) -> None:
    """Raise `UserError` if the images have tags, since the heuristics compare classes."""
    if lists_tags(listing):
        raise UserError(
            "the images have tags, and active learning takes one class for each image. "
            "The task classification learns tags; data.labels=classes takes each cell as one class"
        )


def task_of(dataset: Any) -> ImageTask[Any, Any]:
    """Return the task that `dataset` belongs to."""
    return _CLASSIFICATION if isinstance(dataset, ClassificationDataset) else _SEGMENTATION


def _fitted_settings(
    data: ActiveData, has_gpu: bool, models: list[str], seconds: float | None
) -> dict[str, Any]:
    """Return settings that fit the machine and the data. `models` are those that a spec gives.

    With the `seconds` of the search, photos get a backbone from the portfolio.
    """
    if data.task == "segmentation":
        chosen = _SEGMENTATION.fitted_settings(data, has_gpu)
        size = min(chosen.get("image_size", _LEAST_SIDE), _SEGMENTED_SIDE[has_gpu])
        trunk = {key: chosen[key] for key in chosen.keys() & {"backbone", "width"}}
        schedule = {"batch_size": 8, "lr": 2e-3, "round_epochs": 5, "min_batches": 8}
        return {"model": "fpn", **trunk, "image_size": size, "augment": "light", **schedule}
    try:
        listing = read_listing(data_path(data, cache_folder()), data, unlabelled=True)
        usual = usual_side(listing)
    except UserError as error:
        hint = ". For images with masks, add data.task=segmentation"
        raise UserError(f"{error}{hint if Path(data.path or '').is_dir() else ''}") from None
    refuse_tags(listing)
    most, backbone = _PHOTOS[has_gpu]
    training = {"lr": 5e-3, "label_smoothing": 0.1, "round_epochs": 10}
    size = min(most, max(_LEAST_SIDE, usual))
    if usual >= _SMALL_IMAGE and models in ([], ["timm"]):
        if seconds:
            backbone, size = affordable_backbone(len(listing.table), usual, seconds, has_gpu)
            training["lr"] = 1e-3  # Their features are larger than a ResNet's.
        trunk = {"model": "timm", "backbone": backbone, "freeze": "all", "image_size": size}
        return trunk | training | {"min_batches": 8}
    # ImageNet's late features say little about tiny images.
    model = {"model": models[0] if models == ["timm"] else "cnn", "image_size": size}
    return model | training | {"min_batches": 20, "augment": "affine"}


TASK = ActiveLearningTask()
