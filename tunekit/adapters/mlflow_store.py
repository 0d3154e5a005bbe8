"""The store that receives the calls which a user's code makes to MLflow.

It is MLflow's store of plain files, which is ready at once and can travel between nodes.
"""

import os
import re
import shutil
from pathlib import Path


def mlflow_variables(store: Path) -> dict[str, str]:
    """The variables that send a program's calls to `store`. Its registry stays the usual one."""
    usual = os.environ.get("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    return {
        "MLFLOW_TRACKING_URI": store.as_uri(),
        "MLFLOW_REGISTRY_URI": os.environ.get("MLFLOW_REGISTRY_URI", usual),
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }


def restore_folders(store: Path) -> None:
    """MLflow passes over a run that lacks its empty folders, which copying the files leaves out."""
    for run in store.glob("*/*/meta.yaml"):
        for name in ("artifacts", "metrics", "params"):
            run.with_name(name).mkdir(exist_ok=True)


def make_writable(store: Path) -> None:
    """Prepare a store that a crash may have cut short, or that was made in another place."""
    if not (default := store / "0/meta.yaml").exists() or not default.stat().st_size:
        shutil.rmtree(store, ignore_errors=True)
    restore_folders(store)
    place = re.compile(rf"file://\S*/{store.parent.name}/{store.name}(?=/)")
    for file in [*store.glob("*/meta.yaml"), *store.glob("*/*/meta.yaml")]:
        if (moved := place.sub(store.as_uri(), text := file.read_text("utf-8"))) != text:
            file.write_text(moved, "utf-8")
