"""The detectors of the `transformers` library, which were pretrained as detectors.

This module is copied into exported winners, so it imports only what is copied too. It imports
`transformers` by name, or every detector would be taken to require that.
"""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from torch import Tensor, nn
from torchvision.ops import box_convert, clip_boxes_to_image

from tunekit.tasks.detection.light import Limits, Objects

LIBRARY = "transformers"


class TransformersDetector(nn.Module):
    """A model such as DETR, RT-DETR or D-FINE, which is called as torchvision's detectors are."""

    transform: nn.Module

    def __init__(self, model: Any, limits: Limits) -> None:
        super().__init__()
        self.model, self._limits = model, limits

    def forward(self, images: Tensor, targets: list[Objects] | None = None) -> Any:
        batch = self.transform(images, None)[0].tensors
        height, width = batch.shape[2:]
        if self.training and targets is not None:
            labels = [_as_labels(true, height, width) for true in targets]
            return {"set_prediction": self.model(pixel_values=batch, labels=labels).loss}
        outputs = self.model(pixel_values=batch)
        frame = batch.new_tensor([width, height] * 2)
        boxes = box_convert(outputs.pred_boxes.float(), "cxcywh", "xyxy") * frame
        found = zip(outputs.logits.float(), boxes, strict=True)
        return [self._objects(*each, images) for each in found]

    def _objects(self, logits: Tensor, boxes: Tensor, images: Tensor) -> Objects:
        """DETR has a last class for no object, and later models score each class alone."""
        limits, classes = self._limits, self.model.config.num_labels
        scores = logits.softmax(dim=1)[:, :-1] if logits.shape[1] > classes else logits.sigmoid()
        scores, places = scores.flatten().topk(min(limits.detections_per_img, int(scores.numel())))
        is_strong = scores > limits.score_thresh
        scores, places = scores[is_strong], places[is_strong]
        boxes = clip_boxes_to_image(boxes[places // classes], images.shape[2:])
        return {"boxes": boxes, "labels": places % classes, "scores": scores}


def load_pretrained(source: str, classes: Sequence[str]) -> tuple[Any, dict[str, Any]]:
    """Return the model at `source` with a new head for `classes`, and its part of `model.json`."""
    library = import_module(LIBRARY)
    library.logging.set_verbosity_error()  # It would report the new head as a mismatch.
    # By default, a model that moves to a GPU would download kernels from the hub and run them.
    model = library.AutoModelForObjectDetection.from_pretrained(
        source, id2label=dict(enumerate(classes)), ignore_mismatched_sizes=True, use_kernels=False
    )
    processor = library.AutoImageProcessor.from_pretrained(source)
    scaling = (processor.image_mean, processor.image_std)
    mean, std = scaling if processor.do_normalize else ([0.0] * 3, [1.0] * 3)
    return model, {LIBRARY: model.config.to_dict(), "mean": list(mean), "std": list(std)}


def build_untrained(config: Mapping[str, Any]) -> Any:
    """Return the model that `load_pretrained` has described in `config`, without any download."""
    library = import_module(LIBRARY)
    described = library.AutoConfig.for_model(**config[LIBRARY])
    return library.AutoModelForObjectDetection.from_config(described)


def _as_labels(true: Objects, height: int, width: int) -> Objects:
    """The sides stay plain numbers, since a tensor of them would make the step wait for a GPU."""
    boxes = true["boxes"].clone()
    boxes[:, 0::2] /= width
    boxes[:, 1::2] /= height
    boxes = box_convert(boxes, "xyxy", "cxcywh")
    return {"class_labels": true["labels"], "boxes": boxes}
