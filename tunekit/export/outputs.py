"""The folder that `predict` writes, where only its own earlier files are ever replaced."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from tunekit.data.files import some
from tunekit.data.storage import Stamp
from tunekit.errors import UserError

_WRITTEN = ".tunekit-predictions.json"
"""The files that tunekit wrote into a folder, with their stamps. Only they may be replaced."""
_OF_WINDOWS = ("thumbs.db", "desktop.ini")
_OUTPUTS = (
    *("predictions.csv", "results.json", "images.json", "frame_scores.csv", "spans.csv"),
    *("classes.json", "masks", "uncertainty", "pictures"),
)


Stamps = dict[str, Stamp | None]


def new_folder(name: str) -> Path:
    numbered = (Path("predictions", f"{name}-{n}" if n > 1 else name) for n in count(1))
    return next(folder for folder in numbered if not folder.exists())


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """A place to write to. At the end, what it holds replaces the earlier predictions in `folder`.

    Nothing else there is touched: a `masks` that is the user's own might be their labels.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        draft = tempfile.TemporaryDirectory(prefix=".draft-", dir=folder)
    except OSError as error:
        raise UserError(f"{folder} cannot be written: {error.strerror}") from None
    try:
        earlier = _written_in(folder)
        _require_only_ours(folder, earlier)
        yield Path(draft.name)
        for old in (folder / name for name in earlier):
            shutil.rmtree(old) if old.is_dir() else old.unlink(missing_ok=True)
        written = sorted(Path(draft.name).iterdir())
        stamps = {entry.name: _stamps(entry) for entry in written}
        (folder / _WRITTEN).write_text(json.dumps(stamps))
        for entry in written:
            entry.rename(folder / entry.name)
    finally:
        draft.cleanup()
        with suppress(OSError):
            folder.rmdir()


def is_output(folder: Path) -> bool:
    inside = (each for each in [folder, *folder.parents] if each.name in _OUTPUTS)
    return any(each.name in _written_in(each.parent) for each in inside)


def _written_in(folder: Path) -> dict[str, Stamps]:
    """Those of each of its outputs."""
    with suppress(OSError, ValueError, TypeError):
        listed = json.loads((folder / _WRITTEN).read_text())
        outputs = {name: dict(listed[name]) for name in _OUTPUTS if name in listed}
        return {name: {f: Stamp(*s) for f, s in each.items()} for name, each in outputs.items()}
    return {}


def _stamps(output: Path) -> Stamps:
    """Of each file and link in it, apart from what file managers leave there."""
    return {
        file.relative_to(output.parent).as_posix(): Stamp.of(file)
        for file in (output.rglob("[!.]*") if output.is_dir() else [output])
        if file.name.lower() not in _OF_WINDOWS and (file.is_symlink() or not file.is_dir())
    }


def _require_only_ours(folder: Path, earlier: dict[str, Stamps]) -> None:
    remedy = "give another folder with --out"
    for name in (name for name in _OUTPUTS if os.path.lexists(folder / name)):
        if name not in earlier:
            raise UserError(f"{folder} has its own {name}; {remedy}")
        if theirs := sorted(
            file for file, _ in _stamps(folder / name).items() - earlier[name].items()
        ):
            raise UserError(
                f"{folder} has files that were added or edited since the last predictions, and "
                f"would be lost: {some(theirs)}; {remedy}"
            )
