"""What a segmenter's folder needs besides its weights."""

import numpy as np
from PIL import ImageColor

from tunekit.export.mlmodel import FILE
from tunekit.export.packaging import ExportInfo, example_image
from tunekit.export.predictor import array_file
from tunekit.tasks.segmentation.module import SegmentationModule
from tunekit.training.drawing import class_colours


def shipment(module: SegmentationModule, dropout: float | None = None) -> ExportInfo:
    """Predicted masks have the numbers or the colours of the true ones, as far as bytes can."""
    config, channels = module.config, len(module.config["mean"])
    values = [each[0] for each in config["values"]]
    are_bytes = all(isinstance(value, int) and 0 <= value < 256 for value in values)
    are_colours = all(isinstance(value, str) for value in values)
    facts = {
        "batch_size": module.eval_batch_size,
        "dropout": dropout,
        "empty": module.dataset.class_map.empty,
        "mask_values": values if are_bytes else list(range(len(values))),
        "colours": list(map(ImageColor.getrgb, values))
        if are_colours
        else class_colours(len(values)),
    }
    volume = {"volume": array_file(np.zeros((channels, 8, 8, 8), np.float32))}
    tile = (min(length, config["crop_size"]) for length in module.loader.shape(module.rows[0]))
    return ExportInfo(
        task="segmentation",
        facts=facts,
        example=example_image() if config["axes"] == 2 else volume,
        outputs={"mask": FILE},
        onnx_shape=(channels, *tile),
        any_size=True,
    )
