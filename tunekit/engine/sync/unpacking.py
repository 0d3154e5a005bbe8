"""Make a job at home on a node that is not the driver's. What is fetched serves the whole node."""

import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Protocol

from tunekit.contract import Job
from tunekit.data.cache import cache_folder, cached_folder, digest, evict_for, lock_for, staged
from tunekit.data.storage import Stamp
from tunekit.engine.job_config import JobConfig
from tunekit.engine.sync.file_sets import FileSet, Manifest, is_here, relocated
from tunekit.ledger.folder import SearchFolder
from tunekit.spec.references import Reference

JOBS = "jobs"
"""The folder in a node's cache in which jobs write."""


class FileClient(Hashable, Protocol):
    """The driver's disk. A `name` is a path within the search's folder."""

    def manifest(self, parcel: FileSet) -> Manifest: ...

    def copy(self, sizes: Mapping[str, int], target: Callable[[str], Path]) -> None:
        """Each of the driver's files in `sizes` to its `target`."""

    def get(self, name: str, file: Path) -> None: ...

    def put(self, file: Path, name: str) -> None: ...

    def append(self, name: str, content: bytes) -> None: ...

    def remove(self, name: str) -> None: ...

    def own_files(self, trial: int) -> dict[str, Stamp | None]:
        """The files that the trial's code has written so far."""

    def replace_winner(self, draft: str) -> None: ...


def unpacked(job: Job, assignment: JobConfig, depot: FileClient) -> tuple[Job, JobConfig]:
    """Both, with this node's paths."""
    own, context, trainer = cache_folder(), assignment.context, assignment.trainer
    for entry in assignment.stores:
        _fetch_entry(depot, entry, own / entry.relative_to(context.cache))
    moves = {old: new for p in assignment.file_sets for old, new in _fetched(depot, p, own).items()}
    folder = own / JOBS / f"{assignment.search_id}-{context.rank}"
    working_dir = relocated(assignment.working_dir, moves)
    if not working_dir.is_dir():
        (working_dir := folder / "work").mkdir(parents=True, exist_ok=True)
    env = dict(assignment.env)
    if "PYTHONPATH" in env:
        folders = relocated(assignment.python_path(), moves)
        env["PYTHONPATH"] = os.pathsep.join(map(str, folders))
    data, settings = relocated([context.data, context.settings], moves)
    return replace(job, params=relocated(job.params, moves)), replace(
        assignment,
        trainer=Reference(*relocated([trainer.module, trainer.name, trainer.folders], moves)),
        context=replace(context, cache=own, data=data, settings=settings),
        folder=SearchFolder(folder),
        node_folder=SearchFolder(own / JOBS / f"{assignment.search_id}-0"),
        working_dir=working_dir,
        env=env,
        pip=relocated(assignment.pip, moves),
    )


@cache
def _fetched(depot: FileClient, parcel: FileSet, own: Path) -> dict[Path, Path]:
    """Where each of its roots is here."""
    manifest = depot.manifest(parcel)
    if is_here(manifest):
        return {root: root for root in parcel.roots}

    def write(draft: Path) -> None:
        sizes = {file: stamp.size for file, stamp in manifest.items()}
        depot.copy(sizes, lambda file: _below(draft, Path(file)))

    folder = cached_folder(own / "shipped" / digest(sorted(manifest.items())), write)
    return {root: _below(folder, root) for root in parcel.roots}


def _fetch_entry(depot: FileClient, entry: Path, target: Path) -> None:
    """A file's name in the cache says what it holds, so one that is here already is right."""
    manifest = depot.manifest(FileSet((entry,)))
    for source, stamp in manifest.items():
        if not (file := target / Path(source).name).exists():
            with lock_for(file):
                if not file.exists():
                    evict_for(target, sum(each.size for each in manifest.values()))
                    with staged(file) as draft:
                        depot.copy({source: stamp.size}, lambda _: draft)


def _below(folder: Path, path: Path) -> Path:
    return folder / path.relative_to(path.anchor)
