"""Import one's own code before a search, as its trials will, so that a mistake shows only once."""

import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from unittest import mock

from tunekit.data.cache import cache_folder
from tunekit.errors import UserError
from tunekit.spec.document import KeyPath, did_you_mean
from tunekit.spec.model import Spec
from tunekit.spec.references import Reference, follow_python_path, import_root, user_traceback
from tunekit.tasks.packages import use_packages
from tunekit.training.parts import misnamed_hook, required_arguments

_checking = ContextVar("checking", default=False)


def refuse_while_importing() -> None:
    """Raise `UserError` if the user's code is being imported for a check.

    A script that names itself as the trainer would otherwise start a search in every trial.
    """
    if _checking.get():
        raise UserError("a search starts on import; put it under `if __name__ == '__main__':`")


@contextmanager
def as_in_a_trial(spec: Spec) -> Iterator[None]:
    """Set this process up as a trial's for the user's code, and afterwards leave it as it was.

    Otherwise a neighbour called `optuna.py` would hide the library, and a file that is edited
    between two searches would not be read again.
    """
    known, folders, token = set(sys.modules), set(sys.path), _checking.set(True)
    with (
        chdir(spec.runtime.working_dir or "."),
        mock.patch.dict(os.environ, spec.runtime.env),
        mock.patch.multiple(sys, argv=sys.argv[:1], path=list(sys.path)),
        redirect_stdout(sys.stderr),
    ):
        try:
            use_packages(spec.runtime.pip, cache_folder())
            follow_python_path(spec.runtime.env)
            yield
        finally:
            _checking.reset(token)
            own = {*map(Path, set(sys.path) - folders), *map(Path, import_folders(spec))}
            _forget(
                {name for name in list(sys.modules) if name.partition(".")[0] not in known}, own
            )


def _forget(modules: set[str], folders: set[Path]) -> None:
    """Drop those of `modules` that were found in `folders`."""
    for name in modules:
        file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
        if import_root(name, file) in folders:
            del sys.modules[name]


def import_checked(spec: Spec, path: KeyPath, reference: Reference) -> Any:
    """Return the object, or complain about `path` and return None. Call it in `as_in_a_trial`."""
    try:
        module = reference.import_module()
    except (Exception, SystemExit) as error:
        cause = user_traceback(error).rstrip()
        spec.document.complain(path, f"{reference.module} cannot be imported:\n{cause}")
        return None
    if not callable(found := getattr(module, reference.name, None)):
        hint = did_you_mean(reference.name, [name for name in vars(module) if name[0] != "_"])
        message = f"{reference.module} has no class or function '{reference.name}'{hint}"
        spec.document.complain(path, message)
        return None
    return found


def check_parts(spec: Spec, **positional: int) -> None:
    """Complain about each part that cannot be imported, or would not take its settings.

    `positional` counts the arguments of the kinds that this task calls in a way of its own.
    """
    folders = import_folders(spec)
    with as_in_a_trial(spec):
        for key in spec.space.members:
            for name, settings in spec.space.parts(key).items():
                reference = Reference.parse(name, folders)
                if part := import_checked(spec, ("space", key), reference):
                    needed = required_arguments(key, part, positional.get(key))
                    _check_settings(spec, key, reference, part, needed, list(settings.members))
                if key == "hooks" and (problem := misnamed_hook(part)):
                    spec.document.complain(("space", key), problem)


def _check_settings(
    spec: Spec, key: str, reference: Reference, part: Any, needed: list[str], settings: list[str]
) -> None:
    takes = inspect.signature(part).parameters
    for setting in needed:
        if setting not in settings:
            message = f"{reference.name} needs '{setting}'; give it beside the part's name"
            spec.document.complain(("space", key), message)
    if any(taken.kind == taken.VAR_KEYWORD for taken in takes.values()):
        return
    for setting in settings:
        if setting not in takes:
            message = f"{reference.name} takes no '{setting}'{did_you_mean(setting, takes)}"
            spec.document.complain(("space", key, setting), message)


def import_folders(spec: Spec) -> tuple[str, ...]:
    """Return the folders in which the user's `package.module:name` is looked for."""
    return str(spec.document.folder), str(Path.cwd())
