"""Export a model to ONNX, and keep the file only if ONNX Runtime gives the same logits."""

import io
import json
import os
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tunekit.data.nested import main_tensor

_OPSET = 18
_QUIET_RUNTIME = {"ORT_DISABLE_TELEMETRY": "1"}
"""Without it, ONNX Runtime contacts its makers."""
_TOLERANCE = 1e-3
"""The largest difference that is allowed, as a share of the largest logit."""
_ODD_SIDES, _OTHER_SIDES = (45, 77, 21), [(64, 32, 16), (97, 50, 9)]
"""A trace of sides that no stride divides has the padding in it."""


class _Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> Tensor:
        return main_tensor(self.model(inputs), ("logits",))


def write_onnx(model: Any, shape: Sequence[int], any_size: bool, file: Path) -> str | None:
    """Write `model` to `file`, and return what the user should know of that, if anything.

    `shape` is that of one input, with its channels first. With `any_size`, its other axes are left
    open if the model allows that.
    """
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        return "not written, since it needs tunekit's extra `onnx`"
    channels, *sides = shape
    attempts = [[sides, sides]]
    if any_size:
        attempts.insert(0, [list(each[: len(sides)]) for each in [_ODD_SIDES, *_OTHER_SIDES]])
    for sizes in attempts:
        try:
            file.write_bytes(_checked_graph(model, channels, sizes))
        except Exception as error:  # The tracer, the exporter and the runtime each have their own.
            cause = str(error).strip().partition("\n")[0][:200]
        else:
            return None if sizes is attempts[0] else f"it takes only the shape {tuple(shape)}"
    return f"not written, since ONNX cannot express this model: {cause}"


def _checked_graph(model: Any, channels: int, sizes: Sequence[Sequence[int]]) -> bytes:
    """Trace on the first of `sizes`, and check on the others, in batches of other lengths."""
    os.environ.update(_QUIET_RUNTIME)
    import onnx
    import onnxruntime

    generator, network = torch.Generator().manual_seed(0), _Logits(model).eval()
    traced, *others = (
        torch.rand(count, channels, *sides, generator=generator) * 255
        for count, sides in zip((2, 3, 1), sizes, strict=False)
    )
    axes = ["batch"]
    if sizes[0] != sizes[1]:
        axes += ["depth", "height", "width"][-len(sizes[0]) :]
    graph = onnx.load_from_string(_traced(network, traced, axes))
    if hasattr(model, "classes"):
        onnx.helper.set_model_props(graph, {"classes": json.dumps(model.classes)})
    content, options = graph.SerializeToString(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    for inputs in others:
        with torch.no_grad():
            wanted = network(inputs)
        found = torch.from_numpy(session.run(None, {"inputs": inputs.numpy()})[0])
        slack = _TOLERANCE * max(1.0, float(wanted.abs().max()))
        if found.shape != wanted.shape or not torch.allclose(found, wanted, 0, slack):
            raise ValueError("ONNX Runtime gives other logits than torch")
    return content


def _traced(network: torch.nn.Module, inputs: Tensor, open_axes: Sequence[str]) -> bytes:
    """Return the ONNX graph from TorchScript's tracer, which is far quicker than `torch.export`."""
    file, named = io.BytesIO(), dict(zip((0, 2, 3, 4), open_axes, strict=False))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (inputs,),
            file,  # type: ignore[arg-type]
            input_names=["inputs"],
            output_names=["logits"],
            dynamic_axes={"inputs": named, "logits": named},
            opset_version=_OPSET,
            dynamo=False,
        )
    return file.getvalue()
