"""The store that receives the calls which a user's code makes to MLflow.

It is MLflow's store of plain files, which is ready at once and can travel between nodes.
"""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from tunekit.data.storage import Stamp
from tunekit.redaction import Redactor


def mlflow_variables(store: Path) -> dict[str, str]:
    """Return the variables that send a program's calls to `store`, but keep its usual registry."""
    usual = os.environ.get("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    return {
        "MLFLOW_TRACKING_URI": store.as_uri(),
        "MLFLOW_REGISTRY_URI": os.environ.get("MLFLOW_REGISTRY_URI", usual),
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }


def restore_folders(store: Path) -> None:
    """Make each run's empty folders, which copying leaves out and MLflow cannot do without."""
    for run in store.glob("*/*/meta.yaml"):
        for name in ("artifacts", "metrics", "params"):
            run.with_name(name).mkdir(exist_ok=True)


def make_writable(store: Path) -> None:
    """Prepare a store that a crash may have cut short, or that was made in another place."""
    default = store / "0/meta.yaml"
    if not default.exists() or not default.stat().st_size:
        shutil.rmtree(store, ignore_errors=True)
    restore_folders(store)
    place = re.compile(rf"file://\S*/{store.parent.name}/{store.name}(?=/)")
    for file in [*store.glob("*/meta.yaml"), *store.glob("*/*/meta.yaml")]:
        text = file.read_text("utf-8")
        moved = place.sub(store.as_uri(), text)
        if moved != text:
            file.write_text(moved, "utf-8")


class StoreRedactor:
    """Blanks out the secrets in the parameters and tags that are logged to a store."""

    def __init__(self, store: Path, redactor: Redactor) -> None:
        self._store = store
        self._redactor = redactor
        self._seen: dict[Path, Stamp | None] = {}

    def redact_changed(self) -> None:
        """Redact the files whose size or time has changed since this object last read them."""
        for file in [*self._store.glob("*/*/params/**/*"), *self._store.glob("*/*/tags/**/*")]:
            if (stamp := Stamp.of(file)) != self._seen.get(file):
                self._seen[file] = stamp
                with suppress(OSError, UnicodeError):
                    text = file.read_text("utf-8")
                    if (redacted := self._redactor(text)) != text:
                        file.write_text(redacted, "utf-8")

    def redact_all(self) -> None:
        """Redact every file, as is needed once the redactor has learnt of another secret."""
        self._seen.clear()
        self.redact_changed()
