"""Pass the data that a trial has downloaded on to later ones, as a run by hand would leave it.

A download is what a trial writes into a folder such as `data`, or a sizeable set of files that two
trials both write, byte for byte, before their first epoch ends. It is shared on its machine only.
"""

import filecmp
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from tunekit.adapters.borrowing import WEIGHTS
from tunekit.adapters.workspace import Workspace
from tunekit.data.cache import digest, file_digest, lock_for, staged

_DATA = re.compile(r"(?i)(^|[\W_])(data(sets?)?|downloads?|cache)($|[\W_])")
_LEAST_BYTES = 100_000
"""Less than this is as likely to be a log or a counter, which no other trial may get."""


def share_downloads(
    workspace: Workspace, early: Collection[Path], trial: int, downloads: Path
) -> None:
    """Add a trial's downloads to the folder `downloads`.

    `early` holds the files that it wrote before its first epoch, and has not changed since.
    """
    loan = workspace.loan()
    new = [
        file
        for file in workspace.written()
        if _name(workspace, file) not in loan.copies.keys() | loan.links.keys()
    ]
    data = {file for file in new if _is_in_a_data_folder(workspace, file)}
    others = [file for file in new if file in early and file not in data]
    others = [file for file in others if file.suffix not in WEIGHTS]
    if not data and _bytes(others) < _LEAST_BYTES:
        return
    with lock_for(downloads):
        for file in [*data, *_written_twice(workspace, others, trial, downloads)]:
            if not (copy := downloads / _name(workspace, file)).exists():
                with staged(copy) as draft:
                    shutil.copy2(file, draft)
            if file in data and file.suffix not in WEIGHTS and filecmp.cmp(file, copy):
                file.unlink()  # It is not what anyone expects among the winner's files.


def _written_twice(
    workspace: Workspace, files: list[Path], trial: int, downloads: Path
) -> list[Path]:
    """Those of `files` that another trial has written too, if they are large enough together."""
    twins = []
    (seen := downloads.with_name(f"{downloads.name}-seen")).mkdir(exist_ok=True)
    for file in files:
        first_writer = seen / digest([_name(workspace, file), file_digest(file)])
        if not first_writer.exists():
            first_writer.write_text(str(trial))
        elif first_writer.read_text() != str(trial):
            twins.append(file)
    # A script may take a folder for whole once it exists, so none is passed on in part.
    partial = {_top(workspace, file) for file in workspace.written().keys() - set(twins)}
    twins = [file for file in twins if _top(workspace, file) not in partial]
    return twins if _bytes(twins) >= _LEAST_BYTES else []


def _is_in_a_data_folder(workspace: Workspace, file: Path) -> bool:
    return file != (top := _top(workspace, file)) and bool(_DATA.search(top.name))


def _top(workspace: Workspace, file: Path) -> Path:
    level = workspace.level_of(file)
    return level / file.relative_to(level).parts[0]


def _name(workspace: Workspace, file: Path) -> str:
    return file.relative_to(workspace.root).as_posix()


def _bytes(files: Collection[Path]) -> int:
    return sum(file.stat().st_size for file in files)
