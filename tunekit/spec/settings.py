"""Typed settings, and how the values in a document are checked against them."""

import re
import reprlib
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from tunekit.spec.document import Document, KeyPath, did_you_mean, spelling_hint

_VALUES = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)
_INSTEAD_OF_A_SECTION = {
    "data": "; a path goes after --data, or into data.path",
    "tracking": "; tracking=false turns it off",
}


class Settings(BaseModel):
    """The base of every group of settings. Each field has a default.

    A field whose type is a union of `Settings`, told apart by `name`, is a branch.
    """

    model_config = ConfigDict(**_VALUES, frozen=True, extra="forbid", defer_build=True)


class Part(Settings):
    """One's own code as a branch, named `file.py:name` or `module:name`, with any settings.

    A setting takes parts if this class is in its union.
    """

    model_config = ConfigDict(extra="allow")
    name: Annotated[str, Field(pattern=":")]

    @property
    def arguments(self) -> dict[str, Any]:
        """The settings besides `name`, which the part's code is called with."""
        return dict(self.model_extra or {})


class Off(Settings):
    """The branch `none`, which turns a setting off."""

    name: Literal["none"] = "none"


class IsFile:
    """Marks a setting in `space` as the path of a file, which has to exist."""


S = TypeVar("S", bound=Settings)


def omitted_at(default: Any) -> Any:
    """Return a field that a stored spec has only if it is set, so that earlier searches resume."""
    return Field(default=default, exclude_if=lambda value: value == default)


def branches_of(field: FieldInfo) -> dict[str, type[Settings]]:
    """Return the built-in alternatives of a branch by name, or nothing for any other field."""
    return {
        name: model
        for model in get_args(field.annotation)
        if _is_settings(model)
        for name in get_args(model.model_fields["name"].annotation)
    }


def takes_parts(field: FieldInfo) -> bool:
    """Whether one's own code can be a branch of `field`."""
    return Part in get_args(field.annotation)


def convert(field: FieldInfo, value: Any) -> Any:
    """Return `value` as the type of `field`, or raise `ValueError` with a message for the user."""
    try:
        converted = _adapter(field).validate_python(value)
    except ValidationError as error:
        raise ValueError(_explain(error, field, value)) from None
    if isinstance(value, bool) and not isinstance(converted, bool | str):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    return converted


def read_settings(document: Document, path: KeyPath, model: type[S]) -> S:
    """Return the section at `path`. A wrong value is complained about, and keeps its default."""
    section: Any = document.data
    for key in path:
        section = section.get(key)
    if section is not None and not isinstance(section, Mapping):
        hint = _INSTEAD_OF_A_SECTION.get(str(path[0]), "")
        document.complain(path, f"should hold keys and values, not {reprlib.repr(section)}{hint}")
        section = None
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    values = {}
    for key, value in (section or {}).items():
        if key not in fields:
            hint = did_you_mean(key, fields) or "; this trainer has no such settings"
            document.complain((*path, key), f"unknown key{hint}")
            continue
        inner = [kind for kind in get_args(fields[key].annotation) if _is_settings(kind)]
        if inner and isinstance(value, Mapping):
            values[key] = read_settings(document, (*path, key), inner[0])
            continue
        try:
            values[key] = convert(fields[key], value)
        except ValueError as error:
            document.complain((*path, key), str(error))
    return model.model_construct(**values)


def _is_settings(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Settings)


@cache
def _adapter(field: FieldInfo) -> TypeAdapter[Any]:
    annotation: Any = Annotated[field.annotation, None, *field.metadata]
    return TypeAdapter(annotation, config=_VALUES)


def _explain(error: ValidationError, field: FieldInfo, value: Any) -> str:
    details = error.errors()
    for detail in details:
        if detail["type"] == "value_error":
            return str(detail["ctx"]["error"])
    wanted = dict.fromkeys(_wanted(detail["msg"]) for detail in details)
    hint = spelling_hint(value, _words(field.annotation))
    found = "empty" if value is None else reprlib.repr(value)
    return f"should be {' or '.join(wanted)}, not {found}{hint}"


def _wanted(message: str) -> str:
    wanted = message.removeprefix("Input should be ").replace("a valid ", "a ")
    wanted = wanted.split(", unable")[0].split(", got")[0]
    wanted = re.sub(r"a dictionary or instance of \w+", "keys and values", wanted)
    return wanted.replace("a integer", "a whole number").replace("a boolean", "true or false")


def _words(annotation: Any) -> Iterator[str]:
    for argument in get_args(annotation):
        if get_origin(annotation) is not Literal:
            yield from _words(argument)
        elif isinstance(argument, str):
            yield argument
