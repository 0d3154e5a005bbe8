"""The process that a trainer finds itself in, from its imports to its end."""

import atexit
import gc
import io
import logging
import multiprocessing.util
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController

from tunekit.adapters.mlflow_store import make_writable, mlflow_variables
from tunekit.engine import rendezvous
from tunekit.engine.alarm import TimeIsUp, within
from tunekit.engine.job_config import JobConfig
from tunekit.training.seeding import seed_everything

_THREAD_VARIABLES = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"]
_EXIT_SECONDS = 30

_thread_pools: ThreadpoolController | None = None
"""Finding them takes longer than a short job, so it is done when the trainer is imported."""


def load_trainer(assignment: JobConfig, threads: int, folder: Path | None = None) -> Any:
    """Set this process up for `threads` threads, and return the trainer's class or function.

    If it has yet to be imported, that happens in `folder`, or else in the user's own.
    """
    global _thread_pools
    assignment.enter()
    set_thread_variables(threads)
    os.chdir(folder or assignment.working_dir)
    is_first = _thread_pools is None
    # Imports make a million objects that live for good. Python would scan them over and over.
    gc.disable()
    try:
        import torch  # If a function imported it only once called, it would be too late to seed it.

        if is_first:
            seed_everything(assignment.context.seed)
        trainer = assignment.trainer.load()
    finally:
        if is_first:
            gc.freeze()
        gc.enable()
    _thread_pools = _thread_pools or ThreadpoolController()
    _thread_pools.limit(limits=threads)
    torch.set_num_threads(threads)
    return trainer


def start_job(assignment: JobConfig, trial: int) -> Any:
    """Enter the folder of `trial`, and return the trainer's class or function."""
    if not assignment.has_own_code:
        return load_trainer(assignment, assignment.threads)
    folder, store = assignment.workspace(trial).folder, assignment.folder.own_runs(trial)
    if rank := assignment.context.rank:  # Only the first rank's calls are kept.
        store = store.with_name(f".{store.name}-{rank}")
    # A path that an import makes absolute has to last for as long as its process does.
    importing_in = None if assignment.reuses_processes else folder
    if assignment.keeps_mlflow_calls:
        make_writable(store)
        os.environ.update(mlflow_variables(store))
    trainer = load_trainer(assignment, assignment.threads, importing_in)
    os.chdir(folder)
    os.environ["PWD"] = str(folder)
    if assignment.keeps_mlflow_calls:
        _track_to(store)
    return trainer


def find_thread_pools() -> None:
    """Look for them again, after further imports."""
    global _thread_pools
    _thread_pools = _thread_pools and ThreadpoolController()


def set_thread_variables(threads: int) -> None:
    """Tell the libraries that are loaded from now on, and child processes, how many to use."""
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)))


def restart_loader_workers() -> None:
    """Have each epoch start a `DataLoader`'s workers anew, as the first after a pause does.

    Persistent workers would carry their generators on, and draw other numbers than new ones.
    """
    from torch.utils.data import DataLoader

    DataLoader.persistent_workers = property(lambda _: False, lambda *_: None)  # type: ignore


def _track_to(store: Path) -> None:
    """Send the calls that this process and its children make to MLflow to the folder `store`."""
    os.environ.update(variables := mlflow_variables(store))
    for name in ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID"):
        os.environ.pop(name, None)
    if mlflow := sys.modules.get("mlflow"):  # The user's module may have chosen on import.
        mlflow.set_tracking_uri(variables["MLFLOW_TRACKING_URI"])
        mlflow.tracking.fluent._active_experiment_id = None
        mlflow.tracking.fluent._active_run_stack.set([])


def end_job(assignment: JobConfig) -> None:
    """Do what Python does when a script ends, so that its files are whole and its runs are ended.

    A process that takes another job keeps its threads and its exit handlers.
    """
    with suppress(TimeIsUp, Exception), within(_EXIT_SECONDS):
        if assignment.meeting and assignment.reuses_processes:
            rendezvous.leave()
        if assignment.has_own_code:
            _flush_open_files()
            gc.collect()
        while (mlflow := sys.modules.get("mlflow")) and mlflow.active_run():
            mlflow.end_run()
        if not assignment.reuses_processes:
            threading._shutdown()  # type: ignore[attr-defined]
            atexit._run_exitfuncs()
            multiprocessing.util._exit_function()  # type: ignore[attr-defined]
            logging.shutdown()


def _flush_open_files() -> None:
    for found in gc.get_objects():
        if type(found) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                found.flush()
