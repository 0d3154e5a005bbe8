"""Copy the code that a model needs beside its weights, and find what that code needs in turn."""

import ast
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from tunekit.data.cache import digest
from tunekit.spec.references import Reference

_PACKAGE = Path(__file__).parents[1]
_OUR_IMPORT = re.compile(r"^from tunekit\.([\w.]+)(?= import )", re.MULTILINE)
_INSTALLED = {"site-packages", "dist-packages"}
_DISTRIBUTIONS = {"PIL": "pillow"}


def copy_ours(modules: Iterable[str], folder: Path) -> str:
    """With all that they import from tunekit, as a package whose name is returned.

    The name follows from the code, so that models of several releases load in one process.
    """
    sources: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        if (module := waiting.pop()) not in sources:
            sources[module] = _file_of(module, _PACKAGE).read_text(encoding="utf-8")
            waiting += _OUR_IMPORT.findall(sources[module])
    package = f"winner_{digest(sorted(sources.items()))[:12]}"
    for module, source in sources.items():
        (file := _file_of(module, folder / package)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(_OUR_IMPORT.sub(rf"from {package}.\1", source), encoding="utf-8")
    return package


def copy_own(reference: Reference, folder: Path) -> set[str]:
    """Its module and all that this imports, except what is installed, whose names are returned."""
    reference.import_module()  # Its folders are now on the path.
    folder.mkdir(parents=True, exist_ok=True)
    waiting = {reference.module.partition(".")[0]}
    if reference.module.endswith(".py"):
        waiting = imported_by([Path(shutil.copy(reference.module, folder))])
    seen, installed = set[str](), set[str]()
    while waiting := waiting - seen:
        seen.add(name := waiting.pop())
        places = _places_of(name)
        if name == "tunekit" or any(_INSTALLED.intersection(place.parts) for place in places):
            installed.add(name)
        else:
            waiting |= imported_by(file for place in places for file in _copy(place, folder))
    return installed


def imported_by(files: Iterable[Path]) -> set[str]:
    """Top-level modules, without the standard library's."""
    names = set()
    for file in files:
        with suppress(SyntaxError, ValueError):  # It is compiled, or nothing imports it.
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import):
                    names |= {alias.name for alias in node.names}
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    names.add(node.module)
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"__main__"}


def requirements_for(modules: Iterable[str]) -> list[str]:
    """At the installed versions, less local labels such as `+cpu`, which no index has."""
    lines = set()
    for module in modules:
        name = _DISTRIBUTIONS.get(module, module)
        if not _version(name):  # Asking every distribution takes a second.
            name = metadata.packages_distributions().get(module, [name])[0]
        lines.add("==".join(filter(None, [name.replace("_", "-"), _version(name)])))
    return sorted(lines)


def _version(distribution: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(distribution).partition("+")[0]
    return None


def _file_of(module: str, package: Path) -> Path:
    return package.joinpath(*module.split(".")).with_suffix(".py")


def _places_of(module: str) -> list[Path]:
    """A file, or a package's folders. An optional import that is missing has none."""
    if (spec := find_spec(module)) is None:
        return []
    return list(map(Path, spec.submodule_search_locations or filter(None, [spec.origin])))


def _copy(place: Path, folder: Path) -> Iterator[Path]:
    for file in list(place.rglob("*.py")) if place.is_dir() else [place]:
        (copy := folder / file.relative_to(place.parent)).parent.mkdir(parents=True, exist_ok=True)
        yield Path(shutil.copy(file, copy))
