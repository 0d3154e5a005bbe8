"""Follows what a function or a class uses: its globals, its closure, and theirs in turn."""

import ast
import dis
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from tunekit.spec.references import is_importable, is_installed

_MAX_PARTS = 5000
_WRAPPERS = (staticmethod, classmethod)

Part = tuple[str, Any]
"""A function, class, module or variable, with the name by which the code knows it."""


@dataclass(frozen=True)
class Usage:
    """What the user's own code that a trainer can reach refers to."""

    names: set[str]
    """The names of the globals and attributes."""
    modules: set[str]
    """The modules that it imports, or takes anything from."""
    reports_for_ever: bool
    """Whether it calls a `report`, or yields, within `while True`."""

    @classmethod
    def of(cls, trainer: Any) -> "Usage":
        parts = [value for _, value in _reach(trainer, lambda v: _is_own(v) or is_pickled(v))]
        functions = [each for each in parts if isinstance(each, FunctionType) and _is_own(each)]
        codes = [code for function in functions for code in codes_in(function.__code__)]
        imported = (name for code in codes for name in _operands(code, "IMPORT_NAME"))
        return cls(
            {name for code in codes for name in code.co_names},
            {*map(_module_name, parts), *imported},
            any(_reports_for_ever(each, is_trainer=each is trainer) for each in functions),
        )


def pickled_parts(trainer: Any) -> list[Part]:
    """Return what goes into the pickle of a trainer, whole or by its name."""
    return list(_reach(trainer, is_pickled))


def modules_used(trainer: Any) -> list[str]:
    """Return the user's own modules that a pickled trainer imports when it is loaded or run."""
    parts = [value for _, value in pickled_parts(trainer)]
    own = {_module_name(each) for each in parts if _is_own(each)}
    for function in (each for each in parts if isinstance(each, FunctionType) and is_pickled(each)):
        own.update(
            n for code in codes_in(function.__code__) for n in _operands(code, "IMPORT_NAME")
        )
    return sorted(own - {"__main__", ""})


def _reach(start: Any, is_entered: Callable[[Any], bool]) -> Iterator[Part]:
    name = getattr(getattr(start, "func", start), "__name__", type(start).__name__)
    parts, seen = [(name, start)], set[tuple[str, int]]()
    for name, value in islice(parts, _MAX_PARTS):
        if (name, id(value)) not in seen:
            seen.add((name, id(value)))
            yield name, value
            if isinstance(value, partial | MethodType) or is_entered(value):
                parts += _parts_of(name, value)


def _parts_of(name: str, value: Any) -> Iterator[Part]:
    if isinstance(value, partial):
        yield from [(name, value.func), (name, value.args), *value.keywords.items()]
    elif isinstance(value, MethodType):
        yield from [(name, value.__func__), (name, value.__self__)]
    elif isinstance(value, FunctionType):
        code = value.__code__
        used = dict.fromkeys(n for each in codes_in(code) for n in _operands(each, "LOAD_GLOBAL"))
        yield from ((each, value.__globals__[each]) for each in used if each in value.__globals__)
        for each, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                yield each, cell.cell_contents
        yield name, (value.__defaults__, value.__kwdefaults__)
    elif isinstance(value, type | ModuleType):
        yield from ((base.__name__, base) for base in getattr(value, "__bases__", ()))
        for key, member in list(vars(value).items()):
            member = getattr(member, "__func__", member) if type(member) in _WRAPPERS else member
            if isinstance(member, FunctionType) or not key.startswith("_"):
                yield (key if isinstance(value, ModuleType) else name), member
    else:
        yield type(value).__name__, type(value)


def _module_name(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return str((value if isinstance(value, FunctionType | type) else type(value)).__module__)


def _is_own(value: Any) -> bool:
    """Whether `value`, or its class, is defined in a notebook or in a file of the user's."""
    name = _module_name(value)
    file = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or (bool(file) and not is_installed(Path(str(file))))


def is_pickled(value: Any) -> bool:
    """Whether a pickle holds the code of `value`, or of its class, and not just the name."""
    if isinstance(value, ModuleType):
        return False
    code = value if isinstance(value, FunctionType | type) else type(value)
    return not is_importable(code) and (_is_own(code) or "<locals>" in _qualified_name(code))


def _qualified_name(code: Any) -> str:
    return str(code.__code__.co_qualname if isinstance(code, FunctionType) else code.__qualname__)


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """Yield the code of a function, and of each function or class within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def _operands(code: CodeType, operation: str) -> Iterator[str]:
    return (each.argval for each in dis.get_instructions(code) if each.opname == operation)


def _reports_for_ever(function: FunctionType, is_trainer: bool) -> bool:
    reports = r"\breport\(|\byield\b" if is_trainer else r"\breport\("
    with suppress(OSError, SyntaxError):
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
            is_while_true = isinstance(node, ast.While) and ast.unparse(node.test) in ("True", "1")
            if is_while_true and re.search(reports, ast.unparse(node)):
                return True
    return False
