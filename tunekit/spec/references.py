"""Python objects that a spec names, as `file.py:name` or `package.module:name`, or holds."""

import importlib
import importlib.util
import inspect
import io
import os
import pickle
import site
import sys
import sysconfig
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from tunekit.spec.document import Document, KeyPath
from tunekit.spec.launch_code import without_launch_code
from tunekit.spec.tune_space import bound_parameters

PICKLE = "trainer.pkl"
"""The file, in a search's folder, that holds a trainer which no module defines."""

_CALLERS = (
    f"{Path(__file__).parents[1]}{os.sep}",
    str(Path(importlib.__file__).parent),
    "<frozen ",
)


@dataclass(frozen=True)
class Reference:
    """The name of a Python object, which is imported only when it is needed."""

    module: str
    """The absolute path of a `.py` file or of a `PICKLE`, or a dotted name."""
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
        if self.module.endswith(PICKLE):
            return _unpickled_module(self.module, self.name)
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
            source = importlib.util.decode_source(Path(self.module).read_bytes())
            if tree := without_launch_code(source):
                exec(compile(tree, self.module, "exec"), vars(module))
            else:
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


@dataclass(frozen=True, kw_only=True)
class Pickled(Reference):
    """A trainer that cannot be imported, such as a closure or a notebook's class.

    Jobs get a plain `Reference` to the file that `content` is written to.
    """

    content: bytes = field(repr=False)
    given: Any = field(default=None, compare=False, repr=False)
    """The object itself, if this process has it. Unpickling would redefine a notebook's class."""

    @classmethod
    def of(cls, content: bytes, name: str) -> "Pickled":
        """Return the trainer that an earlier search has stored."""
        return cls(PICKLE, name, (Path.cwd(),), content=content)

    def import_module(self) -> ModuleType:
        return self._module

    @cached_property
    def _module(self) -> ModuleType:
        _search_first(self.folders)
        return _module_with(self.name, self.given or pickle.loads(self.content))


@cache
def _unpickled_module(file: str, name: str) -> ModuleType:
    return _module_with(name, pickle.loads(Path(file).read_bytes()))


def _module_with(name: str, value: Any) -> ModuleType:
    module = ModuleType("trainer")
    setattr(module, name, value)
    return module


def reference_to(document: Document, path: KeyPath, value: Callable[..., Any]) -> Reference | None:
    """Return a reference to an object of this process, or complain and return None."""
    named = getattr(value, "func", value)  # A `partial` has no name of its own.
    name = getattr(named, "__name__", type(named).__name__)
    module = sys.modules.get(getattr(named, "__module__", ""))
    file = Path(getattr(module, "__file__", None) or "").absolute()
    folders = [Path.cwd()]
    if module and (root := import_root(module.__name__, file)) and not is_installed(file):
        folders.insert(0, root)
    if module and is_importable(value):
        is_script = file.stem == module.__name__ and not is_installed(file)
        return Reference(str(file) if is_script else module.__name__, name, tuple(folders))
    try:
        content = _dumps(value)
    except Exception as error:
        message = f"{name} uses something that cannot be sent to a trial ({error})"
        document.complain(path, f"{message}; make that within {name}")
        return None
    name = name if name.isidentifier() else "objective"
    return Pickled(PICKLE, name, tuple(folders), content=content, given=value)


def _dumps(value: Any) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, each: Any) -> Any:
            bound = bound_parameters(each)
            return super().reducer_override(each) if bound is None else (dict, (bound,))

    Pickler(stream := io.BytesIO()).dump(value)
    return stream.getvalue()


def import_root(name: str, file: Path) -> Path | None:
    """Return the folder on `sys.path` from which the module `name` has the Python file `file`."""
    depth = name.count(".") + (1 if file.stem == "__init__" else 0)
    return file.parents[depth] if file.suffix == ".py" and depth < len(file.parents) else None


def is_importable(value: Any) -> bool:
    """Whether another process can import a class or a function by its module and name."""
    module = sys.modules.get(getattr(value, "__module__", ""))
    has_file = module and module.__name__ != "__main__" and hasattr(module, "__file__")
    return bool(has_file) and getattr(module, getattr(value, "__name__", ""), None) is value


def is_installed(file: Path) -> bool:
    """Whether `file` belongs to Python, to an installed package or to tunekit."""
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return in_packages or any(map(file.is_relative_to, _library_folders()))


@cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), _CALLERS[0]]
    return [Path(folder).resolve() for folder in folders]


def read_reference(document: Document, path: KeyPath, text: str) -> Reference | None:
    """Return the reference that `text` at `path` makes, or None if it does not look like one."""
    module, _, name = text.rpartition(":")
    if not name.isidentifier() or not module.isprintable() or not module:
        return None
    if module == "__main__":
        document.complain(path, f"a trial cannot import __main__; name the file: script.py:{name}")
    if module.endswith(PICKLE):
        file = document.existing(path, module)
        return Pickled.of(file.read_bytes() if file.is_file() else b"", name)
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
