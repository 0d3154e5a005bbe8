"""The process that a trainer finds itself in: its imports, threads, time limit and end."""

import atexit
import gc
import io
import logging
import multiprocessing.util
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController

from tunekit.adapters.mlflow_store import make_writable, mlflow_variables
from tunekit.engine import rendezvous
from tunekit.engine.job_config import JobConfig
from tunekit.training.seeding import seed_everything

_THREAD_VARIABLES = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"]
_EXIT_SECONDS = 30

_thread_pools: ThreadpoolController | None = None
"""Finding the pools takes longer than a short job, so it is done with the trainer's import."""
_has_timed_out = False


class TimeIsUp(BaseException):
    """Interrupts a trainer. It is no `Exception`, so the trainer's own handlers let it pass."""


def load_trainer(config: JobConfig, threads: int, folder: Path | None = None) -> Any:
    """Set this process up for `threads` threads, and return the trainer's class or function.

    If it has yet to be imported, that happens in `folder`, or else in the user's own.
    """
    global _thread_pools
    config.enter()
    set_thread_variables(threads)
    os.chdir(folder or config.working_dir)
    if not config.uses_torch:
        return config.trainer.load()
    is_first = _thread_pools is None
    # Imports make a million objects that live for good. Python would scan them over and over.
    gc.disable()
    try:
        import torch  # If a function imported it only once called, it would be too late to seed it.

        if is_first:
            seed_everything(config.context.seed)
        trainer = config.trainer.load()
    finally:
        if is_first:
            gc.freeze()
        gc.enable()
    _thread_pools = _thread_pools or ThreadpoolController()
    _thread_pools.limit(limits=threads)
    torch.set_num_threads(threads)
    return trainer


def start_job(config: JobConfig, trial: int) -> Any:
    """Enter the folder of `trial`, and return the trainer's class or function."""
    if not config.has_own_code:
        return load_trainer(config, config.threads)
    folder = config.workspace(trial).folder
    store = config.folder.own_runs(trial)
    if rank := config.context.rank:  # Only the first rank's calls are kept.
        store = store.with_name(f".{store.name}-{rank}")
    # A path that an import makes absolute has to last for as long as its process does.
    importing_in = None if config.reuses_processes else folder
    if config.keeps_mlflow_calls:
        make_writable(store)
        os.environ.update(mlflow_variables(store))
    trainer = load_trainer(config, config.threads, importing_in)
    os.chdir(folder)
    os.environ["PWD"] = str(folder)
    if config.keeps_mlflow_calls:
        _redirect_mlflow(store)
    return trainer


def find_thread_pools() -> None:
    """Look for the libraries' thread pools again, after further imports."""
    global _thread_pools
    _thread_pools = _thread_pools and ThreadpoolController()


def set_thread_variables(threads: int) -> None:
    """Set the threads of the libraries that are loaded from now on, and of child processes."""
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)))


def _redirect_mlflow(store: Path) -> None:
    """Send the calls that this process and its children make to MLflow to the folder `store`."""
    variables = mlflow_variables(store)
    os.environ.update(variables)
    for name in ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID"):
        os.environ.pop(name, None)
    if mlflow := sys.modules.get("mlflow"):  # The user's module may have chosen on import.
        mlflow.set_tracking_uri(variables["MLFLOW_TRACKING_URI"])
        mlflow.tracking.fluent._active_experiment_id = None
        mlflow.tracking.fluent._active_run_stack.set([])


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Raise `TimeIsUp` in the block, which runs in the main thread, once it takes `seconds`."""
    if seconds is None:
        yield
        return
    handler = signal.signal(signal.SIGALRM, _time_out)
    try:
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-3))
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)


@contextmanager
def time_limit_paused() -> Iterator[None]:
    """Keep the time that the block takes from counting towards the limit."""
    seconds_left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, seconds_left)


def has_timed_out() -> bool:
    """Whether a trainer was ever interrupted halfway, after which this process takes no job."""
    return _has_timed_out


def _time_out(*_: object) -> None:
    global _has_timed_out
    _has_timed_out = True
    raise TimeIsUp


def end_job(config: JobConfig) -> None:
    """Do what Python does when a script ends, so that its files are whole and its runs are ended.

    A process that takes another job keeps its threads and its exit handlers.
    """
    with suppress(TimeIsUp, Exception), time_limit(_EXIT_SECONDS):
        if config.rendezvous and config.reuses_processes:
            rendezvous.leave()
        if config.has_own_code:
            _flush_open_files()
            gc.collect()
        while (mlflow := sys.modules.get("mlflow")) and mlflow.active_run():
            mlflow.end_run()
        if not config.reuses_processes:
            threading._shutdown()  # type: ignore[attr-defined]
            atexit._run_exitfuncs()
            multiprocessing.util._exit_function()  # type: ignore[attr-defined]
            logging.shutdown()


def _flush_open_files() -> None:
    for found in gc.get_objects():
        if type(found) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                found.flush()
