"""A detector with its data: how it is built, trained, scored and exported."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torchvision import tv_tensors
from torchvision.models import get_model, get_model_weights

from tunekit.contract import Metrics
from tunekit.data.feeding import to_device
from tunekit.data.formats.shapes.geometry import PLAIN
from tunekit.data.splits import Rows
from tunekit.data.views import Layout
from tunekit.export.mlmodel import NUMBER, TEXT, list_of
from tunekit.export.packaging import ExportInfo, example_image
from tunekit.models.backbones import BackboneConfig, MissingWeights, for_bands
from tunekit.models.checks import Problems, freeze_problems
from tunekit.models.freezing import find_module
from tunekit.spec.model import Spec
from tunekit.spec.settings import Part
from tunekit.spec.space import Group
from tunekit.tasks.base.module import BuiltModel, bands_of
from tunekit.tasks.base.settings import AUTO, refuse_conflicts
from tunekit.tasks.dense.geometry import scaled_shape
from tunekit.tasks.dense.module import (
    DenseModule,
    stack_transformed,
    trunk_problems,
)
from tunekit.tasks.dense.trainer import DenseTrainer
from tunekit.tasks.detection.data import Dataset
from tunekit.tasks.detection.inference import in_own_pixels
from tunekit.tasks.detection.metrics import Found, Matching, Outcome, best_threshold, measure
from tunekit.tasks.detection.model import Detector, Objects, build_network, fit_anchors
from tunekit.tasks.detection.pretrained import LIBRARY, load_pretrained
from tunekit.tasks.detection.settings import (
    CocoDetector,
    DetectionParams,
    Transformers,
    TrialSettings,
    is_on_timm,
)
from tunekit.tasks.detection.task import TASK
from tunekit.training.module import Terms, as_terms
from tunekit.training.settings import branch_extremes

_LEAST_DETECTIONS = 100
_PROBE_WITH_QUERIES = (1, 3, 192, 256)
"""RT-DETR needs an image that has a position for each of its queries."""
_OUTPUTS = {"boxes": list_of(list_of(NUMBER)), "labels": list_of(TEXT), "scores": list_of(NUMBER)}


class Batch(NamedTuple):
    """Images, as (batch, bands, height, width) and from 0 to 255, with the true objects in each."""

    images: Tensor
    targets: list[Objects]
    maps: Sequence[Tensor] = ()
    """What a frozen trunk makes of the images, if that is cached."""


class DetectionModule(DenseModule[DetectionParams, Dataset, Detector]):
    """A detector on a timm trunk, one with torchvision's COCO weights, or the user's own."""

    settings: TrialSettings
    _chosen_threshold: float | None = None
    """With `score_threshold: auto`, the one that was best when validation was last scored."""

    @property
    def fill(self) -> Sequence[float]:
        return for_bands((124.0, 116.0, 104.0), self.bands)

    @property
    def matching(self) -> Matching:
        """When a predicted box counts as a true one, for the three errors."""
        threshold = self.params.score_threshold
        if threshold == AUTO and self._chosen_threshold is None:
            self.evaluate("val")
        least = cast(float, self._chosen_threshold if threshold == AUTO else threshold)
        return Matching(len(self.dataset.classes), self.settings.training.iou_threshold, least)

    @classmethod
    def model_arguments(cls, dataset: Dataset, params: Mapping[str, Any]) -> dict[str, Any]:
        return {"num_classes": len(dataset.classes) + 1, "image_size": params["image_size"]}

    @classmethod
    def check_models(cls, spec: Spec, dataset: Dataset | None) -> None:
        if (bands := bands_of(dataset)) != 3:
            whole = [n for n in spec.space.extremes("model") if ":" not in n and not is_on_timm(n)]
            remedy = f"the data has {bands} bands; use light, fcos, retinanet or faster_rcnn"
            refuse_conflicts(
                spec,
                ((("space", "model"), f"{name} takes only RGB, and {remedy}") for name in whole),
            )
        super().check_models(spec, dataset)

    @classmethod
    def model_problems(cls, spec: Spec) -> Problems:
        models = [name for name in spec.space.extremes("model") if ":" not in name]
        if any(map(is_on_timm, models)):
            yield from trunk_problems(spec)
        for name in models:
            if name == LIBRARY:
                yield from _transformers_problems(spec.space)
            elif not is_on_timm(name):
                yield from _coco_problems(name, spec.space)

    def build_model(self) -> BuiltModel[Detector]:
        params, dataset = self.params, self.dataset
        boxes = dataset.boxes.plain_in(dataset.splits["train"])
        config = params.model_dump(include={"model", "image_size", "nms_iou", "score_threshold"})
        config |= {"crop_size": params.crop_size, "tile_overlap": params.tile_overlap}
        config |= {"classes": dataset.classes, "ids": dataset.ids}
        config["most"] = max(_LEAST_DETECTIONS, int(np.bincount(boxes.rows).max()))
        trunk, norms, probe = None, [], self.probe_shape
        if isinstance(params.model, Part):
            network = self.build_own_model(params.model)
        elif isinstance(params.model, Transformers):
            whole, described = load_pretrained(params.model.source, dataset.classes)
            network = build_network(config := config | described, whole)
            trunk, probe = _backbone_of(whole), _PROBE_WITH_QUERIES
        elif isinstance(params.model, CocoDetector):
            config |= {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
            network = build_network(config, None)
            _load_coco_weights(network, params.model.name)
            trunk = network.backbone.body
            # These were trained with fixed statistics, which small batches would upset.
            norms = [layer for layer in trunk.modules() if isinstance(layer, nn.BatchNorm2d)]
        else:
            backbone = self.load_backbone(BackboneConfig.of(params, any_size=True))
            shapes, places = np.unique(dataset.store.original_shapes(), axis=0, return_inverse=True)
            scales = np.array([scaled_shape(s, params.image_size) / s for s in shapes.clip(1)])
            config["anchors"] = fit_anchors(boxes.sides() * scales[places[boxes.rows], ::-1])
            config |= {"backbone": backbone.arguments, "width": params.width}
            config |= {"mean": backbone.mean, "std": backbone.std}
            if backbone.licence:
                config["licence"] = backbone.licence
            trunk = backbone.copy()
            network = build_network(config, trunk)
            if params.model.name == "light":
                network.to(memory_format=torch.channels_last)
        return BuiltModel(Detector(network, config), config, trunk, network, probe, norms)

    def batches(self, rows: Sequence[Rows], plain: bool = False) -> Iterator[Batch]:
        for loaded in self.image_batches(rows, plain):
            layout, shapes = Layout.of(loaded.views), self.loader.originals[loaded.rows]
            corners, codes, counts = self.dataset.boxes.seen_in(loaded.rows, layout, shapes)
            boxes = to_device(corners, self.device).split(counts)
            labels = to_device(codes, self.device).split(counts)
            targets = [{"boxes": b, "labels": n} for b, n in zip(boxes, labels, strict=True)]
            batch = Batch(loaded.images, targets, loaded.maps)
            yield self._transformed(batch) if self.own_transform and not plain else batch

    def losses(self, batch: Batch) -> Terms:
        with self.using_maps(batch.maps):
            terms = as_terms(self.model(batch.images, batch.targets), "the model")
        return {name.removeprefix("loss_"): term for name, term in terms.items()}

    def outcomes(self, rows: Rows) -> dict[int, Outcome]:
        """Return the true and the predicted boxes by row, in the pixels of the original images."""
        found = {}
        for loaded, run in self.scoring_batches(rows):
            by_image = self.model.tiled(loaded.images, self.eval_batch_size, run)
            for row, objects in zip(loaded.rows.tolist(), by_image, strict=True):
                predicted = in_own_pixels(
                    objects, loaded.images.shape[2:], self.loader.originals[row]
                )
                found[row] = self.dataset.boxes.of(row), Found(*predicted[:3])
        return dict(sorted(found.items()))

    def evaluate(self, split: str) -> Metrics:
        rows = self.ranks.part(self.splits[split])
        outcomes = self.ranks.gathered(list(self.outcomes(rows).values()) if len(rows) else [])
        chosen = {}
        if split == "val" and self.params.score_threshold == AUTO:
            self._chosen_threshold = best_threshold(outcomes, self.settings.training.iou_threshold)
            chosen = {"score_threshold": self._chosen_threshold}
        scores = measure(outcomes, self.dataset.classes, self.matching) | chosen
        return scores | (self.own_metrics(*as_objects(outcomes)) if self.own_metric else {})

    def choose_on_validation(self) -> dict[str, str]:
        if self.params.score_threshold != AUTO:
            return {}
        self.config["score_threshold"] = least = self.matching.least_score
        self.model.score_threshold = least
        return {"Threshold": f"boxes count from a score of {least:g}, chosen on the val split"}

    def one_inference(self) -> Callable[[], object]:
        return partial(self.model.tiled, self.first_image())

    def export_info(self) -> ExportInfo:
        config = {"batch_size": self.eval_batch_size}
        row = self.dataset.boxes.plain_in(self.splits["train"]).rows[:1]
        image = next(self.loader.whole(row, pixels=1)).images[0]
        tile = image[:, *self.loader.tiles(row)[0].window].cpu()
        return ExportInfo(
            config=config,
            example=example_image(self.bands),
            outputs=_OUTPUTS,
            onnx_image=tile,
            libraries=[LIBRARY] if LIBRARY in self.config else [],
        )

    def _transformed(self, batch: Batch) -> Batch:
        images, targets = [], []
        for image, target in zip(batch.images / 255, batch.targets, strict=True):
            size = image.shape[1], image.shape[2]
            boxes = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=size)
            image, target = self.own_transform(tv_tensors.Image(image), target | {"boxes": boxes})
            corners = target["boxes"].as_subclass(Tensor)
            has_area = (corners[:, 2:] > corners[:, :2]).all(dim=1)
            images.append(image.as_subclass(Tensor))
            targets.append({"boxes": corners[has_area], "labels": target["labels"][has_area]})
        return Batch(stack_transformed(images) * 255, targets)


class Trainer(DenseTrainer):
    """Runs a detection trial."""

    task = TASK
    module_class = DetectionModule


def as_objects(outcomes: Sequence[Outcome]) -> tuple[list[Objects], list[Objects]]:
    """Return the predictions and the truth in the form of torchvision and torchmetrics."""
    keys = ("boxes", "labels", "scores")
    found = [dict(zip(keys, map(torch.tensor, each), strict=True)) for _, each in outcomes]
    true = [
        {"boxes": corners, "labels": labels, "iscrowd": (kinds != PLAIN).long()}
        for corners, labels, kinds in (map(torch.tensor, truth) for truth, _ in outcomes)
    ]
    return found, true


def coco_weights(name: str) -> dict[str, Tensor]:
    """Return the COCO weights of a torchvision detector. Raises `MissingWeights`."""
    weights = get_model_weights(name).DEFAULT
    try:
        return weights.get_state_dict(progress=False, check_hash=True, weights_only=True)
    except Exception as error:  # The transport, the hash check and the loader each have their own.
        raise MissingWeights(
            f"the COCO weights of {name} could not be loaded ({type(error).__name__}: {error}). "
            f"Put {weights.url} into the folder hub/checkpoints of TORCH_HOME (~/.cache/torch), "
            "or use faster_rcnn, fcos or retinanet on a timm backbone"
        ) from error


def _load_coco_weights(network: nn.Module, name: str) -> None:
    """Load the COCO weights, except into the layers whose shape depends on the classes."""
    shapes = {key: value.shape for key, value in network.state_dict().items()}
    # A key that the network lacks has an older name, which torchvision's modules translate.
    saved = coco_weights(name)
    fitting = {
        key: value for key, value in saved.items() if shapes.get(key, value.shape) == value.shape
    }
    network.load_state_dict(fitting, strict=False)


def _coco_problems(name: str, space: Group) -> Problems:
    try:
        coco_weights(name)
    except MissingWeights as error:
        yield "model", str(error)
    else:
        trunk = get_model(name, weights_backbone=None).backbone.body
        yield from freeze_problems(name, space.extremes("freeze"), partial(find_module, trunk))


def _backbone_of(model: nn.Module) -> nn.Module:
    """Return the backbone of a model of `transformers`. One without, such as YOLOS, is its own."""
    named = (module for name, module in model.named_modules() if name.endswith("backbone"))
    return next(named, cast(nn.Module, model.base_model))


def _transformers_problems(space: Group) -> Problems:
    if not find_spec(LIBRARY):
        yield "model", f"it needs tunekit's extra `{LIBRARY}`"
        return
    for source in branch_extremes(space, "model", LIBRARY, "source"):
        try:
            trunk = _backbone_of(load_pretrained(source, ["object"])[0])
        except Exception as error:  # The hub's client and each architecture have their own.
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
            yield "model", f"{source} cannot be loaded as a detector ({cause})"
        else:
            yield from freeze_problems(
                source, space.extremes("freeze"), partial(find_module, trunk)
            )
