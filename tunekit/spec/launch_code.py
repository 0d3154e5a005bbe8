"""Leaves out the statements by which a file for Optuna or Ray Tune would start its own search."""

import ast
import logging
import re
from collections.abc import Iterable

logger = logging.getLogger(__name__)

_LAUNCHER = re.compile(r"\b((create|load)_study|Tuner|tune\.run|ray\.init)\(")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def is_main_block(statement: ast.stmt) -> bool:
    """Whether `statement` is `if __name__ == "__main__":`."""
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def without_launch_code(source: str) -> ast.Module | None:
    """Return the module without its top-level search, or None if it starts none on import.

    A statement is left out if it makes a study or a tuner or starts Ray, also through a function of
    the file, or if it uses a variable that such a statement has set.
    """
    if not (_LAUNCHER.search(source) and re.search(r"\b(optuna|ray)\b", source)):
        return None
    tree, kept, undefined, launchers = ast.parse(source), [], set[str](), set[str]()
    for statement in tree.body:
        nodes = list(ast.walk(statement))
        called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
        launches = bool(called & launchers) or any(_LAUNCHER.search(f"{n}(") for n in called)
        if isinstance(statement, ast.FunctionDef) and launches:
            launchers.add(statement.name)
        needs_a_search = not undefined.isdisjoint(_names(nodes, ast.Load))
        is_inert = isinstance(statement, _DEFINITIONS) or is_main_block(statement)
        if is_inert or not (launches or needs_a_search):
            kept.append(statement)
            undefined -= set() if is_inert else _names(nodes, ast.Store)
        else:
            undefined |= _names(nodes, ast.Store) - _loop_variables(nodes)
    if lines := ", ".join(str(each.lineno) for each in tree.body if each not in kept):
        logger.info("Leaving out the file's own search, which is in the lines %s", lines)
    return ast.Module(kept, []) if lines else None


def _names(nodes: Iterable[ast.AST], use: type[ast.expr_context]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def _loop_variables(nodes: Iterable[ast.AST]) -> set[str]:
    loops = (node for node in nodes if isinstance(node, ast.For | ast.comprehension))
    return _names((node for loop in loops for node in ast.walk(loop.target)), ast.Store)
