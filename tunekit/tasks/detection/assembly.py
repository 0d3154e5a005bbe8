"""Put a trial's detector together: on a timm trunk, from COCO's weights, or one's own."""

from functools import partial
from typing import Any

import numpy as np
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torchvision.models import get_model, get_model_weights

from tunekit.models.backbones import BackboneConfig, MissingWeights, load_backbone
from tunekit.models.checks import Problems, freeze_problems
from tunekit.models.freezing import find_module
from tunekit.spec.settings import Part
from tunekit.spec.space import Group
from tunekit.tasks.dense.assembly import Assembly
from tunekit.tasks.dense.model import scaled_shape
from tunekit.tasks.detection.data import Dataset
from tunekit.tasks.detection.model import Detector, build_network, fit_anchors
from tunekit.tasks.detection.settings import CocoDetector, DetectionParams
from tunekit.training.parts import Parts
from tunekit.training.seeding import seed_everything

_LEAST_DETECTIONS = 100


def assemble(
    params: DetectionParams, dataset: Dataset, parts: Parts, seed: int
) -> Assembly[Detector]:
    boxes = dataset.boxes.plain_in(dataset.splits["train"])
    config = params.model_dump(include={"model", "image_size", "nms_iou", "score_threshold"})
    config |= {"classes": dataset.classes, "ids": dataset.ids}
    config["most"] = max(_LEAST_DETECTIONS, int(np.bincount(boxes.rows).max()))
    trunk, fixed = None, list[nn.Module]()
    if isinstance(params.model, Part):
        seed_everything(seed)
        offered = {"num_classes": len(dataset.classes) + 1, "image_size": params.image_size}
        network = parts.build(params.model, **offered)
    elif isinstance(params.model, CocoDetector):
        seed_everything(seed)
        config |= {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
        network = with_coco_weights(build_network(config, None), params.model.name)
        trunk = network.backbone.body
        # These were trained with fixed statistics, which small batches would upset.
        fixed = [module for module in trunk.modules() if isinstance(module, nn.BatchNorm2d)]
    else:
        backbone = load_backbone(BackboneConfig.of(params, any_size=True), seed)
        shapes, places = np.unique(dataset.store.original_shapes(), axis=0, return_inverse=True)
        scales = np.array([scaled_shape(s, params.image_size) / s for s in shapes.clip(1)])
        config["anchors"] = fit_anchors(boxes.sides() * scales[places[boxes.rows], ::-1])
        config |= {"backbone": backbone.arguments, "width": params.width}
        config |= {"mean": backbone.mean, "std": backbone.std}
        seed_everything(seed)
        network = build_network(config, trunk := backbone.copy())
    return Assembly(Detector(network, config), config, trunk, network, fixed)


def with_coco_weights(network: Any, name: str) -> Any:
    """The layers whose shape depends on the classes keep their random start."""
    shapes = {key: value.shape for key, value in network.state_dict().items()}
    # A key that the network lacks has an older name, which torchvision's modules translate.
    saved = coco_weights(name)
    fitting = {
        key: value for key, value in saved.items() if shapes.get(key, value.shape) == value.shape
    }
    network.load_state_dict(fitting, strict=False)
    return network


def coco_weights(name: str) -> dict[str, Tensor]:
    weights = get_model_weights(name).DEFAULT
    try:
        return weights.get_state_dict(progress=False, check_hash=True, weights_only=True)
    except Exception as error:  # The transport, the hash check and the loader each have their own.
        raise MissingWeights(
            f"the COCO weights of {name} could not be loaded ({type(error).__name__}: {error}). "
            f"Put {weights.url} into the folder hub/checkpoints of TORCH_HOME (~/.cache/torch), "
            "or use faster_rcnn, fcos or retinanet on a timm backbone"
        ) from error


def coco_problems(name: str, space: Group) -> Problems:
    """The weights are downloaded on the way."""
    try:
        coco_weights(name)
    except MissingWeights as error:
        yield "model", str(error)
    else:
        trunk = get_model(name, weights_backbone=None).backbone.body
        yield from freeze_problems(name, space.extremes("freeze"), partial(find_module, trunk))
