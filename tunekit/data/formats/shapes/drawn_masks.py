"""The masks that the shapes of any format are drawn into."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tunekit.data.decoding import MAX_PIXELS, TooManyPixels, orientation_of
from tunekit.data.files import natural_order, noted
from tunekit.data.formats.listing import MaskListing, base_table
from tunekit.data.formats.masks.files import MaskFile, indexed
from tunekit.data.formats.reader import ReadRequest
from tunekit.data.formats.shapes.alignment import label_frame
from tunekit.data.formats.shapes.geometry import FRACTIONS, Labels, Object, Painted, Rectangle
from tunekit.data.formats.split_lists import ImagesBySplit
from tunekit.data.rasters import size_of_image, upright
from tunekit.errors import UserError

IGNORED = "__ignore__"
"""LabelMe's name for an area that has no class."""

_BACKGROUND = "background"
_VOID = 255


@dataclass(frozen=True)
class DrawnMask:
    """The mask of one image, which is drawn from its shapes when it is read."""

    name: str
    image: str
    labels: Labels
    values: dict[str, int]
    """The value of each class in the mask."""
    label_frame: str
    """Whether they are for the `upright` or the `stored` image. With `auto`, their frame says."""

    def read(self) -> MaskFile:
        """Draw the shapes, the larger ones first, so that none hides one that lies within it."""
        frame, own = self.labels.frame, size_of_image(self.image)
        orientation = orientation_of(self.image)
        stored = own[::-1] if orientation > 4 else own
        is_turned = self.label_frame == "stored" and not frame == own != stored
        is_turned |= self.label_frame == "auto" and frame == stored != own
        is_resized = min(frame) > 1 and frame not in (own, stored)
        size = frame if is_resized else stored if is_turned else own
        if size[0] * size[1] > MAX_PIXELS:
            raise TooManyPixels
        mask, areas = np.zeros(size, np.uint8), np.full(size, MAX_PIXELS, np.int32)
        for shape, label, _ in self.labels.objects:
            region = shape.region(size, FRACTIONS if frame == FRACTIONS else size)
            area = np.count_nonzero(region)
            region &= areas >= area
            mask[region], areas[region] = self.values[label], area
        return indexed(upright(mask, orientation) if is_turned else mask)


def mask_listing(
    request: ReadRequest, images: ImagesBySplit[Labels], files: list[str], notes: list[str]
) -> MaskListing:
    """Return the listing of `images`, whose shapes came from `files`.

    What no shape covers is the class `background`, and the other classes follow by name.
    """
    tree, options = request.tree, request.options
    notes = notes + _check_boxes(request, images)
    names, splits, labels = zip(*images, strict=True)
    found = {label for each in labels for _, label, _ in each.objects}
    grounds = {label for label in found if label.strip("_").lower() == _BACKGROUND}
    classes = [_BACKGROUND, *sorted(found - grounds - {IGNORED}, key=natural_order)]
    if len(classes) > _VOID:
        raise UserError(f"the masks have {len(classes):,} classes, past the limit of {_VOID}")
    numbered = {name: value for value, name in enumerate(classes)}
    values = numbered | dict.fromkeys(grounds, 0) | {IGNORED: _VOID}
    paths = list(map(tree.path, names))
    frame, frame_notes = label_frame(paths, labels, options.label_frame)
    painted = [s.source for each in labels for s, *_ in each.objects if isinstance(s, Painted)]
    return MaskListing(
        table=base_table(names, splits, options.group),
        files=paths,
        label_files=[*files, *(source for source in painted if isinstance(source, str))],
        images=lambda: paths,
        notes=notes + frame_notes,
        whole=True,
        root=tree.root,
        masks=[
            DrawnMask(f"the shapes of {name}", path, each, values, frame)
            for name, path, each in zip(names, paths, labels, strict=True)
        ],
        classes=numbered,
        recipe=repr(options),
        are_volumes=False,
    )


def _check_boxes(request: ReadRequest, images: ImagesBySplit[Labels]) -> list[str]:
    """Refuse labels that are only boxes, and return a note on boxes among outlines."""
    counts = Counter(_is_box(each) for _, _, labels in images for each in labels.objects)
    if not counts[False]:
        held = "only boxes, which are for the task detection" if counts[True] else "no shape"
        raise UserError(f"the labels in {request.path} hold {held}")
    boxed = [name for name, _, labels in images if any(map(_is_box, labels.objects))]
    return noted(boxed, "Images that have boxes among their outlines, which are filled as they are")


def _is_box(each: Object) -> bool:
    return isinstance(each[0], Rectangle)
