"""Imports once, in the process that jobs are forked from, what each of them would import."""

import gc
import importlib
import os
import re
import site
import sys
import sysconfig
import tempfile
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil

from tunekit.adapters.mlflow_store import mlflow_variables
from tunekit.engine.job_config import JobConfig
from tunekit.engine.process import find_thread_pools, load_trainer, set_thread_variables
from tunekit.errors import UserError

_NOT_THE_USERS = re.compile(r"PWD$|_?(KMP|MKL|MLFLOW|OMP|OPENBLAS|TORCHINDUCTOR)_")
"""The variables that tunekit sets for a job, and that libraries set when they are imported."""
_NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"


class UnsafeToFork(Exception):
    """An import has started a thread or CUDA, opened a file, made a path absolute, or failed."""


def preload_torch(config: JobConfig) -> None:
    """Import torch with one thread, since a fork cannot use a pool that its parent has made."""
    with suppress(UserError):  # The job will report it.
        config.enter()
    set_thread_variables(1)
    gc.disable()
    if config.uses_torch:
        os.environ[_NVML_CHECK] = "1"  # Or `torch.cuda.is_available()` would start CUDA.
        import torch  # noqa: F401
    gc.freeze()
    gc.enable()


def preload_trainer(config: JobConfig) -> None:
    """Import the trainer. Raises `UnsafeToFork`, after which this process is of no use."""
    with tempfile.TemporaryDirectory(prefix="tunekit-") as scratch, _staying_forkable():
        if config.keeps_mlflow_calls:
            os.environ.update(mlflow_variables(Path(scratch, "mlflow")))
        with _noticing_getcwd():
            load_trainer(config, threads=1)


def preload_modules(names: Collection[str]) -> None:
    """Import what a job had to. Raises `UnsafeToFork`, after which this process is of no use."""
    with _staying_forkable():
        for name in names:
            with suppress(ImportError):  # Some modules are made by others, and have no file.
                importlib.import_module(name)
        find_thread_pools()
        gc.freeze()


class LateImports:
    """The installed modules that a job imports as it runs, as torch does for an optimiser."""

    def __init__(self) -> None:
        self._modules = set(sys.modules)
        self._user_variables = _user_variables()

    def names(self) -> list[str]:
        """Return the modules that have been imported since this object was made.

        If the job has set variables, new packages are left out, as they may be meant for those.
        """
        installed = (*site.getsitepackages(), site.getusersitepackages(), sys.base_prefix)
        may_add_packages = _user_variables() == self._user_variables
        return [
            name
            for name, module in list(sys.modules.items())
            if name not in self._modules
            and (may_add_packages or name.partition(".")[0] in self._modules)
            and str(getattr(module, "__dict__", {}).get("__file__")).startswith(installed)
        ]


def _user_variables() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if not _NOT_THE_USERS.match(k)}


@contextmanager
def _staying_forkable() -> Iterator[None]:
    """Raise `UnsafeToFork` if the block fails, or starts CUDA or a thread, or leaves a file open.

    A fork has none of its parent's threads, and shares its place in each open file.
    """
    process = psutil.Process()
    threads, files = process.num_threads(), process.num_fds()
    try:
        yield
    except (Exception, SystemExit) as error:
        raise UnsafeToFork from error
    is_on_the_gpu = "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()
    if is_on_the_gpu or process.num_threads() > threads or process.num_fds() > files:
        raise UnsafeToFork


@contextmanager
def _noticing_getcwd() -> Iterator[None]:
    """Raise `UnsafeToFork` if the user's code asks for the working directory, as `abspath` does.

    It would keep a path into the project, where each trial has to have one into its own folder.
    """
    getcwd = os.getcwd
    stdlib = sysconfig.get_path("stdlib")
    path_modules = ("<frozen posixpath>", f"{stdlib}/pathlib")
    libraries = ("<", stdlib, f"{Path(__file__).parents[1]}/")
    callers: list[str] = []

    def noting_caller() -> str:
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
        callers.append(next(file for file in files if not file.startswith(path_modules)))
        return getcwd()

    with mock.patch.object(os, "getcwd", noting_caller):
        yield
    if any(not (file.startswith(libraries) or "-packages/" in file) for file in callers):
        raise UnsafeToFork
