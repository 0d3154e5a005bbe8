"""Turn the weights in a winner's folder into a model that needs nothing of tunekit."""

import io
import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from tunekit.contract import FINDINGS, Context
from tunekit.export.code import copy_ours, copy_own, imported_by, requirements_for
from tunekit.export.mlmodel import Column, write_mlmodel
from tunekit.export.onnx_export import write_onnx
from tunekit.export.predictor import OWN_CODE, load_predictor, read_config
from tunekit.models.precision import chosen_dtype
from tunekit.spec.references import Reference

_LOADER = "export.pyfunc"
_METADATA = ["task", "classes", "mask_values"]
_NEEDS_TUNEKIT = "its own code imports tunekit, so it loads only where that is installed"


@dataclass(frozen=True, kw_only=True)
class ExportInfo:
    task: str
    """The package whose `inference` module runs the model."""
    facts: Mapping[str, Any]
    """What that module needs in `model.json`, besides what builds the model."""
    example: Mapping[str, bytes]
    """A file for each column of the input. It is made up, since models travel further than data."""
    outputs: Mapping[str, Column]
    onnx_shape: Sequence[int] | None = None
    """Of one input, for a model that is exported to ONNX too."""
    any_size: bool = False
    caveat: str | None = None


def package(folder: Path, shipment: ExportInfo, context: Context) -> None:
    """`folder` holds what `write_model` wrote."""
    settings, code = context.settings, folder / "code"
    dtype = chosen_dtype(settings["training"]["precision"], context.device)
    config = read_config(folder) | {
        "task": shipment.task,
        "precision": str(dtype).removeprefix("torch."),
        "decoded_side": settings["side"],
        "data": (settings["dataset_key"] or {}).get("fingerprint"),
        **shipment.facts,
    }
    text = json.dumps(config, indent=2)
    for name in _own_parts(config):  # Where the file lay is nobody's business.
        text = text.replace(json.dumps(name), json.dumps(Path(name).name))
    (folder / "model.json").write_text(text, encoding="utf-8")

    shutil.rmtree(code, ignore_errors=True)
    ours = copy_ours([_LOADER, f"tasks.{shipment.task}.inference"], code)
    modules = imported_by(code.rglob("*.py")) - {ours} | {"mlflow"}
    for name in _own_parts(config):
        modules |= copy_own(Reference.parse(name, settings["import_folders"]), folder / OWN_CODE)
    if caveat := shipment.caveat or _NEEDS_TUNEKIT * ("tunekit" in modules):
        add_findings(folder, {"Model": caveat})
    # The public index has another project of that name.
    requirements = requirements_for(modules - {"tunekit"})
    about = {key: config[key] for key in _METADATA if key in config}
    loader = f"{ours}.{_LOADER}"
    write_mlmodel(folder, loader, shipment.example, shipment.outputs, requirements, about)
    shape = shipment.onnx_shape
    if shape and (note := _add_onnx(folder, shape, shipment.any_size)):
        add_findings(folder, {"ONNX": note})


def add_findings(folder: Path, findings: Mapping[str, str]) -> None:
    file = folder / FINDINGS
    earlier = json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    file.write_text(json.dumps(earlier | dict(findings)), encoding="utf-8")


def example_image() -> dict[str, bytes]:
    file = io.BytesIO()
    Image.radial_gradient("L").resize((48, 32)).save(file, "PNG")
    return {"image": file.getvalue()}


def _own_parts(config: Mapping[str, Any]) -> list[str]:
    names = config.get("model", {}).get("name"), (config.get("extraction") or {}).get("extractor")
    return [name for name in names if name and ":" in name]


def _add_onnx(folder: Path, shape: Sequence[int], any_size: bool) -> str | None:
    """From the folder, since the trial's own model may be compiled, hooked or on a GPU."""
    try:
        model = load_predictor(folder, device="cpu").model
    except Exception as error:  # One's own code can fail in any way, and the search is still good.
        return f"not written, since the model does not load from its folder: {error!r}"
    return write_onnx(model, shape, any_size, folder / "model.onnx")
