"""A finished search's model, for `predict` and `evaluate`."""

import json
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunekit.api.result import Winner, summarise
from tunekit.api.show import open_search
from tunekit.contract import is_own_code
from tunekit.errors import UserError
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.storage.folders import VersionedFolder
from tunekit.spec.document import Document
from tunekit.spec.reading import Overrides, read_document
from tunekit.spec.references import user_traceback
from tunekit.spec.settings import read_settings
from tunekit.tasks.base.task import Task
from tunekit.tasks.registry import TASKS, load_predictor


@dataclass(frozen=True)
class Exported:
    """A finished search with its winner's folder."""

    spec: dict[str, Any]
    """The search's resolved spec."""
    best: Winner
    folder: Path
    """The winner's folder, on this machine."""
    config: dict[str, Any]
    """The winner's `model.json`."""
    search: SearchFolder

    @property
    def task(self) -> Task[Any, Any]:
        """The task of the model, which for active learning is classification or segmentation."""
        return TASKS[self.config["task"]]

    def data_settings(self, overrides: Overrides, keys: Collection[str]) -> tuple[Any, Document]:
        """Return a `data` section for other data, in which `overrides` can set only `keys`.

        The search's own keys are not kept, apart from the task's `input_keys`, since other data has
        a layout of its own. The document says which keys were set.
        """
        kept = {key: self.spec["data"][key] for key in self.task.input_keys}
        document = read_document({"data": kept}, overrides)
        for path in document.overridden:
            if path[0] != "data" or len(path) < 2 or path[1] not in keys:
                known = ", ".join(f"data.{key}" for key in keys) or "none"
                document.complain(path, f"cannot be set here; the keys for this winner are {known}")
        document.raise_problems()
        settings = read_settings(document, ("data",), self.task.schema.data)
        document.raise_problems()
        return settings, document

    @contextmanager
    def loaded(self) -> Iterator[Any]:
        """Give the winner's predictor. What the user's code prints meanwhile goes to stderr."""
        from tunekit.training.hardware import keep_freed_memory  # It loads torch.

        keep_freed_memory()
        with redirect_stdout(sys.stderr):
            try:
                predictor = load_predictor(self.folder)
            except Exception as error:  # A damaged file, or one's own code, fails in any way.
                cause = user_traceback(error).rstrip() if self._has_own_code() else error
                raise UserError(f"the model in {self.folder} cannot be loaded: {cause}") from None
            yield predictor

    def _has_own_code(self) -> bool:
        return ":" in self.config.get("model", {}).get("name", "")


def open_winner(place: str | os.PathLike[str]) -> Exported:
    """Open the winner of a search's folder or URI, or of the `winner` folder in it.

    The leader of a search that has not ended is exported now, if its task allows that. Raises
    `UserError` if the search has no model that tunekit can run.
    """
    is_inside = Path(place).name == "winner" and Path(place).with_name("ledger").is_dir()
    folder, state = open_search(Path(place).parent if is_inside else place)
    spec, best = state.opened.spec, summarise(folder, state).best
    if not is_own_code(spec["task"]) and spec["task"] not in TASKS:
        raise UserError(
            f"the search in {place} is of the task '{spec['task']}'; install its package"
        )
    if spec["task"] not in TASKS:
        exported = f"What it exported is {best.model_uri}" if best and best.model_uri else ""
        raise UserError(
            f"the search in {place} ran one's own trainer, whose inputs and model tunekit does not "
            f"know. {exported or 'Its optional `test` and `export` score and save the winner'}"
        )
    if best and best.model_uri:
        files = folder.fetch_winner() if isinstance(folder, VersionedFolder) else folder.winner
    elif best and best.checkpoint and TASKS[spec["task"]].exports_on_demand:
        from tunekit.api.leader import export_leader  # It loads all that a search needs.

        files = export_leader(folder, state)
    else:
        remedy = "wait for it" if folder.is_held() else "repeat its command to finish it"
        raise UserError(f"the search in {place} has no exported winner; {remedy}")
    try:
        config = json.loads((files / "model.json").read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise UserError(f"the model in {files} cannot be loaded: {error}") from None
    if "task" not in config:
        raise UserError(f"an earlier tunekit exported the winner in {place}; train it again")
    return Exported(spec, best, files, config, folder)
