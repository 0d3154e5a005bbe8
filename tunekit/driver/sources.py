"""Finds the user's own code that a spec can run, by reading it and without importing it."""

import ast
import importlib.util
import os
import re
import sys
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tunekit.adapters.introspection import modules_used
from tunekit.data.cache import digest
from tunekit.engine.sync.file_sets import strings_in
from tunekit.spec.command import Command, files_named
from tunekit.spec.launch_code import is_main_block
from tunekit.spec.model import Spec
from tunekit.spec.references import Pickled, Reference, is_installed
from tunekit.tasks.user_code import import_folders

_MAX_FILES = 2000
_MAX_COMMAND_LENGTH = 2000
_MAX_SCRIPT_BYTES = 2**19
_SCRIPT_SUFFIXES = {"", ".py", ".sh", ".r", ".jl", ".js", ".pl", ".rb", ".yaml", ".yml", ".toml"}
_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_REFERENCE = re.compile(rf"(.+\.py|{_DOTTED}):\w+")
_SCRIPT = re.compile(r"(?<![\w./-])[\w./-]+\.(?:py|sh)(?![\w:])")
_RUN_AS_MODULE = re.compile(rf"(?<!\S)-m\s+({_DOTTED})")
_ABOVE = re.compile(r"""\.\.["')]*\s*[/,]\s*["']?([\w.-]+)""")
_IMPORTERS = {"import_module", "__import__", "run_module"}


@dataclass(frozen=True)
class SourceFile:
    """A Python file or a shell script of the user's."""

    path: Path
    is_script: bool = False
    """Whether it is run as a program, so that its `if __name__ == "__main__"` block counts."""

    def digest(self) -> str:
        """Return a digest of what the file does, to which comments and layout do not matter."""
        if tree := self.parse():
            return digest(_syntax(tree))
        return digest(self.statements())

    def parse(self) -> ast.Module | None:
        """Return the code that can run, or None if the file is not valid Python."""
        if self.path.suffix != ".py":
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(self.path.read_bytes())
        except (OSError, SyntaxError, ValueError, RecursionError):
            return None
        if not self.is_script:
            tree.body = [each for node in tree.body for each in _run_on_import(node)]
        return tree

    def statements(self) -> list[str]:
        """Return the lines that are neither blank nor comments."""
        try:
            lines = self.path.read_text(errors="replace").splitlines()
        except OSError:
            return []
        return [line.strip() for line in lines if line.strip()[:1] not in ("", "#")]


def source_files(spec: Spec) -> list[SourceFile]:
    """Return the files that the spec names, and all that these import or run, nearest first."""
    working_dir = Path(spec.runtime.working_dir or Path.cwd())
    python_path = spec.runtime.env.get("PYTHONPATH", "").split(os.pathsep)
    folders = [working_dir / folder for folder in python_path if folder]
    texts = list(strings_in([spec.space.as_written(), spec.data.model_dump(exclude={"path"})]))
    references = [spec.task] if isinstance(spec.task, Reference) else []
    if isinstance(task := spec.task, Pickled):
        references = [Reference(name, "", task.folders) for name in modules_used(task.load())]
    references += references_among(texts, spec)
    follower = _ImportFollower(working_dir, texts)
    for reference in references:
        follower.add_reference(reference, [*reference.folders, *folders])
    if isinstance(spec.task, Reference):
        follower.add_scripts(texts, [*spec.task.folders, *folders])
    elif isinstance(spec.task, Command):
        follower.add_command(spec.task.words, folders)
    return follower.follow()


def named_above(spec: Spec) -> set[str]:
    """Return each `name` that the user's code or the space reaches as `../name`."""
    lines = [line for source in source_files(spec) for line in source.statements()]
    lines += spec.task.words if isinstance(spec.task, Command) else ()
    return set(_ABOVE.findall("\n".join([*lines, *strings_in(spec.space.as_written())])))


def references_among(texts: Iterable[str], spec: Spec) -> list[Reference]:
    """Parse those of a spec's `texts` that have the form `file.py:name` or `module:name`."""
    folders = import_folders(spec)
    return [Reference.parse(text, folders) for text in texts if _REFERENCE.fullmatch(text)]


class _ImportFollower:
    """Follows imports and the names of scripts. Each file has its own folders to import from."""

    def __init__(self, working_dir: Path, parameters: Sequence[str]) -> None:
        self._working_dir, self._parameters = working_dir, parameters
        self._found: dict[Path, SourceFile] = {}
        self._unread: deque[tuple[SourceFile, list[Path]]] = deque()

    def add_reference(self, reference: Reference, folders: list[Path]) -> None:
        if reference.module.endswith(".py"):
            self._add([self._working_dir / reference.module], folders)
        else:
            self._add(_module_files(reference.module, folders), folders)

    def add_scripts(self, texts: Iterable[str], folders: list[Path]) -> None:
        places = [self._working_dir, *folders]
        for text in (text for text in texts if len(text) <= _MAX_COMMAND_LENGTH):
            for name in _SCRIPT.findall(text):
                # A name that begins with a slash may be the end of an f-string.
                options = [place / each for each in (name, name.lstrip("/")) for place in places]
                if file := next(filter(_is_file, options), None):
                    self._add([file], [file.parent, *folders], is_script=True)
            for name in _RUN_AS_MODULE.findall(text):
                files = _module_files(f"{name}.__main__", places)
                self._add(files, places, is_script=True)

    def add_command(self, words: Sequence[str], folders: list[Path]) -> None:
        """Add a command's scripts, in any language, and the files of settings that it names."""
        self.add_scripts([" ".join(words)], folders)
        for file in files_named(words, self._working_dir):
            if file.suffix.lower() in _SCRIPT_SUFFIXES and file.stat().st_size <= _MAX_SCRIPT_BYTES:
                self._add([file], [file.parent, *folders], is_script=True)

    def follow(self) -> list[SourceFile]:
        while self._unread and len(self._found) < _MAX_FILES:
            source, folders = self._unread.popleft()
            if tree := source.parse():
                self._read(tree, source.path, folders)
            else:
                self.add_scripts(source.statements(), [*folders, source.path.parent])
        return list(self._found.values())

    def _add(self, files: Iterable[Path], folders: list[Path], is_script: bool = False) -> None:
        for file in (file.resolve() for file in files if _is_file(file)):
            known = self._found.get(file)
            is_new = known is None or (is_script and not known.is_script)
            if is_new and not is_installed(file):
                self._found[file] = SourceFile(file, is_script)
                self._unread.append((self._found[file], list(dict.fromkeys(folders))))

    def _read(self, tree: ast.Module, file: Path, folders: list[Path]) -> None:
        nodes = list(_walk(tree))
        texts = [*_string_constants(nodes), *filter(None, map(_joined_strings, nodes))]
        if any(isinstance(n, ast.Attribute) and ast.unparse(n) == "sys.path" for n in nodes):
            folders = [*folders, *self._added_to_path(file, texts)]
        for node in nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._add(_module_files(alias.name, folders), folders)
            elif isinstance(node, ast.ImportFrom):
                self._add(_imported_from(node, file, folders), folders)
            elif isinstance(node, ast.Call) and node.args and _callee(node) in _IMPORTERS:
                self._add(self._imported_by_call(node.args[0], file, folders, texts), folders)
        self.add_scripts(texts, [*folders, file.parent])

    def _added_to_path(self, file: Path, texts: Sequence[str]) -> list[Path]:
        """Guess where a file that changes `sys.path` imports from: above it, or where it names."""
        bases = [self._working_dir, *file.parents[:3]]
        named = [base / text for base in bases for text in texts if text and "\0" not in text]
        return [folder for folder in [*named, *bases] if os.path.isdir(folder)]  # noqa: PTH112

    def _imported_by_call(
        self, argument: ast.expr, file: Path, folders: list[Path], texts: Sequence[str]
    ) -> Iterator[Path]:
        """Yield the files that a call such as `import_module(argument)` may import.

        A computed name may end in any text of the file or of the space.
        """
        start, *others = _string_constants(_walk(argument)) or [""]
        ends = [*texts, *self._parameters]
        names = [start]
        if not isinstance(argument, ast.Constant):
            names = [*ends, *(start + end + tail for end in ends for tail in ["", *others])]
        for name in (name for name in names if re.fullmatch(rf"\.?{_DOTTED}", name)):
            if name.startswith("."):
                yield from _files_below(file.parent, name[1:].split("."))
            else:
                yield from _module_files(name, folders)


def _imported_from(node: ast.ImportFrom, file: Path, folders: list[Path]) -> Iterator[Path]:
    """Yield the files that `node` may import. Each name from a package may be a module of it."""
    package = node.module.split(".") if node.module else []
    for parts in ([*package, alias.name] for alias in node.names):
        if not node.level:
            files = _module_files(".".join(parts), folders)
        elif node.level <= len(file.parents):
            folder = file.parents[node.level - 1]
            files = [folder / "__init__.py", *_files_below(folder, parts)]
        else:
            continue
        yield from files
        if parts[-1] == "*" and files and files[-1].name == "__init__.py":
            listed = SourceFile(files[-1]).parse()  # Its `__all__` may name modules.
            names = _string_constants(_walk(listed)) if listed else []
            yield from (each for name in names for each in _files_below(files[-1].parent, [name]))


def _module_files(name: str, folders: Sequence[Path]) -> list[Path]:
    """Return the files that importing `name` runs: those of its packages, and then its own."""
    parts = name.split(".")
    for folder in [*folders, *_installed_folders(parts[0])]:
        if files := _files_below(folder, parts):
            return files
    return []


def _files_below(folder: Path, parts: Sequence[str]) -> list[Path]:
    files = []
    for part in parts:
        if _is_file(package := folder / part / "__init__.py"):
            files.append(package)
        elif _is_file(module := folder / f"{part}.py"):
            return [*files, module]
        folder /= part
    return files


def _installed_folders(name: str) -> list[Path]:
    """Return where this process finds a top-level module, such as that of an editable install."""
    with suppress(ImportError, ValueError):
        if name not in sys.stdlib_module_names and (found := importlib.util.find_spec(name)):
            places = [*(found.submodule_search_locations or [found.origin or ""])]
            return [Path(place).parent for place in places if place]
    return []


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (it also answers for a name that is too long)


def _run_on_import(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.If) and is_main_block(statement):
        return statement.orelse
    return [statement]


def _is_comment(node: object) -> bool:
    """Whether `node` is a docstring or another bare constant, which does nothing."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _walk(tree: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes in the order of the source, without docstrings."""
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        pending += reversed([each for each in ast.iter_child_nodes(node) if not _is_comment(each)])


def _syntax(tree: ast.AST) -> Iterator[object]:
    """Describe a tree. Unlike `ast.dump`, it leaves out the empty fields that new Pythons add."""
    for node in _walk(tree):
        yield type(node).__name__
        for name, value in ast.iter_fields(node):
            if value is None:
                continue
            items = value if isinstance(value, list) else [value]
            shown = [... if isinstance(i, ast.AST) else i for i in items if not _is_comment(i)]
            if shown and name != "kind":
                yield name, shown


def _string_constants(nodes: Iterable[ast.AST]) -> list[str]:
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def _joined_strings(node: ast.AST) -> str | None:
    """Put together a command that is written as a list, or a path that is written in parts."""
    if isinstance(node, ast.List | ast.Tuple):
        return " ".join(_string_constants(node.elts))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return "/".join(_string_constants(_walk(node)))
    if isinstance(node, ast.Call) and _callee(node) in ("join", "joinpath", "Path"):
        return "/".join(_string_constants(node.args))
    return None


def _callee(call: ast.Call) -> str | None:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None)
