"""Decide which value of the masks is which class, and which values are void."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from tunekit.data.files import some
from tunekit.data.formats.listing import MaskListing
from tunekit.data.formats.masks.class_files import as_colour, read_class_file
from tunekit.data.formats.masks.values import MaskValues, Value
from tunekit.errors import UserError
from tunekit.spec.document import did_you_mean
from tunekit.tasks.segmentation.settings import SegmentationData

VOID = 255
"""The code of a pixel that has no class. So there are at most 255 classes."""

Classes = dict[str, list[Value]]

_BINARY: Classes = {"background": [0], "foreground": [255]}
_TRACE = 1e-4
_MOST_TRACES = 16
_STRAY = 0.01
_MAPPING = "data.classes={road: '#6EC1E4', water: '#E2A929'}"
_INSTANCES = (
    "The masks give each object a value of its own, so all objects are taken as one class. "
    "If the values are classes, name them with data.classes"
)


@dataclass(frozen=True)
class ClassMap:
    """The classes of a segmentation data set, and the values that the masks have for them."""

    classes: Classes
    """The values that stand for each class, by its name."""
    empty: int | None
    """The position in `classes` of the one that means nothing is there."""
    void: str
    """What was taken as void, in words."""

    def scored(self) -> list[int]:
        """Return the codes of the classes that count in a mean."""
        return [code for code in range(len(self.classes)) if code != self.empty]

    def to_bytes(self) -> bytes:
        """Return what the data's fingerprint counts of it. Stored searches rest on this text."""
        return f"Legend(classes={self.classes!r}, empty={self.empty}, void={self.void!r})".encode()

    def codes(self) -> dict[Value, int]:
        """Return the code of the class that each value stands for."""
        return {value: code for code, each in enumerate(self.classes.values()) for value in each}


def make_class_map(
    values: MaskValues, data: SegmentationData, listing: MaskListing
) -> tuple[ClassMap, list[str]]:
    """Return the class map, and notes for the user.

    The classes come from `data.classes`, or else from the listing's shapes or its class file, or
    else from the values themselves.
    """
    totals, notes = values.totals(), list(values.notes)
    ignored = [] if data.ignore_index in ("auto", None) else _as_list(data.ignore_index, values)
    void = {values.parsed(each) for each in ignored} - {None}
    usual = _usual_void(totals) if data.ignore_index == "auto" else set()
    if data.classes is not None:
        classes = _written(data.classes, values, void)
    elif listing.classes:
        classes = {name: [value] for name, value in listing.classes.items()}
    else:
        present = sorted(totals.keys() - void - usual, key=lambda value: (value is None, value))
        classes, file_notes = _from_file(listing.class_file, values, present, void)
        notes += file_notes
        if not classes and (ground := values.ground_of_instances()) is not None:
            objects = [*present, *([255] if 254 in totals else [])]
            classes = {"background": [ground], "object": [v for v in objects if v != ground]}
            notes.append(_INSTANCES)
        if not classes and 255 in usual and values.are_spread_levels():
            classes = {str(value): [value] for value in [*present, 255]}
        if not classes:
            _refuse_ambiguous(values, totals, present, data.ignore_index == "auto")
            classes = _BINARY if present == [0, 255] else {str(v): [v] for v in present}
    for each in ignored:
        if not isinstance(values.parsed(each), int) or values.are_colours:
            void.update(_values_of(each, classes, values, totals, "ignore_index"))
    classes = {
        name: kept for name, each in classes.items() if (kept := [v for v in each if v not in void])
    }
    _check(classes, totals)
    empty = _empty_class(data.empty_class, classes, values, listing.are_volumes)
    return ClassMap(classes, empty, _void_text(classes, totals)), notes


def _as_list(written: Any, values: MaskValues) -> list[int | str]:
    """Return a setting as a list of values. For masks of colours, three numbers are one colour."""
    if not isinstance(written, list):
        return [written]
    is_colour = len(written) == 3 and all(isinstance(n, int) and 0 <= n < 256 for n in written)
    return [as_colour(*written)] if values.are_colours and is_colour else written


def _usual_void(totals: Counter[Value]) -> set[Value]:
    negative: set[Value] = {value for value in totals if isinstance(value, int) and value < 0}
    return negative | ({255} if totals.keys() - {0, 255} else set())


def _written(
    written: list[str] | Mapping[str, Any], values: MaskValues, void: set[Value]
) -> Classes:
    if isinstance(written, list):
        if len(set(written)) < len(written):
            raise UserError("data.classes names a class twice")
        if not values.are_colours:
            return _numbered(written, values, void)
        written = {name: name for name in written}
    if all(
        values.parsed(k) is not None and isinstance(v, str) and values.parsed(v) is None
        for k, v in written.items()
    ):
        written = {name: [k for k in written if written[k] == name] for name in written.values()}
    classes = {
        name: list(map(values.parsed, _as_list(each, values))) for name, each in written.items()
    }
    for name, each in classes.items():
        if None in each or (values.are_colours and any(isinstance(value, int) for value in each)):
            held = f"colours, so write {_MAPPING}" if values.are_colours else "numbers"
            raise UserError(f"data.classes has no value for '{name}'; the masks hold {held}")
    return classes


def _numbered(names: list[str], values: MaskValues, void: set[Value]) -> Classes:
    """Number `names` from 0. They skip void values if the masks would otherwise outrun them."""
    present = {value for value in values.totals() if isinstance(value, int)} - void
    if len(names) == 2 and present == {0, 255}:
        return {names[0]: [0], names[1]: [255]}
    skips = max(present - {255}, default=0) >= len(names)
    numbers = (number for number in count() if not (skips and number in void))
    return {name: [number] for name, number in zip(names, numbers, strict=False)}


def _from_file(
    file: Path | None, values: MaskValues, present: list[Value], void: set[Value]
) -> tuple[Classes, list[str]]:
    """Return a file's classes, and notes. It is believed only if it has all the masks' values."""
    if file is None:
        return {}, []
    if (named := read_class_file(file)) is None:
        return {}, [f"{file.name} was not understood as a list of classes, and is not used"]
    classes = {name: [values.parsed(value)] for name, value in named.items()}
    if list(named.values()) == list(range(len(named))):
        classes = _numbered(list(named), values, void)
    known = {value for each in classes.values() for value in each}
    if not (lacking := [_described(value) for value in present if value not in known]):
        return classes, []
    unseen = [f"{name} ({named[name]})" for name in named if classes[name][0] not in present]
    absent = f", and no mask has its {some(unseen)}" if unseen else ""
    remedy = _MAPPING if values.are_colours else "data.classes, or data.ignore_index"
    return {}, [
        f"{file.name} disagrees with the masks, and is not used: it lacks {some(lacking)}{absent}. "
        f"The classes are named by their values; name them yourself with {remedy}"
    ]


def _refuse_ambiguous(
    values: MaskValues, totals: Counter[Value], present: list[Value], is_void_usual: bool
) -> None:
    traces = [value for value in present if totals[value] < _TRACE * totals.total()]
    if None in present or (
        values.are_colours and len(traces) > max(_MOST_TRACES, len(present) / 2)
    ):
        common = some(
            [_described(value) for value, _ in totals.most_common(8) if value is not None], 8
        )
        raise UserError(
            f"the masks hold at least {len(totals):,} values, as photos or smoothly resized masks "
            f"do. The commonest are {common}. List the true ones, as in {_MAPPING}, and the rest "
            "are void"
        )
    others = Counter({value: n for value, n in totals.items() if value not in (0, 255)})
    are_light = all(isinstance(value, int) and value > 127 for value in others)
    if is_void_usual and others and others.total() < totals[255] * (1 if are_light else _STRAY):
        raise UserError(
            f"the masks hold mostly 0 and 255, and a little {some(list(map(str, others)))}. If 255 "
            "is void, add data.ignore_index=255; if not, name the classes, as in "
            "data.classes={background: 0, foreground: 255}"
        )
    has_both = any({1, 255} <= set(each) for each in values.by_mask)
    if is_void_usual and totals.keys() == {0, 1, 255} and not has_both:
        raise UserError(
            "some masks hold 0 and 1, and others 0 and 255. If 255 is void, add "
            "data.ignore_index=255; if not, data.classes={background: 0, foreground: [1, 255]}"
        )


def _values_of(
    written: int | str, classes: Classes, values: MaskValues, totals: Counter[Value], key: str
) -> list[Value]:
    """Return the values meant by a class's name, or by a value that the masks hold."""
    if (value := values.parsed(written)) is not None and value in totals:
        return [value]
    if str(written) in classes:
        return classes[str(written)]
    raise UserError(f"data.{key}: the masks have no '{written}'{did_you_mean(written, classes)}")


def _check(classes: Classes, totals: Counter[Value]) -> None:
    listed = Counter(value for each in classes.values() for value in each)
    if twice := [_described(value) for value, times in listed.items() if times > 1]:
        raise UserError(f"{some(twice)} stands for more than one class")
    if len(classes) > VOID:
        raise UserError(f"the masks have {len(classes):,} classes, past the limit of {VOID}")
    if sum(any(value in totals for value in each) for each in classes.values()) < 2:
        held, named = some(list(map(_described, totals)), 8), some(list(map(_described, listed)), 8)
        raise UserError(
            f"fewer than two classes occur in the masks: they hold {held}, "
            f"and the classes are {named or 'none'}"
        )


def _empty_class(
    written: int | str | None, classes: Classes, values: MaskValues, are_volumes: bool
) -> int | None:
    if written is None or written == "auto":
        wanted: list[Value] = [0] if written and are_volumes else []
    else:
        known = Counter(value for each in classes.values() for value in each)
        wanted = _values_of(written, classes, values, known, "empty_class")
    return next((n for n, each in enumerate(classes.values()) if set(each) & set(wanted)), None)


def _void_text(classes: Classes, totals: Counter[Value]) -> str:
    known = {value for each in classes.values() for value in each}
    void = {_described(value): count for value, count in totals.most_common() if value not in known}
    share = sum(void.values()) / totals.total()
    return f"{some(list(void), 8)}, on {share:.1%} of the pixels" if void else "nothing"


def _described(value: Value) -> str:
    return "many rare values" if value is None else str(value)
