"""Copy the code that a model needs beside its weights, and find what that code needs in turn."""

import ast
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec, resolve_name
from pathlib import Path

from tunekit.data.cache import digest
from tunekit.spec.references import Reference

_INSTALLED = {"site-packages", "dist-packages"}

_DISTRIBUTIONS = {"PIL": "pillow"}


def copy_modules(modules: Sequence[str], folder: Path) -> str:
    """Copy `modules` into a new package in `folder`, and return that package's name.

    All that they import from their own top-level packages with `from ... import` is copied too,
    and those imports are pointed at the copies. The name follows from the code, so that models of
    several releases load in one process.
    """
    roots = {module.partition(".")[0] for module in modules}
    sources: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        if (module := waiting.pop()) not in sources:
            sources[module] = _source_file(module).read_text(encoding="utf-8")
            for statement in _imports_from(roots, sources[module]):
                waiting += _modules_needed(statement, module)
    package = f"winner_{digest(sorted(sources.items()))[:12]}"
    for module, source in sources.items():
        path = folder.joinpath(package, *module.split("."))
        file = path / "__init__.py" if _is_package(module) else path.with_suffix(".py")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(_moved_into(package, roots, source), encoding="utf-8")
    return package


def _source_file(module: str) -> Path:
    return Path(str(getattr(find_spec(module), "origin", None)))


def _is_package(module: str) -> bool:
    return getattr(find_spec(module), "submodule_search_locations", None) is not None


def _imports_from(roots: Collection[str], source: str) -> list[ast.ImportFrom]:
    """Return the statements that import from one of `roots`, or by a relative name."""
    return [
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.ImportFrom)
        and (node.level or str(node.module).partition(".")[0] in roots)
    ]


def _modules_needed(statement: ast.ImportFrom, importer: str) -> list[str]:
    """Return the modules that an import in the module `importer` needs.

    A package's `__init__` counts only if a name comes from it, since it may import much more.
    """
    home = importer if _is_package(importer) else importer.rpartition(".")[0]
    module = resolve_name("." * statement.level + (statement.module or ""), home)
    if not _is_package(module):
        return [module]
    children = [f"{module}.{alias.name}" for alias in statement.names]
    return [child if find_spec(child) else module for child in children]


def _moved_into(package: str, roots: Collection[str], source: str) -> str:
    lines = source.split("\n")
    for statement in _imports_from(roots, source):
        if not statement.level:
            pattern = rf"\bfrom\s+(?={re.escape(str(statement.module))}\b)"
            number = statement.lineno - 1
            lines[number] = re.sub(pattern, f"from {package}.", lines[number], count=1)
    return "\n".join(lines)


def copy_own_code(reference: Reference, folder: Path) -> set[str]:
    """Copy the user's module and all that it imports, except what is installed.

    Return the names of the installed modules that it imports.
    """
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
    """Return the top-level modules that `files` import, without the standard library's."""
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
    """Return a pinned requirement for the distribution of each module.

    Local labels such as `+cpu` are left out, since no index has them.
    """
    lines = set()
    for module in modules:
        name = _DISTRIBUTIONS.get(module, module)
        if not _version(name):  # Asking every distribution takes a second.
            name = metadata.packages_distributions().get(module, [name])[0]
        version, name = _version(name), name.replace("_", "-")
        lines.add(f"{name}=={version}" if version else name)
    return sorted(lines)


def _version(distribution: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(distribution).partition("+")[0]
    return None


def _places_of(module: str) -> list[Path]:
    """Return a module's file, or a package's folders. A missing optional import has none."""
    if (spec := find_spec(module)) is None:
        return []
    return list(map(Path, spec.submodule_search_locations or filter(None, [spec.origin])))


def _copy(place: Path, folder: Path) -> Iterator[Path]:
    for file in list(place.rglob("*.py")) if place.is_dir() else [place]:
        (copy := folder / file.relative_to(place.parent)).parent.mkdir(parents=True, exist_ok=True)
        yield Path(shutil.copy(file, copy))
