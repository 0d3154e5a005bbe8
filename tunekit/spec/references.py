"""Python objects that a spec names, as `file.py:name` or `package.module:name`."""

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

_CALLERS = (
    f"{Path(__file__).parents[1]}{os.sep}",
    str(Path(importlib.__file__).parent),
    "<frozen ",
)


@dataclass(frozen=True)
class Reference:
    module: str
    """The absolute path of a `.py` file, or a dotted name."""
    name: str
    folders: tuple[Path, ...] = ()
    """Where imports are looked for first."""

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"

    def import_module(self) -> ModuleType:
        sys.path[:0] = [str(folder) for folder in self.folders if str(folder) not in sys.path]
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
        return getattr(self.import_module(), self.name)

    def accepts(self, arguments: int) -> bool:
        """Whether the object can be called with that many positional arguments."""
        try:
            inspect.signature(self.load()).bind(*[None] * arguments)
        except (TypeError, ValueError):
            return False
        return True


def user_traceback(error: BaseException) -> str:
    """The traceback from the first frame that is not tunekit's or the import system's."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_CALLERS):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))
