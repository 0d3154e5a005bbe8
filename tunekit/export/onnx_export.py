"""Export a model to ONNX, and keep the file only if ONNX Runtime gives the same logits."""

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
            _write_checked(model, channels, sizes, file)
        except Exception as error:  # The tracer, the exporter and the runtime each have their own.
            file.unlink(missing_ok=True)
            cause = str(error).strip().partition("\n")[0][:200]
        else:
            return None if sizes is attempts[0] else f"it takes only the shape {tuple(shape)}"
    return f"not written, since ONNX cannot express this model: {cause}"


def _write_checked(model: Any, channels: int, sizes: Sequence[Sequence[int]], file: Path) -> None:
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
    _trace(network, traced, axes, file)
    if hasattr(model, "classes"):
        properties = onnx.ModelProto()
        onnx.helper.set_model_props(properties, {"classes": json.dumps(model.classes)})
        with file.open("ab") as stream:  # Protobuf merges messages, so no weights need loading.
            stream.write(properties.SerializeToString())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    for inputs in others:
        with torch.no_grad():
            wanted = network(inputs)
        found = torch.from_numpy(session.run(None, {"inputs": inputs.numpy()})[0])
        slack = _TOLERANCE * max(1.0, float(wanted.abs().max()))
        if found.shape != wanted.shape or not torch.allclose(found, wanted, 0, slack):
            raise ValueError("ONNX Runtime gives other logits than torch")


def _trace(network: torch.nn.Module, inputs: Tensor, open_axes: Sequence[str], file: Path) -> None:
    """Write the ONNX graph from TorchScript's tracer, which is far quicker than `torch.export`."""
    named = dict(zip((0, 2, 3, 4), open_axes, strict=False))
    with warnings.catch_warnings(action="ignore"), file.open("wb") as stream:
        torch.onnx.export(
            network,
            (inputs,),
            stream,  # type: ignore[arg-type]
            input_names=["inputs"],
            output_names=["logits"],
            dynamic_axes={"inputs": named, "logits": named},
            opset_version=_OPSET,
            dynamo=False,
        )
