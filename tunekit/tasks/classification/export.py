"""What a classifier's folder needs besides its weights."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from tunekit.export.mlmodel import NUMBER, TEXT, by_name
from tunekit.export.packaging import ExportInfo, example_image
from tunekit.export.predictor import array_file
from tunekit.tasks.classification.module import ClassificationModule
from tunekit.tasks.classification.sources import StoredSource

_OUTPUTS = {"label": TEXT, "confidence": NUMBER, "probabilities": by_name(NUMBER)}
_NO_FILES = (
    "its input is neither a tensor nor a dict of them, so `predict` and MLflow cannot feed it; "
    "load it with load_classifier"
)


def shipment(module: ClassificationModule, dropout: float | None) -> ExportInfo:
    facts = {"batch_size": module.eval_batch_size, "dropout": dropout}
    shipped = partial(ExportInfo, task="classification", facts=facts, outputs=_OUTPUTS)
    if isinstance(source := module.source, StoredSource):
        facts["square_side"] = source.dataset.store.side
        return shipped(
            example=example_image(), onnx_shape=(3, source.loader.size, source.loader.size)
        )
    inputs = module.first_inputs()
    if isinstance(inputs, Tensor):
        shape = inputs.shape[1:] if inputs.dtype == torch.float32 else None
        return shipped(example={"input": array_file(_blank(inputs))}, onnx_shape=shape)
    if isinstance(inputs, Mapping) and all(isinstance(each, Tensor) for each in inputs.values()):
        return shipped(example={"input": array_file({k: _blank(v) for k, v in inputs.items()})})
    return shipped(example={"input": array_file({})}, caveat=_NO_FILES)


def _blank(batch: Tensor) -> np.ndarray:
    """NumPy has no bfloat16."""
    dtype = torch.float32 if batch.dtype == torch.bfloat16 else None
    return torch.zeros_like(batch[0], dtype=dtype, device="cpu").numpy()
