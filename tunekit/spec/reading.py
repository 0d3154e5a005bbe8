"""Reads a YAML file or a mapping, and any `key=value`, into a `Document`, within fixed limits."""

import os
import re
import reprlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from tunekit.errors import Problem, SpecError, UserError
from tunekit.spec.document import COMMAND_LINE, Document, KeyPath, did_you_mean
from tunekit.spec.references import Reference
from tunekit.spec.sampler import is_sampler
from tunekit.spec.tune_space import from_tune_space, is_tune_space

MAX_BYTES = 64 * 1024
MAX_DEPTH = 32
MAX_VALUES = 10_000
MAX_EXPANDED_TEXT = 1_000_000

_NOT_UTF_8 = "not UTF-8 text; save the file as UTF-8"
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_NEVER_YAML = [("command",), ("search", "pattern")]
"""After `key=`, these are taken as they are typed, since they are full of colons and braces."""
_TAG = "tag:yaml.org,2002:"
# The surrogates that are left out stand for the bytes of a file's name that is not UTF-8.
_NO_CHARACTER = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")

Source = str | os.PathLike[str] | Mapping[str, Any]
"""A spec's file, the name of a built-in spec, or a spec as a mapping."""
Overrides = Iterable[str] | Mapping[str, Any]
"""Texts such as "search.trials=50", or values by their dotted keys."""


def built_in_specs() -> dict[str, Path]:
    """Return the file of each spec that ships with tunekit, by its name."""
    package = Path(__file__).resolve().parents[1]
    # The wheel holds the folder inside the package, and a checkout holds it beside the package.
    folders = package.parent / "search_spaces", package / "search_spaces"
    return {file.stem: file for folder in folders for file in sorted(folder.glob("*.yaml"))}


def read_document(source: Source, overrides: Overrides = ()) -> Document:
    """Return the spec at `source` with `overrides` applied, as yet unchecked.

    Raise `UserError` if there is no such spec, or if it cannot be read as plain data.
    """
    if isinstance(source, Mapping):
        document = Document("spec", Path.cwd())
        document.data = _Converter(document, document.source).from_python(source, ())
    else:
        try:
            file = _find(name := os.fspath(source))
        except (OSError, RuntimeError, ValueError):
            raise UserError(f"{reprlib.repr(name)} cannot be the name of a spec file") from None
        document = _read_file(file)
    converter = _Converter(document, COMMAND_LINE)
    if isinstance(overrides, Mapping):
        for key, value in overrides.items():
            path = tuple(key.split("."))
            document.override(path, converter.from_python(value, path))
        return document
    for override in overrides:
        key, equals, text = override.partition("=")
        path = tuple(key.strip().split("."))
        if equals and all(path):
            # To YAML, a colour such as #6EC1E4 would be a comment.
            is_text = text.startswith("#") or path in _NEVER_YAML
            read = converter.from_python if is_text else converter.from_text
            document.override(path, read(text, path))
        else:
            hint = "expected key=value, such as search.trials=50"
            document.problems.append(Problem(COMMAND_LINE, None, override, hint))
    return document


def _find(name: str) -> Path:
    file, built_in = Path(name).expanduser(), built_in_specs()
    if name in built_in and not file.is_file():
        return built_in[name]
    if (file / "ledger").is_dir():
        raise UserError(f"{name} is a search's folder, not a spec; its own is {file / 'spec.yaml'}")
    if file.is_dir():
        raise UserError(f"{name} is a folder, not a spec; data goes after --data")
    if not file.exists():
        nearby = [str(other) for other in file.parent.glob("*.y*ml")]
        hint = did_you_mean(name, [*built_in, *nearby])
        raise UserError(f"there is no spec file or built-in spec named '{name}'{hint}")
    return file


def _read_file(file: Path) -> Document:
    document = Document(str(file), file.absolute().parent)
    converter = _Converter(document, document.source, document.lines)
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            converter.refuse((), f"larger than the limit of {MAX_BYTES // 1024} KiB")
        text = content.decode("utf-8-sig")
        if "\0" in text:
            converter.refuse((), _NOT_UTF_8, text.count("\n", 0, text.index("\0")) + 1)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        converter.refuse((), _NOT_UTF_8, line)
    except OSError as error:
        converter.refuse((), f"cannot be read: {error.strerror}")
    document.data = converter.from_text(text, ())
    if not isinstance(document.data, dict):
        converter.refuse((), "expected keys and values, such as 'task: classification'", 1)
    document.lines[()] = 1
    return document


class _Converter:
    """Builds plain data. It counts what it builds, so aliases cannot multiply without bound."""

    def __init__(
        self, document: Document, source: str, lines: dict[KeyPath, int] | None = None
    ) -> None:
        self._document = document
        self._source = source
        self._lines = lines
        self._values = self._characters = 0
        self._yaml = YAML(typ="safe", pure=True)

    def refuse(self, path: KeyPath, message: str, line: int | None = None) -> NoReturn:
        line = None if self._source == COMMAND_LINE else line
        raise SpecError([Problem(self._source, line, ".".join(map(str, path[:4])), message)])

    def from_python(self, value: Any, path: KeyPath) -> Any:
        self._count(path, len(path))
        if path[:1] == ("space",) and is_tune_space(value):
            try:
                value = from_tune_space(value)
            except ValueError as error:
                self.refuse(path, str(error))
        if isinstance(value, Mapping):
            named = {self._text(str(key), path): item for key, item in value.items()}
            return {key: self.from_python(item, (*path, key)) for key, item in named.items()}
        if isinstance(value, list | tuple):
            return [self.from_python(item, (*path, i)) for i, item in enumerate(value)]
        if path == ("search", "sampler") and is_sampler(value):
            return value
        if path == ("task",) and (callable(value) or isinstance(value, Reference)):
            return value
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if hasattr(value, "tolist"):
            return self.from_python(value.tolist(), path)
        if value is not None and not isinstance(value, str | int | float):
            hint = "; code is named as text, such as 'file.py:name'" if callable(value) else ""
            self.refuse(path, f"expected plain data, not a {type(value).__name__}{hint}")
        return self._text(value, path) if isinstance(value, str) else value

    def from_text(self, text: str, path: KeyPath) -> Any:
        self._yaml.max_depth = MAX_DEPTH + 1
        try:
            node = self._yaml.compose(text)
        except MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            message = _TOO_DEEP if isinstance(error, MaxDepthExceededError) else _explain(error)
            self.refuse(path, message, mark.line + 1)
        # The scanner asserts on a %YAML version, and calls `chr` on any escape.
        except (YAMLError, AssertionError, OverflowError, ValueError) as error:
            self.refuse(path, f"not valid YAML: {str(error).splitlines()[0]}")
        return None if node is None else self._from_node(node, path, len(path))

    def _from_node(self, node: Node, path: KeyPath, depth: int) -> Any:
        self._count(path, depth, node)
        kind = str(node.tag).removeprefix(_TAG)
        if isinstance(node, MappingNode) and kind == "map":
            return self._from_mapping(node, path, depth + 1)
        if isinstance(node, SequenceNode) and kind == "seq":
            for index, item in enumerate(node.value):
                self._note_line((*path, index), item)
            return [self._from_node(v, (*path, i), depth + 1) for i, v in enumerate(node.value)]
        if isinstance(node, ScalarNode) and kind in {"str", "timestamp", "value"}:
            return self._text(node.value, path, node.start_mark.line + 1)
        if isinstance(node, ScalarNode) and kind in {"int", "float", "bool", "null"}:
            try:
                return self._yaml.constructor.construct_object(node)
            except (ValueError, KeyError, IndexError):
                self.refuse(path, f"not a valid {kind}", node.start_mark.line + 1)
        self.refuse(path, f"the tag '{kind}' is not supported", node.start_mark.line + 1)

    def _from_mapping(self, node: MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        written: dict[str, int] = {}
        for key, value in sorted(node.value, key=lambda pair: pair[0].tag != _TAG + "merge"):
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                self.refuse(path, "a key must be a plain name", line)
            if key.tag == _TAG + "merge":
                for merged in value.value[::-1] if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(merged, MappingNode):
                        self.refuse(path, "'<<' takes a mapping, or a list of mappings", line)
                    mapping |= self._from_node(merged, path, depth)
                continue
            self._count(path, depth, key)
            self._note_line((*path, self._text(key.value, path, line)), key)
            if key.value in written:
                message = f"duplicate key, first given on line {written[key.value]}"
                self._document.complain((*path, key.value), message)
            written.setdefault(key.value, line)
            mapping[key.value] = self._from_node(value, (*path, key.value), depth)
        return mapping

    def _text(self, text: str, path: KeyPath, line: int | None = None) -> str:
        if found := _NO_CHARACTER.search(text):
            self.refuse(path, f"holds {found[0]!a}, which is no character of text", line)
        return text

    def _note_line(self, path: KeyPath, node: Node) -> None:
        if self._lines is not None:
            self._lines[path] = node.start_mark.line + 1

    def _count(self, path: KeyPath, depth: int, node: Node | None = None) -> None:
        line = node.start_mark.line + 1 if node else None
        self._values += 1
        self._characters += len(node.value) if isinstance(node, ScalarNode) else 0
        if depth > MAX_DEPTH:
            self.refuse(path, _TOO_DEEP, line)
        if self._values > MAX_VALUES or self._characters > MAX_EXPANDED_TEXT:
            limit = f"{MAX_VALUES:,} keys and values or {MAX_EXPANDED_TEXT:,} characters"
            self.refuse(path, f"past the limit of {limit}, with aliases expanded", line)


def _explain(error: MarkedYAMLError) -> str:
    problem = str(error.problem)
    if "'\\t'" in problem:
        return "a tab cannot indent YAML; use spaces"
    if "mapping values are not allowed" in problem:
        problem += "; does a colon on the line above lack its space?"
    if error.context_mark and error.context_mark.line != error.problem_mark.line:
        problem += f", {error.context} that starts on line {error.context_mark.line + 1}"
    return f"not valid YAML: {problem}"
