"""The process that a trainer finds itself in: folder, environment, threads and output."""

import gc
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from tunekit.spec.references import Reference, follow_python_path

_THREAD_VARIABLES = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"]


def enter_process(
    trainer: Reference, working_dir: Path, env: Mapping[str, str], threads: int
) -> Any:
    """Make this process look like a script started by the user, and return the trainer."""
    os.chdir(working_dir)
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)) | dict(env))
    sys.argv = [trainer.module]
    follow_python_path(env)
    return _import(trainer, threads)


@lru_cache(maxsize=1)
def _import(trainer: Reference, threads: int) -> Any:
    # Imports make a million objects that live for good. Python would scan them over and over.
    gc.disable()
    try:
        loaded = trainer.load()
        import torch  # If a function imported it only once called, it would be too late to seed it.
    finally:
        gc.freeze()
        gc.enable()
    threadpool_limits(threads)
    torch.set_num_threads(threads)
    return loaded


@contextmanager
def output_to(file: Path) -> Iterator[None]:
    """Add all that is printed to `file`, from Python, from C libraries and from child processes."""
    file.parent.mkdir(parents=True, exist_ok=True)
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with file.open("ab") as log:
        for descriptor in saved:
            os.dup2(log.fileno(), descriptor)
    try:
        with redirect_stdout(_stream(1)), redirect_stderr(_stream(2)):
            yield
    finally:
        for descriptor, original in saved.items():
            with suppress(OSError):  # The disk may be full.
                _stream(descriptor).flush()
            os.dup2(original, descriptor)
            os.close(original)


@cache
def _stream(descriptor: int) -> Any:
    """It is never closed, since a logging handler that one job made is still there in the next."""
    return os.fdopen(descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False)
