"""Find the images that a list names, with or without their folder and their suffix."""

import os
import unicodedata
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from tunekit.data.files import split_within, subfolders
from tunekit.errors import UserError

_SUFFIXES = ["", ".jpg", ".png", ".jpeg", ".tif"]
_SAMPLED_NAMES = 30


def can_find_images(sheet: Path, names: Sequence[str]) -> bool:
    return _best_guess(sheet, names) is not None


def find_images(sheet: Path, names: Sequence[str]) -> list[str]:
    to_path = _best_guess(sheet, names)
    if to_path is None and names:
        raise UserError(
            f"the images of {sheet} are not there: '{names[0]}' was looked for in {sheet.parent}, "
            "and in any folder inside it that is named for images or for the split"
        )
    return list(map(to_path or str, names))


def _best_guess(sheet: Path, names: Sequence[str]) -> Callable[[str], str] | None:
    """Of the likely folders and suffixes, the first under which most of a sample exists."""
    split = split_within(sheet.stem)
    beside = [
        folder
        for folder in subfolders(sheet.parent)
        if folder.name == sheet.stem
        or split_within(folder.name) == (split or "train")
        or folder.name.lower() in ("images", "image", "imgs", "img", "photos")
    ]
    guesses = [partial(_path, *guess) for guess in product([sheet.parent, *beside], _SUFFIXES)]
    sample = names[:: len(names) // _SAMPLED_NAMES + 1]
    hits = [sum(map(os.path.isfile, map(guess, sample))) for guess in guesses]
    return guesses[hits.index(max(hits))] if any(hits) else None


def _path(folder: Path, suffix: str, name: str) -> str:
    """macOS writes an accent as a character of its own, and other systems do not."""
    path = os.path.join(folder, name + suffix)  # noqa: PTH118 (as in `walk`)
    if name.isascii():
        return path
    forms = [name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
    return next(filter(os.path.isfile, (str(folder / (form + suffix)) for form in forms)), path)
