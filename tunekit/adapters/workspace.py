"""A trial's working folder, in which relative reads find the user's files and writes are private.

While a job runs, the folder holds copies of the user's small files and links to the large ones.
This overlay is taken away afterwards, which leaves only what the trial has written.
"""

# A `Path` for each file of the overlay would cost more than adding it does.
# ruff: noqa: PTH102, PTH106, PTH108, PTH114, PTH120, PTH211

import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from tunekit.data.cache import lock_for, staged
from tunekit.data.storage import Stamp

LEVELS = (".", "_", "_/_", "_/_/cwd")
"""The stand-ins for the three folders above the user's, which `..` leads to, and for that one."""


@dataclass
class Overlay:
    """The user's files as a job sees them.

    In `copies` and `links`, each key is a path within the workspace, and each value its original.
    """

    folders: list[str] = field(default_factory=list)
    """The folders to make, with parents first."""
    copies: dict[str, str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    watched: list[str] = field(default_factory=list)
    """The originals that would have been copied, but are too large."""
    stamps: dict[str, list[int]] = field(default_factory=dict)
    """The size and time of each copy, once all have been made."""


class Workspace:
    """The files of one trial. The ranks of a job that are on one machine share them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / LEVELS[-1]
        """The trial's working directory."""
        self._users_lock = root.with_name(".work.users")
        self._record = root.with_name(".borrowed.json")

    def written(self) -> dict[Path, Stamp]:
        """Return the files that the trial has made or changed. Its job may be running."""
        files = list(files_in(str(self.root)))
        overlay = self.overlay()
        start = len(str(self.root)) + 1
        stamps = ((file, Stamp.of(file)) for file in files)
        return {
            Path(file): stamp
            for file, stamp in stamps
            if stamp and not _is_unchanged(overlay, file[start:], stamp)
        }

    def size(self) -> int:
        """Return the bytes that have been written. An empty file counts as one."""
        return sum(max(1, stamp.size) for stamp in self.written().values())

    def copy_to(self, folder: Path) -> None:
        """Add the written files to `folder`, which keeps its own. `../a` becomes `a` there."""
        for file in sorted(self.written(), key=self.level_of, reverse=True):
            copy = folder / file.relative_to(self.level_of(file))
            if not copy.exists() and not any(map(Path.is_file, copy.parents)):
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, copy)

    def level_of(self, file: Path) -> Path:
        """Return the innermost of the `LEVELS` that holds `file`."""
        levels = (self.root / name for name in reversed(LEVELS))
        return next(level for level in levels if file.is_relative_to(level))

    def overlay(self) -> Overlay:
        """Return the overlay that is in place, which is empty between jobs."""
        try:
            return Overlay(**json.loads(self._record.read_bytes()))
        except FileNotFoundError:
            return Overlay()

    @contextmanager
    def opened(self, plan: Callable[[], Overlay]) -> Iterator[None]:
        """Add the overlay that `plan` gives for the length of the block, unless a rank has."""
        self.root.parent.mkdir(parents=True, exist_ok=True)
        with self._users_lock.open("w+") as users:
            with lock_for(self.root):
                self.folder.mkdir(parents=True, exist_ok=True)
                if _is_alone(users):
                    self._remove_overlay()  # The last job may have died with its machine.
                    self._add_overlay(plan())
                fcntl.flock(users, fcntl.LOCK_SH)
            try:
                yield
            finally:
                with lock_for(self.root):
                    if _is_alone(users):
                        self._remove_overlay()
                    fcntl.flock(users, fcntl.LOCK_UN)

    def remove(self) -> None:
        """Delete all that the trial has written."""
        shutil.rmtree(self.root, ignore_errors=True)

    def remove_unless_open(self) -> None:
        """Delete all that the trial has written, unless a job has the workspace open."""
        with lock_for(self.root), self._users_lock.open("w+") as users:
            if _is_alone(users):
                self.remove()

    def _add_overlay(self, overlay: Overlay) -> None:
        self._save_record(overlay)
        for name in overlay.folders:
            os.mkdir(self._path(name))
        for name, original in overlay.links.items():
            os.symlink(original, self._path(name))
        for name, original in overlay.copies.items():
            with suppress(FileNotFoundError, PermissionError):
                shutil.copy2(original, self._path(name))
                overlay.stamps[name] = list(Stamp.of(self._path(name)) or ())
        self._save_record(overlay)

    def _remove_overlay(self) -> None:
        overlay = self.overlay()
        for name in [*overlay.links, *overlay.copies]:
            file = self._path(name)
            is_link = name in overlay.links and os.path.islink(file)
            if is_link or _is_unchanged(overlay, name, Stamp.of(file)):
                with suppress(OSError):
                    os.unlink(file)
        for folder in {os.path.dirname(name) for name in overlay.copies if name.endswith(".py")}:
            shutil.rmtree(self._path(f"{folder}/__pycache__"), ignore_errors=True)
        for name in reversed(overlay.folders):
            with suppress(OSError):  # It holds something of the trial's.
                os.rmdir(self._path(name))
        self._record.unlink(missing_ok=True)

    def _path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def _save_record(self, overlay: Overlay) -> None:
        with staged(self._record) as draft:
            draft.write_text(json.dumps(vars(overlay)))


def files_in(folder: str) -> Iterator[str]:
    """Yield the regular files below `folder`, without following or counting links."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and entry.name != "__pycache__":
                yield from files_in(entry.path)
            elif entry.is_file(follow_symlinks=False):
                yield entry.path


def _is_unchanged(overlay: Overlay, name: str, stamp: Stamp | None) -> bool:
    """Whether `name` is a copy that nothing has written to. Until all are made, nothing has."""
    return name in overlay.copies and (
        not overlay.stamps or overlay.stamps.get(name) == list(stamp or ())
    )


def _is_alone(users: IO[str]) -> bool:
    """Whether nobody else holds a lock on the file. If so, this takes the exclusive one."""
    try:
        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
