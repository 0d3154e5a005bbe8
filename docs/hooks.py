"""What MkDocs runs to build the site: it brings in the README, and writes the reference.

A page asks for a part of the reference with a line such as `<!-- generated: keys -->`.
"""

import inspect
import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files
from pydantic.fields import FieldInfo
from typer.main import get_command
from typer.testing import CliRunner

import tunekit
from tunekit.cli.main import app
from tunekit.spec import sections
from tunekit.spec.model import FOOTPRINT
from tunekit.spec.sampler import SamplerChoice
from tunekit.spec.settings import Off, Part, Settings
from tunekit.tasks.registry import BUILT_IN, SCHEMAS
from tunekit.training.settings import LoopParams, TrainingSettings

ROOT = Path(__file__).parents[1]

_SECTIONS = {
    "search": sections.SearchSettings,
    "search.confirm": sections.ConfirmSettings,
    "resources": sections.ResourceSettings,
    "runtime": sections.RuntimeSettings,
    "tracking": sections.TrackingSettings,
    "training": TrainingSettings,
    "space": LoopParams,
}
_TYPES = {
    bool: "`true` or `false`",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "a mapping",
    SamplerChoice: "a name or a mapping",
    sections.ConfirmSettings: "[a mapping](#searchconfirm)",
    Part: "[your own part](parts.md)",
}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Add the pages at the top of the project, and any other file that a page links to."""
    linked = {"README.md", "CHANGELOG.md", "CONTRIBUTING.md"}
    for page in files.documentation_pages():
        linked.update(re.findall(r"\]\(\.\./([^)#]+)", page.content_string))
    for name in sorted(linked):
        if (ROOT / name).is_file():
            files.append(File(name, str(ROOT), config.site_dir, config.use_directory_urls))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Fill in the reference. The site has one folder, so links need not enter or leave `docs`."""
    parts = {"keys": _keys, "commands": _commands, "api": _api}
    markdown = re.sub(r"\]\((docs|\.\.)/", "](", markdown)
    return re.sub(r"<!-- generated: (\w+) -->", lambda m: "\n".join(parts[m[1]]()), markdown)


def _commands() -> Iterator[str]:
    for name in get_command(app).commands:  # type: ignore[attr-defined]
        shown = CliRunner().invoke(
            app, [name, "--help"], prog_name="tunekit", terminal_width=100, catch_exceptions=False
        )
        yield f"## {name}\n\n```text\n{shown.output}```\n"


def _api() -> Iterator[str]:
    yield "## Functions\n"
    yield from (f"::: tunekit.{name}\n" for name in tunekit.__all__ if name.islower())
    yield "## Classes\n"
    yield from (f"::: tunekit.{name}\n" for name in tunekit.__all__ if not name.islower())


def _keys() -> Iterator[str]:
    for name, model in _SECTIONS.items():
        yield from _table(f"## `{name}`", model)
    for task in BUILT_IN:
        schema = SCHEMAS[task]
        assert schema.space
        metrics = (f"`{name}` ({mode})" for name, mode in {**schema.metrics, **FOOTPRINT}.items())
        yield f"## {task}\n"
        yield f"[The guide]({task.replace('_', '-')}.md) explains this task."
        yield f"It can search for {', '.join(metrics)}.\n"
        yield from _table(f"### `data` {{#{task}-data}}", schema.data)
        yield from _table(f"### `space` {{#{task}-space}}", schema.space, LoopParams)
        yield from _table(f"### `training` {{#{task}-training}}", schema.training, TrainingSettings)


def _table(heading: str, model: type[Settings], shared: type[Settings] = Settings) -> Iterator[str]:
    """Yield a table of the keys of `model` that it does not simply inherit from `shared`."""
    fields = {
        name: field
        for name, field in model.model_fields.items()
        if _owners(model, name) != _owners(shared, name)
    }
    if not fields:
        return
    yield f"{heading}\n\n| Key | Takes | Default | Meaning |\n|---|---|---|---|"
    for name, field in fields.items():
        if not (meaning := _description(model, name)):
            raise PluginError(f"{model.__name__}.{name} needs a docstring, for the reference")
        yield f"| `{field.alias or name}` | {_takes(field)} | {_default(field)} | {meaning} |"
    yield ""
    for name, field in fields.items():
        if branches := [each for each in get_args(field.annotation) if _is_branch(each)]:
            yield f"| `{name}` | Meaning | Its settings, with their defaults |\n|---|---|---|"
            yield from map(_branch_row, branches)
            yield ""


def _branch_row(branch: type[Settings]) -> str:
    settings = []
    for name, field in branch.model_fields.items():
        if name != "name":
            settings.append(f"`{name}` ({_default(field)}) {_description(branch, name)}")
            settings += map(_inline_branch, filter(_is_branch, get_args(field.annotation)))
    return f"| {_names(branch)} | {_one_line(branch.__doc__)} | {'<br>'.join(settings)} |"


def _inline_branch(branch: type[Settings]) -> str:
    """Describe a branch within a branch."""
    fields = branch.model_fields.items()
    own = [f"`{name}` ({_default(field)})" for name, field in fields if name != "name"]
    return " ".join([f"&emsp;{_names(branch)}: {_one_line(branch.__doc__)}", *own])


def _names(branch: type[Settings]) -> str:
    return _takes(branch.model_fields["name"])


def _is_branch(kind: Any) -> bool:
    is_settings = isinstance(kind, type) and issubclass(kind, Settings)
    return is_settings and "name" in kind.model_fields and kind not in (Off, Part)


def _takes(field: FieldInfo) -> str:
    return ", ".join(dict.fromkeys(_alternatives(field.annotation, field.metadata)))


def _alternatives(kind: Any, metadata: list[Any]) -> Iterator[str]:
    """Yield the values or the kinds of values that a type allows, in words."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        field = FieldInfo.from_annotation(kind)
        yield from _alternatives(field.annotation, field.metadata)
    elif origin in (Union, UnionType):
        for each in arguments:
            yield from _alternatives(each, metadata)
    elif origin is Literal:
        yield from map(_as_yaml, arguments)
    elif kind is Off:
        yield "`none`"
    elif _is_branch(kind):
        yield "a choice below"
    elif kind is not NoneType:
        bounds = [
            f"{sign}&nbsp;{getattr(limit, name):,}"
            for name, sign in _BOUNDS.items()
            for limit in metadata
            if hasattr(limit, name)
        ]
        yield f"{_TYPES[origin or kind]} {' and '.join(bounds)}".strip()


def _default(field: FieldInfo) -> str:
    value = field.get_default(call_default_factory=True)
    return "" if value in (None, [], {}) else _as_yaml(getattr(value, "name", value))


def _as_yaml(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _owners(model: type[Settings], name: str) -> list[type]:
    """Return the classes that declare a key, from `model` up through its bases."""
    return [each for each in model.__mro__ if name in inspect.get_annotations(each)]


def _description(model: type[Settings], name: str) -> str:
    """Return the docstring below a key, from the nearest class that has one."""
    for owner in _owners(model, name):
        module = _source()[owner.__module__.removeprefix("tunekit.")]
        if docstring := module[owner.__name__][name].docstring:
            return _one_line(docstring.value)
    return ""


def _one_line(text: str | None) -> str:
    return " ".join((text or "").split())


@cache
def _source() -> Any:
    return griffe.load("tunekit", search_paths=[ROOT])
