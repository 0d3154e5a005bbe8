"""Passes the data that trials download on to later ones, as a run by hand would leave it.

Files may be a download if they are named as data, or if the job fetched something before it wrote
them. They count as one once trials have shown that they depend on no searched parameter: all trials
wrote them byte for byte alike, and each parameter had two values among those trials.
"""

import filecmp
import json
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tunekit.adapters.workspace import Workspace, files_in
from tunekit.data.cache import digest, file_digest, lock_for, staged

_DATA_FOLDER = re.compile(r"(?i)(^|[\W_])(data(sets?)?|downloads?)($|[\W_])")
_DATA_FILE = re.compile(r"(?i)^(data(set)?|download)\.\w+$|\.(zip|tar|t?gz)$")
_FETCHING_COMMAND = re.compile(r"\b(wget|curl|gdown|kaggle|gsutil|s3|clone)\b")
_MIN_BYTES = 100_000
"""Less than this is as likely to be a log or a marker, which no other trial may get."""


class Downloads:
    """The downloads of one search on one machine."""

    def __init__(self, root: Path) -> None:
        self.files = root / "files"
        """The folder of the downloads, which is laid out like a workspace."""
        self._evidence = root / "evidence"
        self._draft = root / "draft"
        self._only_read = root / "only-read"

    def may_be_linked(self) -> bool:
        """Whether a job has left its copies of the downloads alone, so that links are safe."""
        return self._only_read.exists()

    def learn_from(
        self, workspace: Workspace, fetched: set[Path], searched: Mapping[str, Any]
    ) -> None:
        """Take note of what a trial's first job has written, and pass on what is a download.

        Args:
            fetched: If it made a request for a file, what it wrote before its first epoch.
            searched: The trial's value of each searched parameter.
        """
        overlay = workspace.overlay()
        written = workspace.written()
        overlaid = overlay.copies.keys() | overlay.links.keys()
        by_top = defaultdict[Path, list[Path]](list)
        for file in written:
            by_top[_top(workspace, file)].append(file)
        with lock_for(self.files):
            copies = [
                name
                for name, original in overlay.copies.items()
                if original.startswith(str(self.files))
            ]
            is_untouched = written.keys().isdisjoint(workspace.root / name for name in copies)
            if copies and is_untouched and len(copies) == len(list(files_in(str(self.files)))):
                self._only_read.touch()
            for top, files in by_top.items():
                new = [file for file in files if _name(workspace, file) not in overlaid]
                is_fetched = new == files and fetched.issuperset(new) and _bytes(new) >= _MIN_BYTES
                is_known = (self.files / _name(workspace, top)).exists()
                if not is_known and (is_fetched or _is_data(top)):
                    self._publish(workspace, top, self._proven(workspace, top, new, searched))
        self.remove_from(workspace)

    def remove_from(self, workspace: Workspace) -> None:
        """Delete a trial's own copy of the data, which nobody expects among the winner's files.

        Files that every trial writes anew are its output, and stay.
        """
        for file in workspace.written() if self.may_be_linked() else ():
            shared = self.files / _name(workspace, file)
            if _is_data(_top(workspace, file)) and shared.is_file() and filecmp.cmp(file, shared):
                file.unlink()

    def _proven(
        self, workspace: Workspace, top: Path, files: list[Path], searched: Mapping[str, Any]
    ) -> list[Path]:
        """Return those of `files`, which are all below `top`, that can be passed on."""
        parts = defaultdict[Path, list[Path]](list)
        for file in files:
            parts[top.joinpath(*file.relative_to(top).parts[:1])].append(file)
        proven = [
            part
            for path, part in parts.items()
            if self._is_proven(_name(workspace, path), part, searched)
        ]
        if len(proven) < len(parts):  # A script may take a folder for whole once it exists.
            is_data = _is_data(top)
            proven = [part for part in proven if is_data and _bytes(part) >= _MIN_BYTES]
        return [file for part in proven for file in part]

    def _is_proven(self, name: str, files: list[Path], searched: Mapping[str, Any]) -> bool:
        """Add a trial's version of a file or folder to the evidence, and weigh all of that."""
        record = self._evidence / f"{digest([name])}.json"
        earlier = json.loads(record.read_text()) if record.exists() else []
        if len({content for content, _ in earlier}) > 1:
            return False
        content = digest([(file.name, file_digest(file)) for file in sorted(files)])
        writers = [*earlier, (content, searched)]
        with staged(record) as draft:
            draft.write_text(json.dumps(writers))
        points = [point for _, point in writers]
        values = [{repr(point.get(key)) for point in points} for key in set().union(*points)]
        are_alike = len(writers) > 1 and writers[0][0] == content
        return are_alike and all(len(each) > 1 for each in values)

    def _publish(self, workspace: Workspace, top: Path, files: list[Path]) -> None:
        """Add `top` with these of its files in one step, so that no job finds half of them."""
        if not files:
            return
        shutil.rmtree(self._draft, ignore_errors=True)
        for file in files:
            copy = self._draft / file.relative_to(top.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, copy)
        self._only_read.unlink(missing_ok=True)
        place = self.files / _name(workspace, top)
        place.parent.mkdir(parents=True, exist_ok=True)
        (self._draft / top.name).rename(place)


def is_a_request(event: str, arguments: tuple[Any, ...]) -> bool:
    """Whether an audit event of Python's shows that a file is being fetched."""
    if event == "http.client.send":
        return isinstance(arguments[1], bytes) and arguments[1].startswith(b"GET ")
    if event in ("subprocess.Popen", "os.system"):
        return bool(_FETCHING_COMMAND.search(str(arguments[:2])))
    return event == "urllib.Request"


def _is_data(top: Path) -> bool:
    return bool((_DATA_FOLDER if top.is_dir() else _DATA_FILE).search(top.name))


def _top(workspace: Workspace, file: Path) -> Path:
    """Return the entry of the working directory, or of a folder above it, that holds `file`."""
    level = workspace.level_of(file)
    return level / file.relative_to(level).parts[0]


def _name(workspace: Workspace, file: Path) -> str:
    return file.relative_to(workspace.root).as_posix()


def _bytes(files: Collection[Path]) -> int:
    return sum(file.stat().st_size for file in files)
