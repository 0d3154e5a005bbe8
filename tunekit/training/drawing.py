"""Contact sheets, confusion matrices and charts as pictures that a trial can log.

Pillow draws the first two in a tenth of matplotlib's time.
"""

import colorsys
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from tunekit.data.decoding import in_colour
from tunekit.training.lettering import add_key, key_of, legible, write

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import Tensor

INK, GOOD, BAD = "#222222", "#1a7f37", "#cf222e"
MAX_MATRIX_CLASSES = 25

Colour = tuple[int, int, int]
Caption = Sequence[tuple[str, str]]
"""The lines of text below a picture, each with its colour."""

_GAP, _LINE, _TITLE = 10, 16, 36
_CELL, _NAMES = 44, 130
_MAX_LEGEND_ENTRIES = 64
_PICTURE_SIDE = 320


def as_picture(image: "Tensor") -> Image.Image:
    """Return `image`, (bands, height, width) and from 0 to 255, as a picture that fits a tile."""
    return as_tile(image.clamp(0, 255).byte().permute(1, 2, 0).cpu().numpy())


def as_tile(pixels: NDArray[np.uint8]) -> Image.Image:
    """Return `pixels`, (height, width, bands), as a picture that fits a tile."""
    return ImageOps.contain(in_colour(pixels), (_PICTURE_SIDE, _PICTURE_SIDE))


def contact_sheet(
    title: str,
    images: Sequence[Image.Image],
    captions: Sequence[Caption],
    tile: tuple[int, int] = (128, 128),
    columns: int = 6,
) -> Image.Image:
    """Return a grid of captioned images, each fitted into `tile`, a width and a height."""
    wide = tile[0] + _GAP
    tall = tile[1] + _GAP + _LINE * max(map(len, captions))
    size = _GAP + wide * columns, _TITLE + tall * math.ceil(len(images) / columns)
    sheet, _ = _canvas(size, title)
    for number, (image, caption) in enumerate(zip(images, captions, strict=True)):
        left, top = _GAP + number % columns * wide, _TITLE + number // columns * tall
        sheet.paste(ImageOps.contain(image, tile), (left, top))
        add_key(sheet, key_of(image))
        for line, (text, colour) in enumerate(caption):
            write(sheet, (left, top + tile[1] + 2 + line * _LINE), text, colour, width=tile[0])
    return sheet


def confusion_matrix(counts: Any, classes: Sequence[str], as_shares: bool = False) -> Image.Image:
    """Draw `counts`, a dense or sparse array of true classes by predicted ones.

    A cell is shaded by its share of its row. Of many classes, only those with the most mistakes are
    shown.
    """
    mistakes = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:MAX_MATRIX_CLASSES])
    title = "Rows are true classes, and columns predictions"
    if len(shown) < len(classes):
        title += f", for the {len(shown)} most confused of {len(classes)}"
    extent = _NAMES + _CELL * len(shown) + _GAP
    sheet, draw = _canvas((max(extent, 400), _TITLE + extent), title)
    for row, label in enumerate(shown):
        total = max(1, counts[label].sum())
        top = _TITLE + row * _CELL
        name = Image.new("RGB", (_NAMES, _CELL), "white")
        end = _NAMES - _GAP, _CELL / 2
        write(name, end, classes[label], INK, width=_NAMES - 2 * _GAP, anchor="rm")
        add_key(sheet, key_of(name))
        sheet.paste(name, (0, top))
        sheet.paste(
            name.rotate(90, expand=True), (_NAMES + row * _CELL, _TITLE + _CELL * len(shown))
        )
        for column, answer in enumerate(shown):
            count = int(counts[label, answer])
            left = _NAMES + column * _CELL
            share = math.sqrt(count / total)
            shade = tuple(round(248 + (dark - 248) * share) for dark in (8, 69, 148))
            draw.rectangle((left, top, left + _CELL - 2, top + _CELL - 2), shade)
            middle = left + _CELL / 2, top + _CELL / 2
            text = f"{count / total:.0%}" if as_shares else str(count)
            if text not in ("0", "0%"):
                write(sheet, middle, text, "white" if share > 0.55 else INK, anchor="mm")
    return sheet


def with_legend(sheet: Image.Image, colours: Mapping[str, Colour]) -> Image.Image:
    """Return `sheet` with a legend below it that says which colour is which class."""
    shown = list(colours.items())[:_MAX_LEGEND_ENTRIES]
    each = max(1, sheet.width // _NAMES)
    height = (_LINE + 4) * math.ceil(len(shown) / each) + _GAP
    extended, draw = _canvas((sheet.width, sheet.height + height), "")
    extended.paste(sheet)
    add_key(extended, key_of(sheet))
    for number, (name, colour) in enumerate(shown):
        left, top = _GAP + number % each * _NAMES, sheet.height + number // each * (_LINE + 4)
        draw.rectangle((left, top, left + _LINE - 2, top + _LINE - 2), colour, INK)
        write(extended, (left + _LINE + 4, top), name, INK, width=_NAMES - _LINE - _GAP)
    return extended


def labelled_boxes(
    picture: Image.Image, boxes: Sequence[tuple[Sequence[float], str, Colour]]
) -> Image.Image:
    """Draw boxes on `picture` itself, and return it. Each has corners, a text and a colour."""
    draw = ImageDraw.Draw(picture)
    for corners, text, colour in boxes:
        draw.rectangle(corners, outline=colour, width=2)
        place = corners[0] + 2, max(0, corners[1] - _LINE + 2)
        write(picture, place, text, "white", stroke_width=2, stroke_fill=colour)
    return picture


def class_colours(count: int) -> list[Colour]:
    """Return `count` colours. Steps of the golden angle keep any number of hues apart."""
    shades = [(0.85, 0.95), (0.55, 0.7), (0.95, 0.55)]
    colours = (
        colorsys.hsv_to_rgb((0.58 + n * 0.381966) % 1, *shades[n // 5 % 3]) for n in range(count)
    )
    return [(round(255 * r), round(255 * g), round(255 * b)) for r, g, b in colours]


def render_figure(figure: "Figure") -> Image.Image:
    """Return a matplotlib figure as an RGB image, with its texts made `legible`."""
    import matplotlib  # It is slow to import.
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.text import Text

    key = dict[str, str]()
    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            found = legible(text.get_text(), can_shape=matplotlib.__version_info__ >= (3, 11))
            text.set_text(found.text)
            text.get_fontproperties().set_file(found.font)
            key |= found.key
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    add_key(picture, key)
    return picture


def _canvas(size: tuple[int, int], title: str) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    sheet = Image.new("RGB", size, "white")
    write(sheet, (_GAP, _GAP), title, INK, size=14)
    return sheet, ImageDraw.Draw(sheet)
