"""Text in pictures, in any script.

A text is drawn in a font of this machine that has all its letters. Without one, the words that
cannot be drawn become codes such as `#3fa1c`, and `save_picture` writes their key into a file.
"""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, ImageDraw, ImageFont, ImageOps, features

KEY_SUFFIX = ".key.txt"

_KEY = "tunekit_key"
"""The entry of a picture's `info` that has the word for each of its codes."""
_SHAPED = re.compile("[\u0590-\u0dff\u0f00-\u109f\u1780-\u17ff\ufb1d-\ufdff\ufe70-\ufefc]")
"""The letters of Hebrew, Arabic and the scripts of South Asia, which are joined or reordered."""
_FOOTER = 20


class Lettering(NamedTuple):
    """A text as it can be drawn, the file of its font, and the word for each code in it."""

    text: str
    font: str
    key: dict[str, str]


def legible(text: str, can_shape: bool) -> Lettering:
    """Return how to draw `text`. `can_shape` says that the library lays out Arabic and the like."""
    text, usual = unicodedata.normalize("NFC", text), _usual_font()
    letters = set(text) - {"\n"}
    unshaped = set() if can_shape else set(_SHAPED.findall(text))
    if not (lacking := (letters - _letters(usual)) | unshaped):
        return Lettering(text, usual, {})
    fonts = (font for font in _installed_fonts() if letters <= _letters(font))
    if not unshaped and (font := next(fonts, None)):
        return Lettering(text, font, {})
    word = f"[{re.escape(''.join(lacking))}]+"
    phrase = re.compile(f"{word}(?: {word})*")
    key = {_code(found): found for found in phrase.findall(text)}
    return Lettering(phrase.sub(lambda found: _code(found[0]), text), usual, key)


def write(
    picture: Image.Image,
    place: tuple[float, float],
    text: str,
    colour: str,
    size: int = 11,
    width: int | None = None,
    **style: Any,
) -> None:
    """Draw `text` as one line of at most `width` pixels. `style` is for `ImageDraw.text`."""
    line, file, key = legible(" ".join(text.split()), bool(features.check("raqm")))
    font = _font(file, size)
    ImageDraw.Draw(picture).text(place, _shortened(line, font, width), colour, font, **style)
    add_key(picture, key)


def key_of(picture: Image.Image) -> dict[str, str]:
    """Return the word for each code that is drawn in `picture`."""
    return picture.info.get(_KEY, {})


def add_key(picture: Image.Image, key: dict[str, str]) -> None:
    """Record that `picture` shows the codes of `key`."""
    if key:
        picture.info[_KEY] = key_of(picture) | key


def save_picture(picture: Image.Image, file: Path, **options: Any) -> None:
    """Save `picture`. If it shows codes, their key goes beside it, and a last line says so."""
    key_file = file.with_suffix(KEY_SUFFIX)
    if key := key_of(picture):
        lines = "".join(f"{code}  {word}\n" for code, word in key.items())
        key_file.write_text(lines, encoding="utf-8", errors="backslashreplace")
        picture = ImageOps.expand(picture, (0, 0, 0, _FOOTER), "white")
        remark = f"The {KEY_SUFFIX} beside this file has the names for the # codes"
        write(picture, (10, picture.height - _FOOTER + 2), remark, "grey")
    else:
        key_file.unlink(missing_ok=True)
    picture.save(file, **options)


def _code(word: str) -> str:
    """Return a code that depends on the word alone, so that it is the same in every picture."""
    return f"#{zlib.crc32(word.encode(errors='backslashreplace')) >> 12:05x}"


def _shortened(text: str, font: ImageFont.FreeTypeFont, width: int | None) -> str:
    """Shorten `text` to `width` pixels in its middle, since both ends tell names apart."""
    kept, fitted = min(len(text), 80) // 2, text
    while width and kept and font.getlength(fitted) > width:
        kept -= 1
        fitted = f"{text[:kept]}...{text[len(text) - kept :]}"
    return fitted


@cache
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


def _usual_font() -> str:
    """Return matplotlib's font, since Pillow's own has no accents."""
    import matplotlib  # Saving a picture of the user's own does not need it.

    return f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf"


@cache
def _installed_fonts() -> Sequence[str]:
    """Return the machine's fonts, the plainest first. A "last resort" has only placeholders."""
    from matplotlib.font_manager import findSystemFonts

    def oddness(file: str) -> tuple[bool, str]:
        return bool(re.search("bold|italic|oblique|thin|light|black|serif", file.lower())), file

    return sorted((f for f in findSystemFonts() if "lastresort" not in f.lower()), key=oddness)


@cache
def _letters(file: str) -> frozenset[str]:
    """Return the letters that a font can draw at any size."""
    from matplotlib.ft2font import FT2Font

    with suppress(OSError, RuntimeError):
        if (font := FT2Font(file)).scalable:
            return frozenset(map(chr, font.get_charmap()))
    return frozenset()
