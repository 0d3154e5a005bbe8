"""Contact sheets and confusion matrices. Pillow draws them in a tenth of matplotlib's time."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

INK, GOOD, BAD = "#222222", "#1a7f37", "#cf222e"
MAX_MATRIX_CLASSES = 25

Caption = Sequence[tuple[str, str]]
"""Lines of text, each with its colour."""

_TILE, _COLUMNS, _GAP, _LINE, _TITLE = 128, 6, 10, 16, 36
_CELL, _NAMES = 44, 130


def contact_sheet(
    title: str, images: Sequence[Image.Image], captions: Sequence[Caption]
) -> Image.Image:
    wide, tall = _TILE + _GAP, _TILE + _GAP + _LINE * max(map(len, captions))
    size = _GAP + wide * _COLUMNS, _TITLE + tall * math.ceil(len(images) / _COLUMNS)
    sheet, draw = _canvas(size, title)
    for number, (image, caption) in enumerate(zip(images, captions, strict=True)):
        left, top = _GAP + number % _COLUMNS * wide, _TITLE + number // _COLUMNS * tall
        sheet.paste(ImageOps.contain(image, (_TILE, _TILE)), (left, top))
        for line, (text, colour) in enumerate(caption):
            draw.text((left, top + _TILE + 2 + line * _LINE), _fit(draw, text, _TILE), colour)
    return sheet


def confusion_matrix(
    true: np.ndarray, predicted: np.ndarray, classes: Sequence[str]
) -> Image.Image:
    """Counts, shaded by their share of the row. Of many classes, those with the most mistakes."""
    wrong = true != predicted
    mistakes = np.bincount(np.concatenate([true[wrong], predicted[wrong]]), minlength=len(classes))
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:MAX_MATRIX_CLASSES])
    title = "Rows are true classes, and columns predictions"
    if len(shown) < len(classes):
        title += f", for the {len(shown)} most confused of {len(classes)}"
    extent = _NAMES + _CELL * len(shown) + _GAP
    sheet, draw = _canvas((max(extent, 400), _TITLE + extent), title)
    for row, label in enumerate(shown):
        answers, top = predicted[true == label], _TITLE + row * _CELL
        name = _fit(draw, classes[label], _NAMES - 2 * _GAP)
        draw.text((_NAMES - _GAP, top + _CELL / 2), name, INK, anchor="rm")
        upright = Image.new("RGB", (_NAMES, _CELL), "white")
        ImageDraw.Draw(upright).text((_NAMES - _GAP, _CELL / 2), name, INK, draw.font, "rm")
        sheet.paste(
            upright.rotate(90, expand=True), (_NAMES + row * _CELL, _TITLE + _CELL * len(shown))
        )
        for column, answer in enumerate(shown):
            count, left = int((answers == answer).sum()), _NAMES + column * _CELL
            share = math.sqrt(count / max(1, len(answers)))
            shade = tuple(round(248 + (dark - 248) * share) for dark in (8, 69, 148))
            draw.rectangle((left, top, left + _CELL - 2, top + _CELL - 2), shade)
            middle = left + _CELL / 2, top + _CELL / 2
            draw.text(middle, str(count or ""), "white" if share > 0.55 else INK, anchor="mm")
    return sheet


def _canvas(size: tuple[int, int], title: str) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((_GAP, _GAP), title, INK, ImageFont.load_default(15))
    draw.font = ImageFont.load_default(12)
    return sheet, draw


def _fit(draw: ImageDraw.ImageDraw, text: str, width: int) -> str:
    """Shortened in the middle, since both the start and the end tell names apart."""
    text = " ".join(text.split())
    kept, fitted = min(len(text), 80) // 2, text
    while kept and draw.textlength(fitted) > width:
        kept -= 1
        fitted = f"{text[:kept]}...{text[len(text) - kept :]}"
    return fitted
