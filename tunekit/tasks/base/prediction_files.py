"""The files that `predict` is given, and the folder in which it replaces only its own."""

import json
import logging
import os
import shutil
import stat
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from tunekit.data.archives import is_archive, unpacked
from tunekit.data.cache import cache_folder
from tunekit.data.files import comparable, printable, some, walk
from tunekit.data.storage import Stamp, Storage, is_uri, local_copy
from tunekit.errors import UserError

logger = logging.getLogger(__name__)

_ANY = ("",)


class Input(NamedTuple):
    """A file to predict on."""

    name: str
    """Its path as the user would write it."""
    file: str
    """Its absolute path."""
    stem: str
    """A relative path that no other input has, for the files that are written for it."""


def find_inputs(
    given: Sequence[str], suffixes: tuple[str, ...], skipped: dict[str, str]
) -> list[Input]:
    """Return the inputs among files and folders, and note in `skipped` those that give none.

    A folder or an archive gives its files that have one of `suffixes`, and any other file counts
    whatever its name.
    """
    names: dict[str, str] = {}
    homes, others = [], Counter[str]()
    is_ours = cache(partial(_is_output, written_in=cache(_written_in)))
    for written in given:
        shown, place = _located(written)
        place = unpacked(place, cache_folder()) if is_archive(place) else place
        try:
            is_folder = stat.S_ISDIR(place.stat().st_mode)
            files = list(walk(place, _ANY)) if is_folder else [str(place)]
        except OSError as error:
            skipped[printable(shown)] = error.strerror or str(error)
            continue
        if is_folder and not is_ours(place):
            files = [file for file in files if not is_ours(Path(file).parent)]
        if is_folder:
            kinds = {file: _suffix(file).lower() for file in files}
            others.update(kind or "no suffix" for kind in kinds.values() if kind not in suffixes)
            files = [file for file, kind in kinds.items() if kind in suffixes]
        if not files:
            skipped[printable(shown)] = f"it holds no {', '.join(suffixes[:4])} or the like"
        else:
            homes.append(place if is_folder else place.parent)
        for file in files:
            below = file.removeprefix(str(place).rstrip(os.sep))
            names.setdefault(file, printable(shown.rstrip("/") + below))
    if names and others:
        counts = some([f"{printable(kind)} ({number:,})" for kind, number in others.most_common()])
        logger.warning("Passed over files of other types: %s", counts)
    root = os.path.commonpath(homes) if homes else ""
    stems = _stems([file.removeprefix(root).lstrip(os.sep) for file in names])
    return [
        Input(name, file, stem) for (file, name), stem in zip(names.items(), stems, strict=True)
    ]


def _located(written: str) -> tuple[str, Path]:
    if is_uri(written):
        return str(source := Storage(written)), local_copy(source, cache_folder(), False)
    return written, Path(os.path.normpath(Path(written).expanduser().absolute()))


def _suffix(path: str) -> str:
    """Return a file's suffix, which for a compressed one has two parts, as in `.nii.gz`."""
    stem, suffix = os.path.splitext(path)  # noqa: PTH122
    return Path(stem).suffix + suffix if suffix.lower() == ".gz" else suffix


def _stems(paths: Sequence[str]) -> Iterator[str]:
    """Yield a distinct stem for each path, also on file systems that ignore case.

    Of `a.jpg` and `a.png`, the second gets `a-2`.
    """
    stems = [path.removesuffix(_suffix(path)) for path in paths]
    own, taken = set(map(comparable, stems)), set[str]()
    for stem in stems:
        numbered = (f"{stem}-{n}" for n in count(2) if comparable(f"{stem}-{n}") not in own)
        free = next(each for each in chain([stem], numbered) if comparable(each) not in taken)
        taken.add(comparable(free))
        yield free


_WRITTEN = ".tunekit-predictions.json"
"""The files that tunekit wrote into a folder, with their stamps. Only they may be replaced."""
_FILE_MANAGER_FILES = ("thumbs.db", "desktop.ini")
_REMEDY = "give another folder with --out"

Stamps = dict[str, Stamp | None]


def new_folder(name: str) -> Path:
    """Return an unused folder in `predictions`, named after the search."""
    numbered = (Path("predictions", f"{name}-{n}" if n > 1 else name) for n in count(1))
    return next(folder for folder in numbered if not folder.exists())


@contextmanager
def replacing(folder: Path, outputs: Sequence[str]) -> Iterator[Path]:
    """Give a folder to write to, whose files then replace the earlier predictions in `folder`.

    Nothing else there is touched: a `masks` that is the user's own might be their labels. If it has
    the name of one of `outputs`, `UserError` is raised before anything is written.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        draft = tempfile.TemporaryDirectory(prefix=".draft-", dir=folder)
    except OSError as error:
        raise UserError(f"{folder} cannot be written: {error.strerror}") from None
    try:
        earlier = _written_in(folder)
        _require_free(folder, outputs, earlier)
        _require_unchanged(folder, earlier)
        yield Path(draft.name)
        written = sorted(Path(draft.name).iterdir())
        _require_free(folder, (entry.name for entry in written), earlier)
        for old in (folder / name for name in earlier):
            if old.is_dir():
                shutil.rmtree(old)
            else:
                old.unlink(missing_ok=True)
        stamps = {entry.name: _stamps(entry) for entry in written}
        (folder / _WRITTEN).write_text(json.dumps(stamps))
        for entry in written:
            entry.rename(folder / entry.name)
    finally:
        draft.cleanup()
        with suppress(OSError):
            folder.rmdir()


def _is_output(folder: Path, written_in: Callable[[Path], dict[str, Stamps]]) -> bool:
    """Whether `folder` is, or lies in, a folder that `predict` wrote."""
    return any(each.name in written_in(each.parent) for each in [folder, *folder.parents])


def _written_in(folder: Path) -> dict[str, Stamps]:
    """Return the stamps that were recorded for each output that is still in `folder`."""
    with suppress(OSError, ValueError, TypeError):
        listed = json.loads((folder / _WRITTEN).read_text())
        names = sorted(entry.name for entry in folder.iterdir() if entry.name in listed)
        outputs = {name: dict(listed[name]) for name in names}
        return {name: {f: Stamp(*s) for f, s in each.items()} for name, each in outputs.items()}
    return {}


def _stamps(output: Path) -> Stamps:
    """Return the stamp of each file and link in an output, but for those of file managers."""
    return {
        file.relative_to(output.parent).as_posix(): Stamp.of(file)
        for file in (output.rglob("[!.]*") if output.is_dir() else [output])
        if file.name.lower() not in _FILE_MANAGER_FILES and (file.is_symlink() or not file.is_dir())
    }


def _require_free(folder: Path, names: Iterable[str], earlier: dict[str, Stamps]) -> None:
    for name in names:
        if name not in earlier and os.path.lexists(folder / name):
            raise UserError(f"{folder} has its own {name}; {_REMEDY}")


def _require_unchanged(folder: Path, earlier: dict[str, Stamps]) -> None:
    for name, stamps in earlier.items():
        if theirs := sorted(file for file, _ in _stamps(folder / name).items() - stamps.items()):
            raise UserError(
                f"{folder} has files that were added or edited since the last predictions, and "
                f"would be lost: {some(theirs)}; {_REMEDY}"
            )
