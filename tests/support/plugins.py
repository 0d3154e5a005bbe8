"""Register tasks as an installed package would, without pip."""

import os
import tomllib
from pathlib import Path

from support import ROOT

EXAMPLE = ROOT / "examples" / "regression_task"


def register(patch, folder, distribution, entry_points, code=None):
    """Write a distribution's metadata into `folder`, and put it on the path with `code`.

    `patch` is a `MonkeyPatch`. The processes that the test starts find the distribution too.
    """
    info = Path(folder, f"{distribution.replace('-', '_')}-1.0.dist-info").absolute()
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n")
    lines = [f"{name} = {package}" for name, package in entry_points.items()]
    (info / "entry_points.txt").write_text("\n".join(["[tunekit.tasks]", *lines]))
    for place in filter(None, [info.parent, code]):
        patch.syspath_prepend(place)
        patch.setenv("PYTHONPATH", str(place), prepend=os.pathsep)


def register_example(patch, folder):
    """Register the task `regression`, by the entry point that its own package declares."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    register(patch, folder, project["name"], project["entry-points"]["tunekit.tasks"], EXAMPLE)
