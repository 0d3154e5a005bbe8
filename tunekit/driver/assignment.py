"""What the engine is told about a spec."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunekit.contract import Context
from tunekit.data.cache import cache_folder
from tunekit.engine.job_config import JobConfig
from tunekit.engine.placement import Placement
from tunekit.engine.sync.file_sets import FileSet
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.storage.folders import StoredFolder
from tunekit.spec.model import Spec
from tunekit.spec.references import Reference
from tunekit.tasks.base.task import Prepared
from tunekit.tasks.user_code import import_folders

_STORAGE_VARIABLES = re.compile(
    r"AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|(DEFAULT_)?REGION|ENDPOINT_URL(_S3)?"
    r"|EC2_METADATA_DISABLED)"
)


def assign(
    folder: SearchFolder, spec: Spec, prepared: Prepared, placement: Placement, search_id: str = ""
) -> JobConfig:
    cache_folder().mkdir(parents=True, exist_ok=True)
    context = Context(
        epochs=prepared.epochs,
        seed=spec.search.seed,
        data=Path(spec.data.path) if spec.data.path else None,
        cache=cache_folder(),
        device_type="cuda" if placement.gpus else "cpu",
        settings=prepared.settings,
    )
    storage = folder.checkpoint_store() if isinstance(folder, StoredFolder) else None
    keys = {k: v for k, v in os.environ.items() if storage and _STORAGE_VARIABLES.fullmatch(k)}
    has_own_code = not isinstance(spec.task, str) or any(map(spec.space.parts, spec.space.members))
    variables = {*os.environ, *spec.runtime.env}
    assignment = JobConfig(
        trainer=prepared.trainer,
        goal=spec.goal,
        context=context,
        folder=SearchFolder(folder.path),
        working_dir=Path(spec.runtime.working_dir or Path.cwd()),
        threads=placement.threads,
        checkpoint_every=spec.training.checkpoint_every,
        env=spec.runtime.env,
        pip=spec.runtime.pip,
        is_pausable=prepared.pausable,
        has_own_code=has_own_code,
        reuses_processes=spec.runtime.reuse_processes or not has_own_code,
        keeps_mlflow_calls=bool(spec.tracking) or "MLFLOW_TRACKING_URI" not in variables,
        spec_file=Path(spec.document.source).resolve() if spec.runtime.env else None,
        search_id=search_id,
        storage=storage,
        storage_env=keys,
        stores=prepared.stores,
    )
    return replace(assignment, file_sets=tuple(_parcels(spec, assignment)))


def _parcels(spec: Spec, assignment: JobConfig) -> Iterator[FileSet]:
    """A later one outranks an earlier one that has the same root."""
    data, named = assignment.context.data, [*assignment.pip]
    if isinstance(spec.task, str):  # The texts in one's own space may mean anything.
        named += _texts([spec.space.as_written(), assignment.context.settings["data"]])
    code = {*assignment.python_path(), *assignment.trainer.folders}
    for text in named:
        if re.fullmatch(r"(.+\.py|[\w.]+):\w+", text):
            code.update(Reference.parse(text, import_folders(spec)).folders)
    if code:
        yield FileSet(tuple(sorted(code)), only_code=True, without=data)
    if spec.runtime.working_dir:
        yield FileSet((assignment.working_dir,), without=data)
    files = {Path(text) for text in named if text.startswith(os.sep)} - {data}
    yield from (FileSet((file,)) for file in sorted(files) if os.path.lexists(file))
    if data and not assignment.stores:
        yield FileSet((data,))


def _texts(written: Any) -> Iterator[str]:
    if isinstance(written, str):
        yield written
    elif isinstance(written, Mapping):
        yield from _texts([*written, *written.values()])
    elif isinstance(written, list):
        yield from (text for item in written for text in _texts(item))
