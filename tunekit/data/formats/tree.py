"""The files below a data folder, and which image or split a name that a tool wrote stands for."""

import operator
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import product, takewhile
from pathlib import Path

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import LONGEST_PATH, comparable, shown, split_within, walk
from tunekit.data.nifti import NIFTI_SUFFIXES
from tunekit.errors import UserError

ARRAY_SUFFIXES = (".npy", ".npz")
VOLUME_SUFFIXES = (*ARRAY_SUFFIXES, *NIFTI_SUFFIXES)
PIXEL_SUFFIXES = (*IMAGE_SUFFIXES, *VOLUME_SUFFIXES)
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
"""Label Studio puts this before the name of each file that is uploaded."""

_LABEL_SUFFIXES = (
    *(".json", ".jsonl", ".xml", ".yaml", ".yml"),
    *(".txt", ".names", ".labels", ".csv", ".tsv", ".lst"),
)
_ALL_SUFFIXES = (*PIXEL_SUFFIXES, *_LABEL_SUFFIXES)
_DEPTH = 6


class FileTree:
    """The images and label files below `root`, named by their paths from it, with slashes."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._prefix = os.path.join(root, "")  # noqa: PTH118 (as in `walk`)
        found = walk(root, _ALL_SUFFIXES, _DEPTH)
        self._names = [file[len(self._prefix) :].replace(os.sep, "/") for file in found]

    def path(self, name: str) -> str:
        """Return the full path of the file `name`."""
        return name if name.startswith("/") else self._prefix + name

    def ending(self, *suffixes: str) -> list[str]:
        """Return the names that end in one of `suffixes`, in any case."""
        return [name for name in self._names if name.lower().endswith(suffixes)]

    def split_of(self, name: str, by_file_name: bool = False) -> str | None:
        """Return the innermost split that a path mentions, below the folder that holds all data."""
        stem = stem_of(name) if by_file_name else ""
        return split_named(stem, folder_of(name)[len(self._top) :])

    def find(self, written: str, near: str, suffixes: tuple[str, ...]) -> str | None:
        """Return the file with one of `suffixes` that the file `near` means by `written`, if any.

        Lists hold paths of other machines, and suffixes from before a conversion. So the stem has
        to match, and the folders only choose among namesakes.
        """
        return self.find_each([written], near, suffixes)[written]

    def find_each(
        self, paths: Iterable[str], near: str, suffixes: tuple[str, ...]
    ) -> dict[str, str | None]:
        """Find all `paths` that one file lists. A missing file never gets another's namesake."""
        split = self.split_of(near, by_file_name=not near.lower().endswith(".xml"))
        likeliest = {w: self._likeliest(w.replace("\\", "/"), near, split, suffixes) for w in paths}
        claims = defaultdict(list)
        for written, names in likeliest.items():
            for name in names:
                claims[name].append(written)
        for name, rivals in claims.items():
            if len(rivals) > 1:
                best = max(_fit(name, written) for written in rivals)
                for written in (w for w in rivals if _fit(name, w) < best):
                    likeliest[written].remove(name)
        for written, names in likeliest.items():
            if len(names) > 1:
                raise UserError(f"{self.path(near)}: '{written}' could be any of {shown(names)}")
        return {written: next(iter(names), None) for written, names in likeliest.items()}

    def with_zeros(self, name: str) -> str:
        """Return a number as the stem of its image has it, if a spreadsheet dropped its zeros."""
        is_lost = name.isdecimal() and name not in self._by_stem
        return self._padded.get(name, name) if is_lost else name

    def _likeliest(
        self, written: str, near: str, split: str | None, suffixes: tuple[str, ...]
    ) -> list[str]:
        found = [
            name
            for name in self._namesakes(written, near)
            if name.lower().endswith(suffixes) and not self._is_of_another(name, split, written)
        ]
        if len(found) < 2:
            return found

        def likeness(name: str) -> tuple[int, ...]:
            inward, is_exact = _fit(name, written)
            nearness = _shared(name.split("/"), near.split("/"))
            is_plain = not name.lower().endswith((".dcm", ".heic", ".heif"))
            return inward, self.split_of(name) == split, nearness, is_exact, is_plain

        best = max(map(likeness, found))
        return [name for name in found if likeness(name) == best]

    def _namesakes(self, written: str, near: str) -> list[str]:
        """Return the files of the same stem.

        Every video can have a `0001.jpg`, so the places where the path leads are tried first.
        """
        stem = comparable(stem_of(written))
        folders = self._by_stem.get(stem) or self._before_upload(stem)
        if len(folders) > 1 and len(written) <= LONGEST_PATH:
            outer, inner = near.split("/")[:-1], written.split("/")[:-1]
            for start, depth in product(range(len(inner)), range(len(outer), -1, -1)):
                if names := folders.get("/".join([*outer[:depth], *inner[start:]])):
                    return names
            if not inner and (names := folders.get(folder_of(near))):
                return names
        return [name for names in folders.values() for name in names]

    def _before_upload(self, stem: str) -> dict[str, list[str]]:
        """Return the files, by folder, that would have got this stem when they were uploaded."""
        bare = UPLOAD_PREFIX.sub("", stem)
        return self._by_stem.get(bare) or (self._as_uploaded.get(bare, {}) if bare != stem else {})

    @cached_property
    def _as_uploaded(self) -> dict[str, dict[str, list[str]]]:
        """`_by_stem` after an upload, which replaces spaces and drops brackets and the like."""
        return {re.sub(r"[^-\w.]", "", s.replace(" ", "_")): f for s, f in self._by_stem.items()}

    def _is_of_another(self, name: str, split: str | None, written: str) -> bool:
        """Whether it is only a namesake, in one split's folder, of a file missing in another's."""
        own = self.split_of(name)
        has_folders = own is not None and split is not None and split in self._split_folders
        return has_folders and own not in (split, split_named(folder_of(written)))

    @cached_property
    def _by_stem(self) -> dict[str, dict[str, list[str]]]:
        """The names of images and arrays, by their stem and then by their folder."""
        found: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for name in self.ending(*PIXEL_SUFFIXES):
            found[comparable(stem_of(name))].setdefault(folder_of(name), []).append(name)
        return found

    @cached_property
    def _padded(self) -> dict[str, str]:
        return {stem.lstrip("0") or "0": stem for stem in self._by_stem if stem.isdecimal()}

    @cached_property
    def _split_folders(self) -> set[str | None]:
        return set(map(self.split_of, self.ending(*PIXEL_SUFFIXES)))

    @cached_property
    def _top(self) -> str:
        """The folder that holds all. A wrapper such as `my-test-data/` says nothing of splits."""
        return posixpath.commonpath({folder_of(n) for n in self._names if "/" in n} or [""])


@lru_cache(maxsize=1024)
def split_named(*texts: str) -> str | None:
    """Return the split in the first of `texts` that has one. CamVid's `trainannot` is `train`."""
    plain = (re.sub(r"(?i)(?<=[a-z])(annot|set)\b", "", text) for text in texts)
    return next(filter(None, map(split_within, plain)), None)


def folder_of(name: str) -> str:
    """Return the folder of a name in a tree, which is empty at the top."""
    return name.rpartition("/")[0]


def stem_of(name: str) -> str:
    """Return a file's name without a known suffix. Stems such as `frame.0001` hold dots too."""
    file = name.rpartition("/")[2]
    if file.lower().endswith(".nii.gz"):
        return file[: -len(".nii.gz")]
    return file.rpartition(".")[0] if file.lower().endswith(_ALL_SUFFIXES) else file


def _fit(name: str, written: str) -> tuple[int, bool]:
    """Return how many folders agree, from the file outward, and whether the suffix does too."""
    parts, others = name.split("/"), written.replace("\\", "/").split("/")
    return _shared(parts[-2::-1], others[-2::-1]), parts[-1] == others[-1]


def _shared(one: list[str], other: list[str]) -> int:
    """Return how many parts are equal from the start."""
    return sum(takewhile(bool, map(operator.eq, one, other)))
