"""Reads the `space` section, and checks it against the task's settings where the task has any."""

import json
import math
import reprlib
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any, get_args, get_origin

from pydantic.fields import FieldInfo

from tunekit.redaction import holds_a_password
from tunekit.spec.document import Document, KeyPath, did_you_mean, spelling_hint
from tunekit.spec.reading import read_document
from tunekit.spec.references import read_reference
from tunekit.spec.settings import IsFile, Settings, branches_of, convert, takes_parts
from tunekit.spec.space import Branch, Choice, Constant, Group, Node, Range, Scalar

_LARGEST = 1e18

# The keys that may stand beside each kind of range.
_RANGE_OPTIONS = {
    "uniform": ["default", "step"],
    "loguniform": ["default"],
    "int": ["default", "step", "log"],
}
_OPTIONS = _RANGE_OPTIONS | {"choice": ["default"], "value": []}
_RESERVED = {*_OPTIONS, "default", "name"}
# Stands in for a node that was complained about, so that reading can go on.
_INVALID = Constant(None)


def read_space(document: Document, model: type[Settings] | None) -> Group:
    """Return the document's search space, and add any mistakes in it to the document's problems.

    With a `model`, settings that the spec leaves out become constants at their defaults.
    """
    return _SpaceReader(document).group(document.data.get("space"), ("space",), model)


def space_of(spec: Mapping[str, Any]) -> Group:
    """Return the space of a resolved spec, as a ledger has it. Its trainer need not be there."""
    return read_space(read_document({"space": spec["space"]}), None)


class _SpaceReader:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._complain = document.complain

    def group(self, written: Any, path: KeyPath, model: type[Settings] | None) -> Group:
        if written is not None and not isinstance(written, dict):
            self._complain(path, f"should hold settings by name, not {reprlib.repr(written)}")
            written = None
        fields = {k: f for k, f in (model.model_fields if model else {}).items() if k != "name"}
        members: dict[str, Node] = {}
        for key, value in (written or {}).items():
            if key in _RESERVED:
                self._complain((*path, key), f"'{key}' is reserved, and cannot name a setting")
            elif model and key not in fields:
                self._complain((*path, key), _unknown_setting(key, fields))
            else:
                # It is read all the same, since `space_of` meets names of classes that have dots.
                if "." in key or not key:
                    self._complain((*path, key), "a setting's name cannot be empty or hold a dot")
                members[key] = self._node(value, (*path, key), fields.get(key))
        for key, field in fields.items():
            if key not in members:
                members[key] = self._node(_default_of(field), (*path, key), field)
        return Group(members)

    def _node(self, written: Any, path: KeyPath, field: FieldInfo | None) -> Node:
        if isinstance(written, list):
            forms = "{choice: [...]}, a range such as {uniform: [low, high]}, or {value: [...]}"
            return self._invalid(
                path, f"a bare list is ambiguous; write {forms} for a list constant"
            )
        if not isinstance(written, dict):
            return self._constant(written, path, field)
        kinds = [key for key in written if key in _OPTIONS]
        if not kinds:
            return self._mapping(written, path, field)
        if len(kinds) > 1:
            return self._invalid(path, f"has both '{kinds[0]}' and '{kinds[1]}'; keep one")
        kind = kinds[0]
        for key in written.keys() - {kind, *_OPTIONS[kind]}:
            hint = did_you_mean(key, _OPTIONS[kind])
            if (kind, key) == ("uniform", "log"):
                hint = "; did you mean 'loguniform'?"
            elif isinstance(branches := written.get("choice"), dict) and branches:
                owners = (name for name, b in branches.items() if isinstance(b, dict) and key in b)
                if owner := next(owners, None):
                    hint = f"; did you mean 'choice.{owner}.{key}'?"
            self._complain((*path, key), f"does not go with '{kind}'{hint}")
        if kind == "value":
            return self._constant(written[kind], path, field)
        if kind == "choice":
            return self._choice(written, path, field)
        return self._range(kind, written, path, field)

    def _mapping(self, written: dict[str, Any], path: KeyPath, field: FieldInfo | None) -> Node:
        """Read a mapping that has no range word, which is one fixed branch, a group or a typo."""
        if "name" in written and (field is None or branches_of(field)):
            settings = {key: value for key, value in written.items() if key != "name"}
            return self._fixed_branch(written["name"], settings, path, field)
        for key, value in written.items():
            hint = spelling_hint(key, _OPTIONS)
            if hint and isinstance(value, list | dict) and _is_typo(value, field):
                return self._invalid((*path, key), f"unknown kind of range{hint}")
        if field and get_origin(field.annotation) is dict:
            inner = FieldInfo.from_annotation(get_args(field.annotation)[1])
            return Group({k: self._node(v, (*path, k), inner) for k, v in written.items()})
        if field and branches_of(field):
            example = f"{{name: {_default_of(field)}, ...}}"
            return self._invalid(path, f"should be a name, {example} or a choice")
        if field or "default" in written:
            return self._invalid(
                path, f"should be a constant, or have one of: {', '.join(_OPTIONS)}"
            )
        return self.group(written, path, None)

    def _constant(self, value: Any, path: KeyPath, field: FieldInfo | None) -> Node:
        if field and branches_of(field):
            return self._fixed_branch(value, None, path, field)
        before = self._document.overridden.get(path)
        groups = before.get("choice") if isinstance(before, dict) else None
        if field is None and isinstance(groups, dict):
            # Only the spec knows the branches of one's own trainer, which still expects a mapping.
            if str(value) not in groups:
                return self._invalid(path, f"unknown branch '{value}'{did_you_mean(value, groups)}")
            group = self.group(groups[str(value)], path, None)
            return Constant({"name": str(value), **group.baseline()})
        return Constant(self._value(value, path, field))

    def _fixed_branch(
        self, name: Any, settings: dict[str, Any] | None, path: KeyPath, field: FieldInfo | None
    ) -> Node:
        if not isinstance(name, str):
            return self._invalid(path, f"a branch's name should be text, not {reprlib.repr(name)}")
        name, group = self._branch(name, settings, path, field)
        return Branch({name: group}, name)

    def _branch(
        self, name: str, settings: Any, path: KeyPath, field: FieldInfo | None
    ) -> tuple[str, Group]:
        """Return a branch's name and settings. One's own part is named by its absolute path."""
        models = branches_of(field) if field else {}
        open_to_parts = field is not None and takes_parts(field)
        if open_to_parts and (part := read_reference(self._document, path, name)):
            name = str(part)
        elif field and name not in models:
            own = " (one's own is written file.py:name)" if open_to_parts else ""
            self._complain(path, f"unknown branch '{name}'{own}{did_you_mean(name, models)}")
        return name, self.group(settings, path, models.get(name))

    def _choice(self, written: dict[str, Any], path: KeyPath, field: FieldInfo | None) -> Node:
        options, here = written["choice"], (*path, "choice")
        if not options or not isinstance(options, list | dict):
            return self._invalid(here, "should be a list of values or a mapping of branches")
        if field and branches_of(field) and isinstance(options, list):
            options = dict.fromkeys(map(str, options))
        if isinstance(options, dict):
            if field and not branches_of(field):
                return self._invalid(here, "this setting has no branches; give a list of values")
            read = {n: self._branch(n, inner, (*here, n), field) for n, inner in options.items()}
            named = {"default": str(written["default"])} if "default" in written else {}
            default = str(self._default_option(named, list(read), path, field))
            return Branch(dict(read.values()), read[default][0])
        values: dict[Scalar, Any] = {}
        for index, option in enumerate(options):
            is_wrapped = isinstance(option, dict) and option.keys() == {"value"}
            value = self._value(option["value"] if is_wrapped else option, (*here, index), field)
            if Choice.label(value) in values:
                self._complain((*here, index), f"{reprlib.repr(option)} is given twice")
            values[Choice.label(value)] = value
        if "default" in written and field and IsFile in field.metadata:
            written = {"default": self._value(written["default"], (*path, "default"), field)}
        return Choice(values, self._default_option(written, list(values), path, field))

    def _default_option(
        self, written: dict[str, Any], labels: list[Any], path: KeyPath, field: FieldInfo | None
    ) -> Scalar:
        if "default" in written:
            wanted = Choice.label(written["default"])
            if wanted not in labels:
                hint = did_you_mean(wanted, map(str, labels))
                self._complain((*path, "default"), f"{wanted!r} is not among the choices{hint}")
        else:
            wanted = Choice.label(_default_of(field)) if field else labels[0]
        return labels[labels.index(wanted) if wanted in labels else 0]

    def _range(
        self, kind: str, written: dict[str, Any], path: KeyPath, field: FieldInfo | None
    ) -> Node:
        if field and (branches_of(field) or field.annotation in (str, bool)):
            return self._invalid((*path, kind), "this setting is not a number; use 'choice'")
        if field and field.annotation in (int, int | None) and kind != "int":
            return self._invalid(
                (*path, kind), "this setting is a whole number; did you mean 'int'?"
            )
        try:
            found = _read_range(kind, written, _default_of(field) if field else None)
        except _RangeError as error:
            return self._invalid((*path, error.key), str(error))
        for bound in (found.low, found.high):
            self._value(bound, (*path, kind), field)
        return found

    def _value(self, value: Any, path: KeyPath, field: FieldInfo | None) -> Any:
        try:
            text = json.dumps(value, allow_nan=False)
        except ValueError:
            self._complain(path, "should be a finite number")
            return value
        if holds_a_password(text):
            self._complain(path, "holds a password, which would be stored; use runtime.env")
        try:
            value = convert(field, value) if field else value
        except ValueError as error:
            self._complain(path, str(error))
            return value
        if field and IsFile in field.metadata and value is not None:
            return str(self._document.existing(path, value))
        return value

    def _invalid(self, path: KeyPath, message: str) -> Node:
        self._complain(path, message)
        return _INVALID


def _default_of(field: FieldInfo) -> Any:
    default = field.get_default(call_default_factory=True)
    return default.name if branches_of(field) else default


def _is_typo(value: list[Any] | dict[str, Any], field: FieldInfo | None) -> bool:
    """Whether a key that looks like a range word cannot be the name of a nested setting."""
    return field is not None or isinstance(value, list)


def _unknown_setting(key: str, fields: dict[str, FieldInfo]) -> str:
    if key == "epochs":
        return "unknown setting; did you mean 'search.epochs'?"
    for name, field in fields.items():
        if owners := [b for b, model in branches_of(field).items() if key in model.model_fields]:
            return f"belongs in a branch; did you mean {name}: {{name: {owners[0]}, {key}: ...}}?"
    return f"unknown setting{did_you_mean(key, fields)}"


class _RangeError(ValueError):
    """A mistake in a range, at its key `key`."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def _read_range(kind: str, written: dict[str, Any], task_default: Any) -> Range:
    whole = kind == "int"
    bounds = written[kind]
    if not isinstance(bounds, list) or len(bounds) != 2:
        raise _RangeError(kind, f"should be [low, high], not {reprlib.repr(bounds)}")
    low, high = (_number(kind, bound, whole) for bound in bounds)
    log = written.get("log", False) if whole else kind == "loguniform"
    if not isinstance(log, bool):
        raise _RangeError("log", f"should be true or false, not {reprlib.repr(log)}")
    if low > high:
        raise _RangeError(
            kind, f"the low bound is above the high one; did you mean {bounds[::-1]}?"
        )
    if log and low <= 0:
        message = f"a log range must lie above 0, and this one starts at {bounds[0]}"
        raise _RangeError(kind, f"{message}; bounds are real values, such as 1e-5, not exponents")
    step = _step(kind, written, log)
    if step is not None:
        span, stride = Decimal(str(high)) - Decimal(str(low)), Decimal(str(step))
        if span > stride * Decimal(_LARGEST):
            raise _RangeError("step", "is too small for the range")
        high = type(high)(Decimal(str(high)) - span % stride)
    found = Range(low, high, low, whole, log, step)
    return replace(found, default=_range_default(found, written, task_default))


def _step(kind: str, written: dict[str, Any], log: bool) -> float | None:
    if "step" not in written or "step" not in _RANGE_OPTIONS[kind]:
        return 1 if kind == "int" else None
    step = _number("step", written["step"], whole=kind == "int")
    if step <= 0:
        raise _RangeError("step", f"should be above 0, not {step}")
    if log and step != 1:
        raise _RangeError("step", "a log range cannot have a step")
    return step


def _range_default(found: Range, written: dict[str, Any], task_default: Any) -> float:
    low, high = found.low, found.high
    if "default" in written:
        default = _number("default", written["default"], found.whole)
        if not low <= default <= high:
            raise _RangeError("default", f"{default} is outside the range [{low}, {high}]")
        if default not in found:
            hint = f"did you mean {found.nearest(default)}?"
            raise _RangeError("default", f"{default} is not on a step of the range; {hint}")
        return found.nearest(default)
    if task_default in found:
        return found.nearest(task_default)
    middle = math.sqrt(low) * math.sqrt(high) if found.log else (low + high) / 2
    return min(max(found.nearest(float(f"{middle:.12g}")), low), high)


def _number(key: str, value: Any, whole: bool) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise _RangeError(key, f"should be a number, not {reprlib.repr(value)}")
    if not abs(value) <= _LARGEST:
        raise _RangeError(key, f"should be a finite number, at most {_LARGEST:g} in size")
    if whole and value != int(value):
        raise _RangeError(key, f"should be a whole number, not {value}; did you mean 'uniform'?")
    return int(value) if whole else float(value)
