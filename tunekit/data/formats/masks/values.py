"""Tell whether masks hold indexes or colours. One file cannot show that, but all together can."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import pyarrow as pa

from tunekit.data.files import shown
from tunekit.data.formats.masks.files import GREY_STEP, MaskFile
from tunekit.errors import UserError

Value = int | str | None
"""A value is an index, a colour such as `#6EC1E4`, or None for values too many to list."""

_MANY_LEVELS = 16
_SOFT_EDGE = 32
_NEAR_WHITES = 3
"""Classes and void hardly ever take this many of the levels just below 255."""
_SURE_SHARE = 0.9
_NEARLY_ALL = 0.95
_LEAST_GROUND, _LEAST_SHARE, _LEAST_PIXELS = 0.05, 0.001, 9
_FEWEST_INSTANCES = 5
_DARKEST_COLOUR = 32
"""A grey below this, in a grey file among coloured ones, is surely an index."""


@dataclass(frozen=True)
class MaskValues:
    """The values in a data set's masks, and the pixels that each has."""

    by_mask: list[list[Value]]
    """Each mask's values, in the order of its own list in the store."""
    counts: list[list[int]]
    are_colours: bool
    index_of: dict[str, Value] = field(default_factory=dict)
    """The index that each colour shows, for masks of indexes."""
    notes: list[str] = field(default_factory=list)

    def totals(self) -> Counter[Value]:
        """Return the number of pixels that each value has in all masks."""
        totals = Counter[Value]()
        for values, counts in zip(self.by_mask, self.counts, strict=True):
            for value, count in zip(values, counts, strict=True):
                totals[value] += count
        return totals

    def ground_of_instances(self) -> Value:
        """Return the background's value if the others number objects, and None if they are classes.

        Objects are counted from 1 in each mask, up to varying numbers, or no two share a value.
        """
        ground: Value = "#000000" if self.are_colours else 0
        totals = self.totals()
        if totals[ground] < _LEAST_GROUND * totals.total():
            return None
        found = [own for each in self.by_mask if (own := set(each) - {ground, 255})]
        counted = [len(own) for own in found if None in own or own == {*range(1, len(own) + 1)}]
        if not self.are_colours and len(counted) >= _NEARLY_ALL * len(found):
            is_varied = len(set(counted)) >= 3 and max(counted) >= _FEWEST_INSTANCES
            return ground if is_varied else None
        uses = Counter(value for own in found for value in own)
        are_unique = sum(count == 1 for count in uses.values()) > _SURE_SHARE * len(uses)
        has_many = len(found) >= _FEWEST_INSTANCES and len(uses) > _MANY_LEVELS
        is_flat = sum(totals[value] >= _LEAST_PIXELS for value in uses) > _SURE_SHARE * len(uses)
        return ground if are_unique and has_many and is_flat and None not in uses else None

    def are_spread_levels(self) -> bool:
        """Whether the values are greys that lie far apart, as classes do that are to be seen."""
        totals = self.totals()
        levels = sorted(value for value in totals if isinstance(value, int) and value >= 0)
        are_apart = all(high - low >= _MANY_LEVELS for low, high in pairwise(levels))
        are_regions = min(totals.values()) > _LEAST_SHARE * totals.total()
        return len(levels) == len(totals) > 2 and are_apart and are_regions

    def parsed(self, written: int | str) -> Value:
        """Return what the masks hold for a value as someone wrote it, or None if it is no value."""
        if re.fullmatch(r"#[0-9A-Fa-f]{6}", text := str(written).strip()):
            return self.index_of.get(text.upper(), text.upper())
        return int(text) if re.fullmatch(r"-?[0-9]{1,9}", text) else None


def mask_values_of(table: pa.Table, names: Sequence[str]) -> MaskValues:
    """Return the values in masks. `table` has their rows of the store, and `names` their files."""
    columns = (table[name].to_pylist() for name in MaskFile._fields[1:])
    masks = [MaskFile(None, *row) for row in zip(*columns, strict=True)]  # type: ignore[arg-type]
    counts = [mask.counts for mask in masks]
    pairs = {pair for mask in masks for pair in zip(mask.indexes, mask.colours, strict=True)}
    if _shown_by_colour(masks, pairs):
        _refuse_indexes_among_colours(masks, names)
        _refuse_jpeg(masks, names)
        return MaskValues([list(map(_colour, mask.colours)) for mask in masks], counts, True)

    are_grey = all(colour is None or colour % GREY_STEP == 0 for _, colour in pairs)
    by_level = are_grey and not any(map(_repeats_a_colour, masks))
    indexes: list[list[Value]] = [
        _levels(m) if by_level and m.kind == "palette" else [*m.indexes] for m in masks
    ]
    shown_as = (zip(m.colours, each, strict=True) for m, each in zip(masks, indexes, strict=True))
    index_of = {str(_colour(colour)): index for each in shown_as for colour, index in each}
    values = MaskValues(indexes, counts, False, index_of)
    if _are_soft(values.totals(), any(mask.kind == "jpeg" for mask in masks)):
        hard: list[list[Value]] = [list(map(_black_or_white, each)) for each in indexes]
        note = "The masks are black and white with soft edges, so they are cut at half"
        return MaskValues(hard, counts, False, {"#000000": 0, "#FFFFFF": 255}, [note])
    _refuse_jpeg(masks, names)
    return values


def _shown_by_colour(masks: list[MaskFile], pairs: set[tuple[int | None, int | None]]) -> bool:
    """Whether colours tell the classes.

    A palette's indexes count only if all files agree on them, which optimised PNGs do not.
    """
    if all(colour is None or colour % GREY_STEP == 0 for _, colour in pairs):
        return False
    if any(index is None and colour is not None for index, colour in pairs):
        return True
    palettes = [mask for mask in masks if mask.kind == "palette"]
    paired = {pair for mask in palettes for pair in zip(mask.indexes, mask.colours, strict=True)}
    agree = len(paired) == len(dict(paired)) == len({colour for _, colour in paired})
    return not agree and not any(map(_repeats_a_colour, palettes))


def _repeats_a_colour(mask: MaskFile) -> bool:
    return mask.kind == "palette" and len(set(mask.colours)) < len(mask.colours)


def _levels(mask: MaskFile) -> list[Value]:
    return [None if colour is None else colour // GREY_STEP for colour in mask.colours]


def _black_or_white(level: Value) -> Value:
    return 255 if isinstance(level, int) and level > 127 else 0


def _are_soft(totals: Counter[Value], has_jpeg: bool) -> bool:
    """Whether the values are 0 and 255, blurred by compression or by smooth edges."""
    levels = {
        value: n for value, n in totals.items() if isinstance(value, int) and 0 <= value < 256
    }
    dark = sum(count for level, count in levels.items() if level < _SOFT_EDGE)
    light = sum(count for level, count in levels.items() if level > 255 - _SOFT_EDGE)
    is_blurred = has_jpeg or sum(255 - _SOFT_EDGE < level < 255 for level in levels) >= _NEAR_WHITES
    ends = levels.get(0, 0) + levels.get(255, 0) > totals.total() / 2
    are_sure = dark + light > _SURE_SHARE * totals.total() and (ends or has_jpeg)
    return len(levels) == len(totals) and is_blurred and bool(light) and are_sure


def _refuse_indexes_among_colours(masks: list[MaskFile], names: Sequence[str]) -> None:
    known = {colour for mask in masks if mask.kind != "index" for colour in mask.colours}
    strays = [
        name
        for mask, name in zip(masks, names, strict=True)
        if mask.kind == "index"
        and any(
            c is None or (c not in known and 0 < c < _DARKEST_COLOUR * GREY_STEP)
            for c in mask.colours
        )
    ]
    if strays:
        raise UserError(
            f"some masks hold colours, but others hold indexes: {shown(strays)}. "
            "Nothing says which index is which colour; convert them to one kind"
        )


def _refuse_jpeg(masks: list[MaskFile], names: Sequence[str]) -> None:
    if lossy := [name for mask, name in zip(masks, names, strict=True) if mask.kind == "jpeg"]:
        raise UserError(
            f"JPEG has blurred the classes of {shown(lossy, 3)}; export the masks as PNG. "
            "If these are not masks, name the text that only masks' paths hold with data.masks"
        )


def _colour(packed: int | None) -> Value:
    return None if packed is None else f"#{packed:06X}"
