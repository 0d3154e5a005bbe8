"""Find the images that a table names, with or without their folders and suffixes."""

import os
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

from tunekit.data.archives import ARCHIVE_SUFFIXES
from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import shown, split_within, subfolders, walk
from tunekit.data.formats.reader import ReadRequest
from tunekit.data.formats.tree import folder_of, stem_of
from tunekit.errors import UserError

_ENDINGS = ["", ".jpg", ".png", ".jpeg", ".tif"]
_SAMPLED_NAMES = 30


def is_image_name(name: str) -> bool:
    """Whether a name has the suffix of an image."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def find_images(
    request: ReadRequest, file: Path, names: Sequence[str], folders: Sequence[str] = ()
) -> list[str]:
    """Return the path of each image that the table `file` names. Some may not exist.

    An image that is not where `usual_place` expects it is looked for in all folders, and any
    `folders`, one for each name, choose among namesakes. Raises `UserError` if none is found.
    """
    if to_path := usual_place(file, names):
        return _with_strays(request, file, names, list(map(to_path, names)))
    tree = request.tree
    written = list(map("{}/{}".format, folders, names)) if folders else names
    found = tree.find_each(written, file.relative_to(tree.root).as_posix(), IMAGE_SUFFIXES)
    if names and not any(found.values()):
        archives = [Path(each).name for each in walk(tree.root, ARCHIVE_SUFFIXES, depth=1)]
        raise UserError(
            f"the images of {file} are not there: '{names[0]}' was looked for in {tree.root}, "
            "and in all folders inside it"
            + (f". If they are in {shown(archives, 3)}, unpack that there" if archives else "")
        )
    return [tree.path(found[name] or name) for name in written]


def usual_place(file: Path, names: Sequence[str]) -> Callable[[str], str] | None:
    """Return a map from names to paths, by the first folder and suffix that fit a sample best.

    The folders are that of the table `file`, and those beside it for images or for its split.
    """
    split = split_within(file.stem)
    beside = [
        folder
        for folder in subfolders(file.parent)
        if folder.name == file.stem
        or split_within(folder.name) == (split or "train")
        or folder.name.lower() in ("images", "image", "imgs", "img", "photos")
    ]
    guesses = [partial(_path, *guess) for guess in product([file.parent, *beside], _ENDINGS)]
    sample = names[:: len(names) // _SAMPLED_NAMES + 1]
    hits = [sum(map(os.path.isfile, map(guess, sample))) for guess in guesses]
    return guesses[hits.index(max(hits))] if any(hits) else None


def _with_strays(
    request: ReadRequest, file: Path, names: Sequence[str], paths: list[str]
) -> list[str]:
    """Return `paths`, with the missing ones replaced by where those images surely are."""
    at_hand = set(filter(os.path.isfile, paths))
    if at_hand.issuperset(paths):
        return paths
    tree, stems = request.tree, set(map(stem_of, at_hand))
    near = file.relative_to(tree.root).as_posix()
    # A folder with namesakes of the images at hand holds their masks or thumbnails.
    namesakes = (tree.path(name) for name in tree.ending(*IMAGE_SUFFIXES) if stem_of(name) in stems)
    of_copies = {folder_of(path) for path in namesakes if path not in at_hand}

    def located(name: str, path: str) -> str:
        with suppress(UserError):  # Several images could be meant.
            if found := tree.find(name, near, IMAGE_SUFFIXES):
                folder = folder_of(stray := tree.path(found))
                is_placed = "/" in name and Path(path).parent.is_dir()
                may_move = not is_placed and folder not in of_copies
                if stray not in at_hand and (may_move or folder == folder_of(path)):
                    return stray
        return path

    pairs = zip(names, paths, strict=True)
    return [path if path in at_hand else located(name, path) for name, path in pairs]


def _path(folder: Path, suffix: str, name: str) -> str:
    """Return a name's path. macOS writes an accent as a character of its own, and others do not."""
    path = os.path.join(folder, name + suffix)  # noqa: PTH118 (as in `walk`)
    if name.isascii():
        return path
    forms = [name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
    return next(filter(os.path.isfile, (str(folder / (form + suffix)) for form in forms)), path)
