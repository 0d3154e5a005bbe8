"""Contact sheets, confusion matrices and charts as pictures that a trial can log.

Pillow draws the first two in a tenth of matplotlib's time.
"""

import colorsys
import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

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
    """Return `image`, (3, height, width) and from 0 to 255, as a picture that fits a tile."""
    picture = Image.fromarray(image.clamp(0, 255).byte().permute(1, 2, 0).cpu().numpy())
    return ImageOps.contain(picture, (_PICTURE_SIDE, _PICTURE_SIDE))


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
    sheet, draw = _canvas(size, title)
    for number, (image, caption) in enumerate(zip(images, captions, strict=True)):
        left, top = _GAP + number % columns * wide, _TITLE + number // columns * tall
        sheet.paste(ImageOps.contain(image, tile), (left, top))
        for line, (text, colour) in enumerate(caption):
            draw.text((left, top + tile[1] + 2 + line * _LINE), _fit(draw, text, tile[0]), colour)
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
        name = _fit(draw, classes[label], _NAMES - 2 * _GAP)
        draw.text((_NAMES - _GAP, top + _CELL / 2), name, INK, anchor="rm")
        upright = Image.new("RGB", (_NAMES, _CELL), "white")
        ImageDraw.Draw(upright).text((_NAMES - _GAP, _CELL / 2), name, INK, draw.font, "rm")
        sheet.paste(
            upright.rotate(90, expand=True), (_NAMES + row * _CELL, _TITLE + _CELL * len(shown))
        )
        for column, answer in enumerate(shown):
            count = int(counts[label, answer])
            left = _NAMES + column * _CELL
            share = math.sqrt(count / total)
            shade = tuple(round(248 + (dark - 248) * share) for dark in (8, 69, 148))
            draw.rectangle((left, top, left + _CELL - 2, top + _CELL - 2), shade)
            middle = left + _CELL / 2, top + _CELL / 2
            text = f"{count / total:.0%}" if as_shares else str(count)
            text = "" if text in ("0", "0%") else text
            draw.text(middle, text, "white" if share > 0.55 else INK, anchor="mm")
    return sheet


def with_legend(sheet: Image.Image, colours: Mapping[str, Colour]) -> Image.Image:
    """Return `sheet` with a legend below it that says which colour is which class."""
    shown = list(colours.items())[:_MAX_LEGEND_ENTRIES]
    each = max(1, sheet.width // _NAMES)
    height = (_LINE + 4) * math.ceil(len(shown) / each) + _GAP
    extended, draw = _canvas((sheet.width, sheet.height + height), "")
    extended.paste(sheet)
    for number, (name, colour) in enumerate(shown):
        left, top = _GAP + number % each * _NAMES, sheet.height + number // each * (_LINE + 4)
        draw.rectangle((left, top, left + _LINE - 2, top + _LINE - 2), colour, INK)
        draw.text((left + _LINE + 4, top), _fit(draw, name, _NAMES - _LINE - _GAP), INK)
    return extended


def labelled_boxes(
    picture: Image.Image, boxes: Sequence[tuple[Sequence[float], str, Colour]]
) -> Image.Image:
    """Draw boxes on `picture` itself, and return it. Each has corners, a text and a colour."""
    draw, font = ImageDraw.Draw(picture), _font(11)
    for corners, text, colour in boxes:
        draw.rectangle(corners, outline=colour, width=2)
        place = corners[0] + 2, max(0, corners[1] - _LINE + 2)
        line = " ".join(text.split())
        draw.text(place, line, "white", font, stroke_width=2, stroke_fill=colour)
    return picture


def class_colours(count: int) -> list[Colour]:
    """Return `count` colours. Steps of the golden angle keep any number of hues apart."""
    shades = [(0.85, 0.95), (0.55, 0.7), (0.95, 0.55)]
    colours = (
        colorsys.hsv_to_rgb((0.58 + n * 0.381966) % 1, *shades[n // 5 % 3]) for n in range(count)
    )
    return [(round(255 * r), round(255 * g), round(255 * b)) for r, g, b in colours]


def render_figure(figure: "Figure") -> Image.Image:
    """Return a matplotlib figure as an RGB image."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg  # It is slow to import.

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _canvas(size: tuple[int, int], title: str) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((_GAP, _GAP), title, INK, _font(14))
    draw.font = _font(11)
    return sheet, draw


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Return matplotlib's font, since Pillow's own has no accents."""
    return ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", size)


def _fit(draw: ImageDraw.ImageDraw, text: str, width: int) -> str:
    """Shorten `text` to `width` pixels in its middle, since both ends tell names apart."""
    text = " ".join(text.split())
    kept, fitted = min(len(text), 80) // 2, text
    while kept and draw.textlength(fitted) > width:
        kept -= 1
        fitted = f"{text[:kept]}...{text[len(text) - kept :]}"
    return fitted
