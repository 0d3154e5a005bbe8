"""Turn the weights in a winner's folder into a model that needs nothing of tunekit."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from tunekit.contract import FINDINGS, Context
from tunekit.data.pixels import PixelFormat, image_file
from tunekit.export.code import copy_modules, copy_own_code, imported_by, requirements_for
from tunekit.export.mlmodel import Column, write_mlmodel
from tunekit.export.onnx_export import write_detector_onnx, write_onnx
from tunekit.export.predictor import OWN_CODE, read_config
from tunekit.models.precision import chosen_dtype
from tunekit.spec.references import Reference

_METADATA = ["task", "classes", "mask_values", "score_threshold", "thresholds"]
_LOADER = '''\
"""What MLflow loads."""

from pathlib import Path

from {package}.tunekit.export.pyfunc import Model
from {package}.{inference} import Predictor


def _load_pyfunc(folder, config):
    return Model(Predictor(Path(folder), **config))
'''


@dataclass(frozen=True, kw_only=True)
class ExportInfo:
    """What a task says of its model, so that it can be packaged."""

    config: Mapping[str, Any]
    """What the task's `inference` needs in `model.json`, besides what builds the model.

    It has at least `batch_size`.
    """
    example: Mapping[str, bytes]
    """A file for each column of the input. It is made up, since models travel further than data."""
    outputs: Mapping[str, Column]
    """The type of each column that `Predictor.row` gives."""
    onnx_shape: Sequence[int] | None = None
    """The shape of one input with its channels first, for a model that is exported to ONNX too."""
    any_size: bool = False
    """Whether the ONNX graph should take inputs of other sizes."""
    onnx_image: Tensor | None = None
    """For a detector, an image with objects, on which its ONNX graph is checked. It is not kept."""
    libraries: Sequence[str] = ()
    """What the inference code needs for this model, without an import statement that says so."""
    caveat: str | None = None
    """A limit of the exported model, which is shown with the result."""


def package_model(
    folder: Path, task: str, task_package: str, info: ExportInfo, context: Context
) -> None:
    """Make a folder that `write_model` has filled an MLflow model with its own inference code.

    `task_package` is the package of `task`, whose module `inference` runs the model.
    """
    inference = f"{task_package}.inference"
    config = _complete_config(folder, task, info, context)
    loader, modules = _copy_inference_code(inference, folder / "code")
    for name in _own_parts(config):
        reference = Reference.parse(name, context.settings["import_folders"])
        modules |= copy_own_code(reference, folder / OWN_CODE)
    if info.caveat:
        add_findings(folder, {"Model": info.caveat})
    elif "tunekit" in modules:
        caveat = "its own code imports tunekit, so it loads only where that is installed"
        add_findings(folder, {"Model": caveat})
    modules |= set(PixelFormat.of(config).libraries)
    # The public index has another project of that name.
    requirements = requirements_for({*modules, *info.libraries} - {"tunekit"})
    about = {key: config[key] for key in _METADATA if key in config}
    write_mlmodel(folder, loader, info.example, info.outputs, requirements, about)
    if note := _add_onnx(folder, inference, info):
        add_findings(folder, {"ONNX": note})


def add_findings(folder: Path, findings: Mapping[str, str]) -> None:
    """Add sentences, by heading, to those that are shown with the result."""
    file = folder / FINDINGS
    earlier = json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    if findings:
        file.write_text(json.dumps(earlier | dict(findings)), encoding="utf-8")


def example_image(bands: int = 3) -> dict[str, bytes]:
    """Return the `example` for a model that takes one image file."""
    grey = np.asarray(Image.radial_gradient("L").resize((48, 32)))[..., None]
    return {"image": image_file(grey if bands == 3 else grey.repeat(bands, axis=2))}


def _complete_config(folder: Path, task: str, info: ExportInfo, context: Context) -> dict[str, Any]:
    """Write the whole `model.json`, and return it with the full paths of the user's own files."""
    settings = context.settings
    dtype = chosen_dtype(settings["training"]["precision"], context.device)
    config = read_config(folder) | {
        "task": task,
        "precision": str(dtype).removeprefix("torch."),
        "decoded_side": settings["side"],
        "data": (settings["dataset_key"] or {}).get("fingerprint"),
        **info.config,
    }
    text = json.dumps(config, indent=2)
    for name in _own_parts(config):  # Where the file lay is nobody's business.
        text = text.replace(json.dumps(name), json.dumps(Path(name).name))
    (folder / "model.json").write_text(text, encoding="utf-8")
    return config


def _copy_inference_code(inference: str, code: Path) -> tuple[str, set[str]]:
    """Return the module that MLflow is to load, and the libraries that the copy imports."""
    shutil.rmtree(code, ignore_errors=True)
    package = copy_modules(["tunekit.export.pyfunc", inference], code)
    loader = _LOADER.format(package=package, inference=inference)
    (code / package / "loader.py").write_text(loader, encoding="utf-8")
    return f"{package}.loader", (imported_by(code.rglob("*.py")) - {package}) | {"mlflow"}


def _own_parts(config: Mapping[str, Any]) -> list[str]:
    names = config.get("model", {}).get("name"), (config.get("extraction") or {}).get("extractor")
    return [name for name in names if name and ":" in name]


def _add_onnx(folder: Path, inference: str, info: ExportInfo) -> str | None:
    """Return what the user should know of the ONNX file, if anything.

    The model is loaded from the folder, since the trial's own may be compiled, hooked or on a GPU.
    """
    if not info.onnx_shape and info.onnx_image is None:
        return None
    try:
        predictor = import_module(inference).Predictor(folder, device="cpu")
    except Exception as error:  # One's own code can fail in any way, and the search is still good.
        return f"not written, since the model does not load from its folder: {error!r}"
    model, pixels = predictor.model, predictor.pixels
    if pixels.low:  # It goes into the graph's metadata.
        model.pixel_range = {"low": pixels.low, "high": pixels.high}
    if info.onnx_image is not None:
        return write_detector_onnx(model, info.onnx_image, folder / "model.onnx")
    assert info.onnx_shape is not None
    return write_onnx(model, info.onnx_shape, info.any_size, folder / "model.onnx")
