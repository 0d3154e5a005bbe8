"""Plans which of the user's files a job gets copies of, and which it reaches through links."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from pathlib import Path

from tunekit.adapters.downloads import Downloads
from tunekit.adapters.workspace import LEVELS, Overlay, Workspace

WEIGHTS = (".pt", ".pth", ".ckpt", ".safetensors", ".h5", ".keras", ".onnx", ".pkl", ".joblib")
"""The suffixes of files that hold a model."""

_MAX_BYTES = 16 * 2**20
"""The size of all copies for one job, apart from weights."""
_MAX_WEIGHT_BYTES = 512 * 2**20
"""Weights have more room, since they are what a trainer overwrites."""
_MAX_ENTRIES = 500
"""The entries of all the ordinary folders that are rebuilt for one job."""
_MAX_OUTPUT_ENTRIES = 5000
"""The entries of all the folders for output that are rebuilt for one job."""
_MAX_SCANNED_FOLDERS = 50
_MAX_SCANNED_ENTRIES = 200
"""The entries of one folder that are looked at after a job."""
_OUTPUT = re.compile(
    r"(?i)(^|[\W_])(out(put)?|checkpoint|ckpt|model|weight|saved?|result|log|run|experiment)s?"
    r"($|[\W_\d])"
)
_OVERWRITTEN = re.compile(r"(?i)best|last|latest|final")
_ALWAYS_LINKED = re.compile(r"\..*|mlflow\.db.*|mlruns|mlartifacts|node_modules")
_OPAQUE_MARKERS = ("ledger/000001.jsonl", ".driver.lock", "pyvenv.cfg", "conda-meta")
"""These mark a search or a Python environment, which is never looked into."""

_Entry = tuple[str, os.DirEntry[str]]
"""A place in the workspace, and the original that belongs there."""


def plan_overlay(
    workspace: Workspace,
    working_dir: Path,
    downloads: Downloads,
    shared: Collection[Path],
    left_out: Path | None = None,
    named_above: Collection[str] = (),
) -> Overlay:
    """Plan what makes `workspace` look like `working_dir`, without hiding what the trial wrote.

    Args:
        downloads: What earlier trials fetched.
        shared: Folders and files that all trials are meant to write to.
        left_out: A file that the trial does not get to see.
        named_above: What the user's code names as `../name`.
    """
    builder = _OverlayBuilder(
        workspace.root, {str(path) for path in shared}, str(left_out), named_above
    )
    originals = [working_dir, *working_dir.parents]
    for height, (level, original) in enumerate(zip(reversed(LEVELS), originals, strict=False)):
        builder.add(level, original, height)
        if downloads.may_be_linked():
            builder.add(level, downloads.files / level, height)
        else:
            builder.add_copies(level, downloads.files / level)
    return builder.finish()


def project_files(working_dir: Path, shared: Collection[Path]) -> Iterator[str]:
    """Yield the user's files that are near the top of `working_dir`, within fixed limits."""
    skipped = {str(path) for path in shared}
    folders = [str(working_dir)]
    for folder in islice(folders, _MAX_SCANNED_FOLDERS):
        if folder != folders[0] and _is_opaque(folder):
            continue
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in islice(entries, _MAX_SCANNED_ENTRIES):
                if entry.path in skipped or _ALWAYS_LINKED.fullmatch(entry.name):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                else:
                    yield entry.path


class _OverlayBuilder:
    """Collects the folders, copies and links of one job's `Overlay`, within the limits."""

    def __init__(
        self, root: Path, shared: set[str], left_out: str, named_above: Collection[str]
    ) -> None:
        self._named_above = named_above
        self._root = root
        self._shared = shared
        self._left_out = left_out
        self._overlay = Overlay()
        self._entries_left = {False: _MAX_ENTRIES, True: _MAX_OUTPUT_ENTRIES}
        """The entries that can still be rebuilt, by whether they are output."""
        self._files: dict[str, os.DirEntry[str]] = {}
        """The files that are copied if they fit."""

    def add(self, level: str, folder: Path, height: int) -> None:
        """Add the entries of `folder`, which is `height` levels above the working directory.

        Above the working directory, only what looks like output or is named in code is private.
        """
        trees: list[tuple[list[_Entry], bool]] = []
        for name, entry in sorted(self._listed(level, str(folder)), key=itemgetter(0)):
            is_output = bool(_OUTPUT.search(entry.name) or entry.name.endswith(WEIGHTS))
            if name in LEVELS:
                continue
            if os.path.lexists(f"{self._root}/{name}") or name in self._overlay.folders:
                self._merge(name, entry)
            elif height == 0 or (height == 1 and (is_output or entry.name in self._named_above)):
                tree = list(islice(self._walk(name, entry), self._entries_left[is_output] + 2))
                trees.append((tree, is_output))
            else:
                self._link(name, entry)
        for tree, is_output in sorted(trees, key=lambda each: len(each[0])):
            self._add_tree(tree, is_output)

    def add_copies(self, level: str, folder: Path) -> None:
        """Copy all that is below `folder` and has no place yet, however large it is."""
        overlay = self._overlay
        for name, entry in self._listed(level, str(folder)):
            if name in LEVELS or name in overlay.links or name in self._files:
                continue
            is_there = os.path.lexists(f"{self._root}/{name}") or name in overlay.folders
            if entry.is_dir():
                if not is_there:
                    overlay.folders.append(name)
                self.add_copies(name, Path(entry.path))
            elif not is_there:
                overlay.copies[name] = entry.path

    def finish(self) -> Overlay:
        """Copy the files that fit, first those that trainers overwrite, and link the rest."""
        overlay = self._overlay
        bytes_left = {False: _MAX_BYTES, True: _MAX_WEIGHT_BYTES}
        sizes = {name: _size(entry) for name, entry in self._files.items()}
        for name in sorted(sizes, key=lambda name: (not _is_overwritten(name), sizes[name])):
            original = self._files[name].path
            is_weights = name.endswith(WEIGHTS)
            if sizes[name] <= bytes_left[is_weights]:
                bytes_left[is_weights] -= sizes[name]
                overlay.copies[name] = original
            else:
                overlay.links[name] = original
                overlay.watched.append(original)
        return overlay

    def _add_tree(self, tree: list[_Entry], is_output: bool) -> None:
        """Rebuild a folder whole or link it whole, since `os.walk` does not follow inner links.

        Of a large folder for output, the first level is rebuilt, which keeps new files private.
        """
        name, top = tree[0]
        if is_output and len(tree) - 1 > self._entries_left[True]:
            inner = list(islice(self._listed(name, top.path), _MAX_OUTPUT_ENTRIES + 1))
            if len(inner) <= _MAX_OUTPUT_ENTRIES and name not in self._overlay.links:
                self._rebuild([tree[0], *(each for each in inner if not each[1].is_dir())])
                for each in inner:
                    self._link(*each)
                return
        is_shared = any(entry.path in self._shared for _, entry in tree)
        if is_shared or len(tree) - 1 > self._entries_left[is_output]:
            self._link(name, top)
        else:
            self._entries_left[is_output] -= len(tree) - 1
            self._rebuild(tree)

    def _link(self, name: str, entry: os.DirEntry[str]) -> None:
        if name not in self._files:
            self._overlay.links.setdefault(name, entry.path)

    def _rebuild(self, tree: list[_Entry]) -> None:
        for place, (name, entry) in enumerate(tree):
            if name in self._files or name in self._overlay.links:
                continue
            if self._is_entered(entry, is_top=place == 0):
                self._overlay.folders.append(name)
            elif entry.is_file() and not self._is_linked(entry):
                self._files[name] = entry
            else:
                self._overlay.links[name] = entry.path

    def _merge(self, name: str, entry: os.DirEntry[str]) -> None:
        """Fill in a folder that the workspace has already."""
        place = self._root / name
        is_folder = name in self._overlay.folders or (place.is_dir() and not place.is_symlink())
        if is_folder and entry.is_dir():
            self.add(name, Path(entry.path), height=0)

    def _walk(self, name: str, entry: os.DirEntry[str], is_top: bool = True) -> Iterator[_Entry]:
        yield name, entry
        if self._is_entered(entry, is_top):
            for inner in self._listed(name, entry.path):
                yield from self._walk(*inner, is_top=False)

    def _is_entered(self, entry: os.DirEntry[str], is_top: bool) -> bool:
        if not entry.is_dir(follow_symlinks=is_top) or self._is_linked(entry):
            return False
        return not _is_opaque(entry.path)

    def _is_linked(self, entry: os.DirEntry[str]) -> bool:
        if entry.is_symlink() and os.path.realpath(entry.path) in self._shared:
            return True
        return entry.path in self._shared or bool(_ALWAYS_LINKED.fullmatch(entry.name))

    def _listed(self, name: str, folder: str) -> Iterator[_Entry]:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name != "__pycache__" and entry.path != self._left_out:
                    yield f"{name}/{entry.name}".removeprefix("./"), entry


def _is_opaque(folder: str) -> bool:
    return any(os.path.lexists(f"{folder}/{marker}") for marker in _OPAQUE_MARKERS)


def _is_overwritten(name: str) -> bool:
    return name.endswith(WEIGHTS) and bool(_OVERWRITTEN.search(name))


def _size(entry: os.DirEntry[str]) -> int:
    try:
        return entry.stat().st_size
    except OSError:  # It has just been deleted, and copying it will come to nothing.
        return 0
