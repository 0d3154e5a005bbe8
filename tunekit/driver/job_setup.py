"""Turns a prepared spec into what the engine needs for each job of a search."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tunekit.contract import Context
from tunekit.data.cache import cache_folder, staged
from tunekit.driver.sources import named_above, references_among
from tunekit.engine.device import choose_device_type
from tunekit.engine.job_config import JobConfig
from tunekit.engine.placement import Placement
from tunekit.engine.sync.file_sets import FileSet, strings_in
from tunekit.engine.sync.weights import Weights
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.storage.folders import StoredFolder
from tunekit.spec.command import Command
from tunekit.spec.model import Spec
from tunekit.spec.references import Pickled, Reference
from tunekit.tasks.base.task import Prepared

_STORAGE_VARIABLES = re.compile(
    r"AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|(DEFAULT_)?REGION|ENDPOINT_URL(_S3)?"
    r"|EC2_METADATA_DISABLED)"
)


def create_job_config(
    folder: SearchFolder, spec: Spec, prepared: Prepared, placement: Placement, search_id: str = ""
) -> JobConfig:
    """Return what all jobs of a search have in common, with the files that other nodes fetch."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    context = Context(
        epochs=prepared.epochs,
        seed=spec.search.seed,
        data=Path(spec.data.path) if spec.data.path else None,
        cache=cache_folder(),
        device_type=choose_device_type(spec, placement.gpus),
        settings=prepared.settings,
    )
    storage = folder.checkpoint_store() if isinstance(folder, StoredFolder) else None
    storage_env = {
        k: v for k, v in os.environ.items() if storage and _STORAGE_VARIABLES.fullmatch(k)
    }
    has_own_code = not isinstance(spec.task, str) or any(map(spec.space.parts, spec.space.members))
    variables = {*os.environ, *spec.runtime.env}
    working_dir = Path(spec.runtime.working_dir or Path.cwd())
    texts = []
    if isinstance(spec.task, str):  # The texts in the space of one's own trainer may mean anything.
        texts = list(strings_in([spec.space.as_written(), context.settings["data"]]))
    config = JobConfig(
        trainer=_reachable_trainer(folder, prepared.trainer),
        adapter=prepared.adapter,
        goal=spec.goal,
        context=context,
        folder=SearchFolder(folder.path),
        working_dir=working_dir,
        threads=placement.threads,
        checkpoint_every=spec.training.checkpoint_every,
        env=spec.runtime.env,
        pip=spec.runtime.pip,
        has_own_code=has_own_code,
        reuses_processes=spec.runtime.reuse_processes or not has_own_code,
        keeps_mlflow_calls=bool(spec.tracking) or "MLFLOW_TRACKING_URI" not in variables,
        spec_file=Path(spec.document.source).resolve() if spec.runtime.env else None,
        named_above=named_above(spec) if has_own_code else (),
        search_id=search_id,
        storage=storage,
        storage_env=storage_env,
        stores=prepared.stores,
        weights=Weights.named_by(texts, working_dir),
    )
    return replace(config, file_sets=tuple(_file_sets(spec, config, texts)))


def _reachable_trainer(folder: SearchFolder, trainer: Reference) -> Reference:
    """Return a reference that a job can follow, after writing the file of a pickled trainer."""
    if not isinstance(trainer, Pickled):
        return trainer
    with staged(folder.trainer, synced=True) as draft:
        draft.write_bytes(trainer.content)
    return Reference(str(folder.trainer), trainer.name, trainer.folders)


def _file_sets(spec: Spec, config: JobConfig, texts: list[str]) -> Iterator[FileSet]:
    """Yield what other nodes fetch. A later set outranks an earlier one with the same root.

    `texts` are the settings that may name code or files.
    """
    data = config.context.data
    named = [*config.pip, *texts, *map(str, config.weights.folders.values())]
    code = {*config.python_path(), *config.trainer.folders}
    for reference in references_among(named, spec):
        code.update(reference.folders)
    if isinstance(spec.task, Pickled):
        named.append(config.trainer.module)
    elif isinstance(spec.task, Command):
        scripts = (Path(word) for word in spec.task.words if word.endswith((".py", ".sh")))
        code.update(file.parent for file in scripts if file.is_absolute() and file.is_file())
    if code:
        yield FileSet(tuple(sorted(code)), only_code=True, without=data)
    if spec.runtime.working_dir:
        yield FileSet((config.working_dir,), without=data)
    files = {Path(text) for text in named if text.startswith(os.sep)} - {data}
    yield from (FileSet((file,)) for file in sorted(files) if os.path.lexists(file))
    if data and not config.stores:
        yield FileSet((data,))
