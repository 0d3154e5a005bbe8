"""Export a model to ONNX, and keep the file only if ONNX Runtime gives the same outputs."""

import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tunekit.data.nested import main_tensor

_METADATA = ("classes", "score_threshold", "thresholds", "pixel_range")
_OPSET, _FATAL = 18, 4
_QUIET_RUNTIME = {"ORT_DISABLE_TELEMETRY": "1"}
"""Without it, ONNX Runtime contacts its makers."""
_TOLERANCE = 1e-3
"""The largest difference that is allowed, as a share of the largest logit."""
_ODD_SIDES, _OTHER_SIDES = (45, 77, 21), [(64, 32, 16), (97, 50, 9)]
"""A trace of sides that no stride divides has the padding in it."""
_OBJECT_KEYS, _COMPARED_BOXES = ("boxes", "labels", "scores"), 5


class _Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> Tensor:
        return main_tensor(self.model(inputs), ("logits",))


class _Objects(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        [found] = self.model(image)
        return tuple(found[key] for key in _OBJECT_KEYS)


def write_onnx(model: Any, shape: Sequence[int], any_size: bool, file: Path) -> str | None:
    """Write `model` to `file`, and return what the user should know of that, if anything.

    `shape` is that of one input, with its channels first. With `any_size`, its other axes are left
    open if the model allows that.
    """
    channels, *sides = shape
    write = partial(_write_checked, model, channels, file=file)
    if not any_size:
        return _attempt(partial(write, [sides, sides]), file)
    sizes = [list(each[: len(sides)]) for each in [_ODD_SIDES, *_OTHER_SIDES]]
    if _attempt(partial(write, sizes), file) is None:
        return None
    failure = _attempt(partial(write, [sides, sides]), file)
    return failure or f"it takes only the shape {tuple(shape)}"


def write_detector_onnx(model: Any, image: Tensor, file: Path) -> str:
    """Write a detector that takes one image of the shape of `image`, and return a note on it.

    It is traced on the mirror image and checked on `image` itself, since noise has no objects.
    """

    def write() -> None:
        network = _Objects(model).eval()
        session = _session(network, image.flip(-1)[None], _OBJECT_KEYS, {}, file)
        with torch.no_grad():
            corners, _, wanted = network(image[None])
        boxes, _, scores = map(torch.from_numpy, session.run(None, {"inputs": image[None].numpy()}))
        # Boxes with nearly equal scores may change places, so the strongest may be any of them.
        is_placed = not len(boxes) or (corners - boxes[0]).abs().amax(dim=1).min() < 1
        if not (is_placed and _are_close(scores[:_COMPARED_BOXES], wanted[:_COMPARED_BOXES])):
            raise ValueError("ONNX Runtime finds other boxes than torch")

    return _attempt(write, file) or f"it takes only the shape {(1, *image.shape)}"


def _attempt(write: Callable[[], None], file: Path) -> str | None:
    """Call `write`, and return why it has left no `file`, if so."""
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        return "not written, since it needs tunekit's extra `onnx`"
    try:
        write()
    except Exception as error:  # The tracer, the exporter and the runtime each have their own.
        file.unlink(missing_ok=True)
        cause = str(error).strip().partition("\n")[0][:200]
        return f"not written, since ONNX cannot express this model: {cause}"
    return None


def _write_checked(model: Any, channels: int, sizes: Sequence[Sequence[int]], file: Path) -> None:
    """Trace on the first of `sizes`, and check on the others, in batches of other lengths."""
    generator, network = torch.Generator().manual_seed(0), _Logits(model).eval()
    traced, *others = (
        torch.rand(count, channels, *sides, generator=generator) * 255
        for count, sides in zip((2, 3, 1), sizes, strict=False)
    )
    axes = ["batch"]
    if sizes[0] != sizes[1]:
        axes += ["depth", "height", "width"][-len(sizes[0]) :]
    named = dict(zip((0, 2, 3, 4), axes, strict=False))
    session = _session(network, traced, ["logits"], {"inputs": named, "logits": named}, file)
    for inputs in others:
        with torch.no_grad():
            wanted = network(inputs)
        found = torch.from_numpy(session.run(None, {"inputs": inputs.numpy()})[0])
        if not _are_close(found, wanted):
            raise ValueError("ONNX Runtime gives other logits than torch")


def _are_close(found: Tensor, wanted: Tensor) -> bool:
    slack = _TOLERANCE * max([1.0, *wanted.abs().flatten().topk(min(1, len(wanted)))[0].tolist()])
    return found.shape == wanted.shape and torch.allclose(found, wanted, 0, slack)


def _session(
    network: _Logits | _Objects,
    inputs: Tensor,
    outputs: Sequence[str],
    open_axes: Mapping[str, Mapping[int, str]],
    file: Path,
) -> Any:
    """Write the graph and open it. TorchScript's tracer is far quicker than `torch.export`."""
    os.environ.update(_QUIET_RUNTIME)
    import onnx
    import onnxruntime
    from torch.onnx.utils import register_custom_op_symbolic

    with warnings.catch_warnings(action="ignore"), file.open("wb") as stream:
        register_custom_op_symbolic("aten::_upsample_bicubic2d_aa", _bicubic, _OPSET)
        torch.onnx.export(
            network,
            (inputs,),
            stream,  # type: ignore[arg-type]
            input_names=["inputs"],
            output_names=list(outputs),
            dynamic_axes=open_axes,
            opset_version=_OPSET,
            dynamo=False,
        )
        if hasattr(network.model, "classes"):  # Protobuf merges messages that follow one another.
            properties = onnx.ModelProto()
            about = {key: getattr(network.model, key, None) for key in _METADATA}
            texts = {key: json.dumps(value) for key, value in about.items() if value is not None}
            onnx.helper.set_model_props(properties, texts)
            stream.write(properties.SerializeToString())
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL  # A failed attempt raises its error anyway.
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])


def _bicubic(graph: Any, inputs: Any, size: Any, *_: Any) -> Any:
    """Give the exporter the antialiased resizing with which timm fits positions to an image."""
    nothing = graph.op("prim::Constant").setType(torch._C.OptionalType.ofTensor())
    options = {"mode_s": "cubic", "cubic_coeff_a_f": -0.5, "antialias_i": 1, "exclude_outside_i": 1}
    return graph.op("Resize", inputs, nothing, nothing, size, axes_i=[2, 3], **options)
