"""The files that `predict` is given."""

import logging
import os
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from tunekit.data.cache import cache_folder
from tunekit.data.files import comparable, printable, some, walk
from tunekit.data.storage import Storage, is_uri, local_copy
from tunekit.export.outputs import is_output

logger = logging.getLogger(__name__)

_ANY = ("",)


class Input(NamedTuple):
    name: str
    """As the user would write it."""
    file: str
    """Absolute."""
    stem: str
    """For the files that are written for it: a relative path that no other input has."""


def find_inputs(
    given: Sequence[str], suffixes: tuple[str, ...], skipped: dict[str, str]
) -> list[Input]:
    """A folder gives its files that have one of `suffixes`, and a file counts whatever its name."""
    names: dict[str, str] = {}
    homes, is_ours, others = [], cache(is_output), Counter[str]()
    for written in given:
        shown, place = _located(written)
        try:
            is_folder = stat.S_ISDIR(place.stat().st_mode)
            files = list(walk(place, _ANY)) if is_folder else [str(place)]
        except OSError as error:
            skipped[printable(shown)] = error.strerror or str(error)
            continue
        if is_folder and not is_ours(place):
            files = [file for file in files if not is_ours(Path(file).parent)]
        if is_folder:
            kinds = {file: os.path.splitext(file)[1].lower() for file in files}  # noqa: PTH122
            others.update(kind or "no suffix" for kind in kinds.values() if kind not in suffixes)
            files = [file for file, kind in kinds.items() if kind in suffixes]
        if not files:
            skipped[printable(shown)] = f"it holds no {', '.join(suffixes[:4])} or the like"
        homes += [place if is_folder else place.parent] * bool(files)
        for file in files:
            below = file.removeprefix(str(place).rstrip(os.sep))
            names.setdefault(file, printable(shown.rstrip("/") + below))
    if names and others:
        tally = some([f"{printable(kind)} ({number:,})" for kind, number in others.most_common()])
        logger.warning("Passed over files of other types: %s", tally)
    root = os.path.commonpath(homes) if homes else ""
    stems = _stems([file.removeprefix(root).lstrip(os.sep) for file in names])
    return [
        Input(name, file, stem) for (file, name), stem in zip(names.items(), stems, strict=True)
    ]


def _located(written: str) -> tuple[str, Path]:
    if is_uri(written):
        return str(source := Storage(written)), local_copy(source, cache_folder(), False)
    return written, Path(os.path.normpath(Path(written).expanduser().absolute()))


def _stems(paths: Sequence[str]) -> Iterator[str]:
    """Of `a.jpg` and `a.png`, the second is `a-2`. Some file systems take `A` for `a` too."""
    stems = [str(Path(path).with_suffix("")) for path in paths]
    own, taken = set(map(comparable, stems)), set[str]()
    for stem in stems:
        numbered = (f"{stem}-{n}" for n in count(2) if comparable(f"{stem}-{n}") not in own)
        free = next(each for each in chain([stem], numbered) if comparable(each) not in taken)
        taken.add(comparable(free))
        yield free
