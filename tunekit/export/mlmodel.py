"""The files that make a folder an MLflow model, in MLflow's documented storage format.

Trials run without MLflow, and the winner should be a model with tracking off too.
"""

import base64
import json
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

Column = dict[str, Any]
"""The type of a column in an MLflow signature."""

TEXT: Column = {"type": "string"}
NUMBER: Column = {"type": "double"}
FILE: Column = {"type": "binary"}


def list_of(items: Column) -> Column:
    """Return the type of a column whose cells are lists of `items`."""
    return {"type": "array", "items": items}


def by_name(values: Column) -> Column:
    """Return the type of a column whose cells map names to `values`."""
    return {"type": "map", "values": values}


def write_mlmodel(
    folder: Path,
    loader: str,
    example: Mapping[str, bytes],
    outputs: Mapping[str, Column],
    requirements: Sequence[str],
    about: Mapping[str, Any],
) -> None:
    """Write `MLmodel`, with the files of the environment and the example that it names.

    `loader` is a module in the folder's `code`, `example` is one row of inputs, and `about` becomes
    the model's metadata.
    """
    columns = {"inputs": dict.fromkeys(example, FILE), "outputs": outputs}
    flavor = {
        "loader_module": loader,
        "code": "code",
        "config": {"precision": None, "device": None},
        "env": _write_environments(folder, requirements),
        "python_version": platform.python_version(),
    }
    model = {
        "flavors": {"python_function": flavor},
        "signature": {side: _schema(each) for side, each in columns.items()},
        "saved_input_example_info": _write_example(folder, example),
        "metadata": dict(about),
    }
    _write_yaml(folder / "MLmodel", model)


def _schema(columns: Mapping[str, Column]) -> str:
    return json.dumps([{"name": name, **kind, "required": True} for name, kind in columns.items()])


def _write_environments(folder: Path, requirements: Sequence[str]) -> dict[str, str]:
    python = platform.python_version()
    (folder / "requirements.txt").write_text("\n".join([*requirements, ""]), encoding="utf-8")
    files = {"virtualenv": "python_env.yaml", "conda": "conda.yaml"}
    virtual = {"build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    _write_yaml(folder / files["virtualenv"], {"python": python, **virtual})
    packages = [f"python={python}", "pip", {"pip": list(requirements)}]
    _write_yaml(folder / files["conda"], {"channels": ["conda-forge"], "dependencies": packages})
    return files


def _write_example(folder: Path, example: Mapping[str, bytes]) -> dict[str, str]:
    row = [base64.b64encode(content).decode() for content in example.values()]
    table = {"columns": list(example), "data": [row]}
    (plain := folder / "input_example.json").write_text(json.dumps(table))
    (served := folder / "serving_input_example.json").write_text(
        json.dumps({"dataframe_split": table})
    )
    files = {"artifact_path": plain.name, "serving_input_path": served.name}
    return files | {"type": "dataframe", "pandas_orient": "split"}


def _write_yaml(file: Path, content: Mapping[str, Any]) -> None:
    """Write YAML 1.1, which MLflow reads. In that, a class called `no` needs quotes."""
    yaml = YAML(typ="safe", pure=True)
    yaml.version, yaml.default_flow_style, yaml.allow_unicode = (1, 1), False, False
    yaml.dump(content, file)
