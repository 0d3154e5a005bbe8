"""Python objects that a spec names, as `file.py:name` or `package.module:name`."""

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from tunekit.spec.document import Document, KeyPath

_CALLERS = (
    f"{Path(__file__).parents[1]}{os.sep}",
    str(Path(importlib.__file__).parent),
    "<frozen ",
)


@dataclass(frozen=True)
class Reference:
    """The name of a Python object, which is imported only when it is needed."""

    module: str
    """The absolute path of a `.py` file, or a dotted name."""
    name: str
    folders: tuple[Path, ...] = ()
    """The folders in which imports are looked for first."""

    @classmethod
    def parse(cls, text: str, folders: Sequence[str] = ()) -> "Reference":
        """Return the reference whose `str` is `text`. A dotted name is looked for in `folders`."""
        module, _, name = text.rpartition(":")
        beside = [Path(module).parent] if module.endswith(".py") else map(Path, folders)
        return cls(module, name, tuple(beside))

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"

    def import_module(self) -> ModuleType:
        """Import the module, with `folders` at the front of `sys.path`, and return it."""
        _search_first(self.folders)
        if not self.module.endswith(".py"):
            return importlib.import_module(self.module)
        # The file keeps its own name, as pickle and its neighbours expect, unless that is taken.
        name = Path(self.module).stem
        while name in sys.modules:
            if getattr(sys.modules[name], "__file__", None) == self.module:
                return sys.modules[name]
            name += "_"
        spec = importlib.util.spec_from_file_location(name, self.module)
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        return module

    def load(self) -> Any:
        """Import the object, and return it."""
        return getattr(self.import_module(), self.name)

    def accepts(self, arguments: int) -> bool:
        """Whether the object can be called with that many positional arguments."""
        try:
            inspect.signature(self.load()).bind(*[None] * arguments)
        except (TypeError, ValueError):
            return False
        return True

    def wants_context(self) -> bool:
        """Whether a function has a second parameter that is required, or is called `context`."""
        if not self.accepts(2):
            return False
        names = list(inspect.signature(self.load()).parameters)
        return not self.accepts(1) or names[1:2] == ["context"]


def read_reference(document: Document, path: KeyPath, text: str) -> Reference | None:
    """Return the reference that `text` at `path` makes, or None if it does not look like one."""
    module, _, name = text.rpartition(":")
    if not name.isidentifier() or not module.isprintable() or not module:
        return None
    if module == "__main__":
        document.complain(path, f"a trial cannot import __main__; name the file: script.py:{name}")
    if not module.endswith(".py"):
        return Reference(module, name, (document.resolve(path, "."), Path.cwd()))
    file = document.existing(path, module)
    return Reference(str(file), name, (file.parent,))


def follow_python_path(env: Mapping[str, str]) -> None:
    """Add the PYTHONPATH of `env` to `sys.path`.

    Python reads that variable when it starts, which is before `runtime.env` is set.
    """
    folders = env.get("PYTHONPATH", "").split(os.pathsep)
    _search_first([Path(folder).resolve() for folder in folders if folder])


def _search_first(folders: Sequence[Path]) -> None:
    sys.path[:0] = [str(folder) for folder in folders if str(folder) not in sys.path]


def user_traceback(error: BaseException) -> str:
    """Return the traceback from the first frame that is not tunekit's or the import system's."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_CALLERS):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))
