"""Runs a job on any node, by fetching what it reads and sending back what it writes.

What is fetched serves the whole node. What is sent has arrived before the driver hears of it.
"""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path

from filelock import Timeout

from tunekit.adapters.workspace import Workspace
from tunekit.contract import Job
from tunekit.data.cache import cache_folder, cached_folder, digest, evict_for, lock_for, staged
from tunekit.data.storage import Stamp
from tunekit.engine.host_client import HostClient, Request
from tunekit.engine.job_config import JobConfig
from tunekit.engine.sync.file_sets import (
    FileClient,
    FileSet,
    is_visible_here,
    relocated,
    strings_in,
)
from tunekit.engine.sync.weights import LOCAL_DIR
from tunekit.engine.worker import Report, run_job
from tunekit.ledger.events import EpochFinished, WinnerDelivered
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.storage.checkpoints import CheckpointStore
from tunekit.spec.references import Reference

_KEPT_ON_A_NODE = 32
"""So many checkpoints, and so many working folders, are kept in case their trials come back."""
_OUTPUT_BYTES_A_CALL = 2**22
_JOBS_FOLDER = "jobs"
"""The folder in a node's cache in which jobs write."""
_LOADING_LOCK = "loading"
"""The lock, in a trial's folder, that keeps its checkpoints on the node."""


def run_anywhere(
    host: HostClient,
    job: Job,
    config: JobConfig,
    client: FileClient | None = None,
    give_up: Callable[[], object] = lambda: False,
) -> Generator[Report, None, None]:
    """Run `job` in `host`, and yield its reports. An error in moving files is raised, not reported.

    Args:
        client: The way to the driver's disk, or None on the driver's node.
        give_up: It is asked often, and ends the job with `ProcessLost` once its answer is true.
    """
    os.environ.update(config.storage_env)
    if client:
        job, config = _fetch_inputs(job, config, client)
    checkpoints = config.storage or client
    trial_sync = _TrialSync(job, config, client) if client else None
    request = Request(partial(run_job, job), config, job.trial)
    with ExitStack() as stack:
        if trial_sync:
            stack.callback(trial_sync.send_output)  # The job may die or be stopped.
        reports: Iterator[Report] = stack.enter_context(closing(host.run(request, give_up)))
        if checkpoints and job.checkpoint_epoch:
            with lock_for(config.folder.trial(job.trial) / _LOADING_LOCK):
                _fetch_checkpoint(job, config, checkpoints)
                reports = chain([next(reports)], reports)
        for report in reports:
            if checkpoints and config.context.rank == 0:
                _send_checkpoints(report, config.folder, checkpoints)
            if trial_sync:
                trial_sync.send(report)
            yield report


def _fetch_inputs(job: Job, config: JobConfig, client: FileClient) -> tuple[Job, JobConfig]:
    """Fetch the code and data that a job reads, and return it with this node's paths."""
    local_cache = cache_folder()
    context, trainer = config.context, config.trainer
    for entry in config.stores:
        _fetch_cache_entry(client, entry, local_cache / entry.relative_to(context.cache))
    texts = set(strings_in([job.params, job.runners_up, context.settings]))
    config.weights.fill_caches(texts, client, {**os.environ, **config.env})
    moves: dict[Path | str, Path | str] = {}
    for file_set in config.file_sets:
        moves |= _fetch_file_set(client, file_set, local_cache).items()
    weights = replace(config.weights, folders=relocated(config.weights.folders, moves))
    moves |= {name: f"{LOCAL_DIR}{folder}" for name, folder in weights.folders.items()}

    jobs_folder = local_cache / _JOBS_FOLDER
    folder = jobs_folder / f"{config.search_id}-{context.rank}"
    working_dir = relocated(config.working_dir, moves)
    if not working_dir.is_dir():
        working_dir = folder / "work"
        working_dir.mkdir(parents=True, exist_ok=True)
    env = dict(config.env)
    if "PYTHONPATH" in env:
        env["PYTHONPATH"] = os.pathsep.join(map(str, relocated(config.python_path(), moves)))
    data, settings = relocated([context.data, context.settings], moves)
    local_config = replace(
        config,
        trainer=Reference(*relocated([trainer.module, trainer.name, trainer.folders], moves)),
        context=replace(context, cache=local_cache, data=data, settings=settings),
        folder=SearchFolder(folder),
        node_folder=SearchFolder(jobs_folder / f"{config.search_id}-0"),
        working_dir=working_dir,
        env=env,
        pip=relocated(config.pip, moves),
        weights=weights,
    )
    params, runners_up = relocated([job.params, job.runners_up], moves)
    return replace(job, params=params, runners_up=runners_up), local_config


@cache
def _fetch_file_set(client: FileClient, file_set: FileSet, local_cache: Path) -> dict[Path, Path]:
    """Copy the set unless this node sees it already, and return where each of its roots is."""
    manifest = client.manifest(file_set)
    if is_visible_here(manifest):
        return {root: root for root in file_set.roots}

    def write(draft: Path) -> None:
        sizes = {file: stamp.size for file, stamp in manifest.items()}
        client.copy(sizes, lambda file: _below(draft, Path(file)))

    folder = cached_folder(local_cache / "shipped" / digest(sorted(manifest.items())), write)
    return {root: _below(folder, root) for root in file_set.roots}


def _below(folder: Path, path: Path) -> Path:
    return folder / path.relative_to(path.anchor)


def _fetch_cache_entry(client: FileClient, entry: Path, target: Path) -> None:
    """Copy the files that are missing. A file's name in the cache says what it holds."""
    manifest = client.manifest(FileSet((entry,)))
    for source, stamp in manifest.items():
        file = target / Path(source).name
        if not file.exists():
            with lock_for(file):
                if not file.exists():
                    evict_for(target, sum(each.size for each in manifest.values()))
                    with staged(file) as draft:
                        client.copy({source: stamp.size}, lambda _: draft)


def _fetch_checkpoint(job: Job, config: JobConfig, store: CheckpointStore | FileClient) -> None:
    """Fetch the checkpoint that `job` starts from, unless this node wrote it.

    A copy on any other node may be of an attempt that was given up.
    """
    file = config.folder.checkpoint(job.trial, job.checkpoint_epoch)
    if job.checkpoint_node and job.checkpoint_node == config.node and file.exists():
        file.touch()
    else:
        store.get(config.folder.name_of(file), file)


def _send_checkpoints(
    report: Report, folder: SearchFolder, store: CheckpointStore | FileClient
) -> None:
    for event in report:
        if isinstance(event, EpochFinished):
            file = folder.checkpoint(event.trial, event.epoch)
            if file.exists():
                store.put(file, folder.name_of(file))


class _TrialSync:
    """Fetches a trial's own files, sends what its job writes, and keeps this node tidy."""

    def __init__(self, job: Job, config: JobConfig, client: FileClient) -> None:
        self._job = job
        self._folder = config.folder
        self._backbone_folders = config.weights.folders
        self._client = client
        self._jobs_folder = config.context.cache / _JOBS_FOLDER
        self._is_first_rank = config.context.rank == 0
        self._clear_earlier_attempt()
        self._own_files = self._fetch_own_files(config.node_folder or config.folder)
        self._sent = {file: Stamp.of(file) for file in self._own_files}

    def send(self, report: Report) -> None:
        """Send all that the job has written up to `report`, apart from its checkpoints."""
        self.send_output()
        if self._is_first_rank:
            self._send_own_files()
        if any(isinstance(event, WinnerDelivered) and not event.error for event in report):
            self._send_winner()
        self._folder.drop_checkpoints(self._job.trial, self._job.stop, best=None, resumable=1)
        self._evict_oldest()

    def send_output(self) -> None:
        """Send what the job has printed since the last call."""
        output = self._folder.output(self._job.trial)
        offset_file = output.with_suffix(".sent")
        if output.exists():
            with output.open("rb") as stream:
                stream.seek(int(self._folder.read(offset_file) or 0))
                while content := stream.read(_OUTPUT_BYTES_A_CALL):
                    self._client.append(self._folder.name_of(output), content)
                    offset_file.write_text(str(stream.tell()))

    def _clear_earlier_attempt(self) -> None:
        job, folder = self._job, self._folder
        folder.drop_checkpoints(job.trial, job.start, best=job.checkpoint_epoch, resumable=0)
        self.send_output()  # An attempt that died here may have said why.
        for file in folder.trial(job.trial).glob("output.*"):
            file.unlink()
        shutil.rmtree(folder.pictures(job.trial), ignore_errors=True)

    def _fetch_own_files(self, folder: SearchFolder) -> set[Path]:
        """Fetch the trial's files that differ from the driver's in size or time."""
        trial = self._job.trial
        stamps = self._client.own_files(trial)
        wanted = {folder.path / name: stamp for name, stamp in stamps.items()}
        with lock_for(folder.workspace(trial).root):
            for file in set(folder.own_files(trial)) - wanted.keys():
                file.unlink()
            for file, stamp in wanted.items():
                if Stamp.of(file) != stamp:
                    self._client.get(folder.name_of(file), file)
            with suppress(FileNotFoundError):
                os.utime(folder.workspace(trial).root)
        return set(wanted)

    def _send_own_files(self) -> None:
        trial, folder = self._job.trial, self._folder
        own_files = set(folder.own_files(trial))
        for file in [*own_files, *folder.files(folder.pictures(trial))]:
            stamp = Stamp.of(file)
            if stamp not in (None, self._sent.get(file)):
                self._client.put(file, folder.name_of(file))
                self._sent[file] = stamp
        for file in self._own_files - own_files:
            self._client.remove(folder.name_of(file))
            self._sent.pop(file, None)
        self._own_files = own_files

    def _send_winner(self) -> None:
        draft = f".winner-{uuid.uuid4().hex}"
        winner = self._folder.winner
        for name, folder in self._backbone_folders.items():  # Its copy is only on this node.
            for file in winner.glob("model.json"):
                text = file.read_text(encoding="utf-8")
                text = text.replace(json.dumps(f"{LOCAL_DIR}{folder}"), json.dumps(name))
                file.write_text(text, encoding="utf-8")
        for file in filter(Path.is_file, winner.rglob("*")):
            self._client.put(file, f"{draft}/{file.relative_to(winner).as_posix()}")
        self._client.replace_winner(draft)

    def _evict_oldest(self) -> None:
        with suppress(FileNotFoundError):  # Another job is doing the same.
            for file in self._beyond_the_newest("epoch-*.pt"):
                with suppress(Timeout), lock_for(file.with_name(_LOADING_LOCK), wait=False):
                    file.unlink()
            for workspace in map(Workspace, self._beyond_the_newest("work")):
                workspace.remove_unless_open()

    def _beyond_the_newest(self, pattern: str) -> list[Path]:
        """Return the matches in all trials' folders on this node that are too old to be kept."""
        paths = sorted(self._jobs_folder.glob(f"*/*/*/{pattern}"), key=os.path.getmtime)
        return paths[:-_KEPT_ON_A_NODE]
