"""Unpack a zip or tar archive of data into the cache, within limits, and never anywhere else."""

import logging
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

from rich import filesize

from tunekit.data.cache import cached_folder, digest, file_stamps
from tunekit.data.files import printable, subfolders, walk
from tunekit.errors import UserError

logger = logging.getLogger(__name__)

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

MOST_GROWTH = 100
"""An archive may unpack to so many times its size, or to `ALWAYS_ALLOWED_BYTES`."""
ALWAYS_ALLOWED_BYTES = 256 << 20

_BLOCK_BYTES = 4096
"""What even an empty file or a folder takes of a disk."""
_UTF8_FLAG = 0x800
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError, ValueError)


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]


def is_archive(path: Path) -> bool:
    """Whether `path` is a file whose name is an archive's."""
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file()


def unpacked(archive: Path, cache: Path) -> Path:
    """Return the folder in the cache that has the files of `archive`, without any wrapping folder.

    It is unpacked once, and again when it changes. Raises `UserError` if it is damaged, is past
    the limit, or has a member that is a link or that would lie outside.
    """
    home = cache / "archives" / digest([str(archive.resolve())])
    folder = cached_folder(
        home / digest(file_stamps([archive.resolve()])), partial(_unpack, archive)
    )
    for earlier in set(subfolders(home)) - {folder}:
        shutil.rmtree(earlier, ignore_errors=True)
    while len(inner := subfolders(folder)) == 1 and not any(walk(folder, ("",), depth=0)):
        [folder] = inner
    return folder


def _unpack(archive: Path, folder: Path) -> None:
    logger.info("Unpacking %s into the cache", archive.name)
    folder.mkdir(parents=True)
    members = _zip_members if archive.suffix.lower() == ".zip" else _tar_members
    try:
        _require_room(archive, members(archive), folder)
        for member in members(archive):
            if source := member.open():
                file = folder.joinpath(*_parts(archive, member.name))
                file.parent.mkdir(parents=True, exist_ok=True)
                with source, file.open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (*_DAMAGE, OSError) as error:
        shutil.rmtree(folder)
        raise UserError(f"{archive} cannot be unpacked: {error}") from None


def _require_room(archive: Path, members: Iterator[_Member], folder: Path) -> None:
    """Check every header before anything is written. No member gives more than its header says."""
    limit = max(ALWAYS_ALLOWED_BYTES, MOST_GROWTH * archive.stat().st_size)
    total = 0
    for member in members:
        _parts(archive, member.name)
        if (total := total + max(member.size, _BLOCK_BYTES)) > limit:
            raise UserError(
                f"{archive} unpacks to over {MOST_GROWTH} times its size, which is past the limit. "
                "If that is right, unpack it yourself, and give the folder"
            )
    if total > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{archive} unpacks to {filesize.decimal(total)}, and the cache's disk has "
            f"{filesize.decimal(free)} free; make room, or set TUNEKIT_CACHE"
        )


def _parts(archive: Path, name: str) -> tuple[str, ...]:
    """Return the folders and the file that a member's name holds, with slashes of either kind."""
    path = PureWindowsPath(name)
    if path.anchor or ".." in path.parts:
        raise UserError(f"{archive} holds '{printable(name)}', which would lie outside its folder")
    return path.parts


def _refuse_link(archive: Path, name: str) -> None:
    raise UserError(
        f"{archive} holds '{printable(name)}', which is a link or a device; "
        "pack the files themselves, or unpack it yourself and give the folder"
    )


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as opened:
        for entry in opened.infolist():
            if stat.S_ISLNK(entry.external_attr >> 16):
                _refuse_link(archive, entry.filename)
            if entry.flag_bits & 1:
                raise ValueError("it has a password; unpack it yourself")
            # Python unpacks bzip2 and LZMA without a bound, however little is asked for.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("it is not compressed with deflate; unpack it yourself")
            is_folder = entry.filename.endswith(("/", "\\"))
            read = (lambda: None) if is_folder else partial(opened.open, entry)
            yield _Member(_zip_name(entry), entry.file_size, read)


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """Return a member's name. macOS writes UTF-8 without the flag that says so."""
    if not entry.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            return entry.filename.encode("cp437").decode()
    return entry.filename


def _tar_members(archive: Path) -> Iterator[_Member]:
    with tarfile.open(archive) as opened:
        for entry in opened:
            if not (entry.isfile() or entry.isdir()):
                _refuse_link(archive, entry.name)
            yield _Member(entry.name, entry.size, partial(opened.extractfile, entry))
