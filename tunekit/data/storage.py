"""Files under a URI, such as `s3://bucket/photos`, and copies of them on this machine."""

import logging
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from tunekit.data.cache import digest, lock_for, staged
from tunekit.data.parallel import map_ahead
from tunekit.errors import TunekitError, UserError
from tunekit.progress import with_progress
from tunekit.redaction import without_secrets

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

logger = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

_TRANSFERS_AT_ONCE = 16
_RANGE_BYTES = 2**25
"""Each request of a download asks for this much, and holds it in memory."""
_LARGEST_COPY_BYTES = 5 * 10**9
"""S3 refuses to copy more than about this in one request."""
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 4.0


class StorageError(TunekitError):
    """Storage could not be read or written."""


class MissingFile(StorageError):
    """A file that was to be read or copied is not there."""


class Stamp(NamedTuple):
    """A file's size and time of change, which tell whether it has changed without reading it."""

    size: int
    nanoseconds: int

    @classmethod
    def of(cls, file: str | Path) -> "Stamp | None":
        """Return the stamp of a local file, or None if there is no such file."""
        with suppress(OSError):
            status = os.stat(file)  # noqa: PTH116 (a Path for each of a million files is slow)
            return cls(status.st_size, status.st_mtime_ns)
        return None


class Upload(NamedTuple):
    """A multipart upload of the file `name`."""

    name: str
    id: str


@dataclass(frozen=True)
class Storage:
    """The files below a URI, named by their paths from it. Each appears whole or not at all.

    The URI's path may be written as it is, or with escapes such as `%20`.
    """

    uri: str = field(repr=False)
    patience: float = 0
    """The seconds for which an operation that fails is tried again."""

    def __str__(self) -> str:
        return without_secrets(self.uri).removesuffix("?")

    def __truediv__(self, name: str) -> "Storage":
        place, mark, options = self.uri.partition("?")
        return replace(self, uri=f"{place.rstrip('/')}/{_escaped(name)}{mark}{options}")

    @property
    def name(self) -> str:
        """The last part of the URI's path."""
        return unquote(self.uri.partition("?")[0]).rstrip("/").rpartition("/")[2]

    def beside(self, name: str) -> "Storage":
        """Return the place called `name` in the same folder as this one."""
        place, mark, options = self.uri.partition("?")
        folder = place.rstrip("/").rpartition("/")[0]
        return replace(self, uri=f"{folder}/{_escaped(name)}{mark}{options}")

    def files(self, folder: str = "", recursive: bool = True) -> dict[str, Stamp]:
        """Return the stamp of each file in `folder`, by name.

        A name that would lead out of a folder that it is copied to is refused.
        """
        from pyarrow.fs import FileSelector

        def listing(system: "FileSystem", root: str) -> dict[str, Stamp]:
            selector = FileSelector(f"{root}/{folder}".rstrip("/"), True, recursive)
            found = (info for info in system.get_file_info(selector) if info.is_file)
            return {i.path[len(root) + 1 :]: Stamp(i.size, i.mtime_ns) for i in found}

        files = self._do(listing)
        if unsafe := next((name for name in files if {"..", ""} & {*name.split("/")}), None):
            raise StorageError(f"{self} holds '{unsafe}', which cannot be the name of a file")
        return files

    def folders(self) -> list[str]:
        """Return the names of the folders that lie directly in this one, sorted."""
        from pyarrow.fs import FileSelector

        found = self._do(lambda system, root: system.get_file_info(FileSelector(root, True)))
        return sorted(info.base_name for info in found if not info.is_file)

    def stamp(self, name: str) -> Stamp | None:
        """Return the stamp of a file, or None if there is no such file."""
        info = self._do(lambda system, root: system.get_file_info(f"{root}/{name}".rstrip("/")))
        return Stamp(info.size, info.mtime_ns) if info.is_file else None

    def read(self, name: str) -> bytes | None:
        """Return the content of a file, or None if there is no such file."""

        def content(system: "FileSystem", root: str) -> bytes | None:
            with suppress(FileNotFoundError), system.open_input_file(f"{root}/{name}") as stream:
                return stream.read()
            return None

        return self._do(content)

    def write(self, name: str, content: bytes) -> None:
        """Store `content` as the file `name`."""
        with tempfile.NamedTemporaryFile(prefix="tunekit-") as file:
            file.write(content)
            file.flush()
            self.put(Path(file.name), name)

    def get(self, name: str, file: Path) -> None:
        """Download `name` to the local `file`."""
        from pyarrow.fs import copy_files

        def download(system: "FileSystem", root: str) -> None:
            copy_files(f"{root}/{name}", str(draft), system, chunk_size=_RANGE_BYTES)

        with staged(file) as draft:
            self._do(download)

    def put(self, file: Path, name: str) -> None:
        """Upload the local `file` as `name`."""
        from pyarrow.fs import copy_files

        def upload(system: "FileSystem", root: str) -> None:
            if system.type_name == "local":
                with staged(Path(root, name)) as draft:
                    copy_files(str(file), str(draft))
            else:
                copy_files(str(file), f"{root}/{name}", destination_filesystem=system)

        self._do(upload)

    def delete(self, name: str) -> None:
        """Delete a file, if it exists."""

        def remove(system: "FileSystem", root: str) -> None:
            with suppress(FileNotFoundError):
                system.delete_file(f"{root}/{name}")

        self._do(remove)

    def copy(self, name: str, to: "Storage", new_name: str, link: bool = False) -> None:
        """Copy a file within one service, which does the work. With `link`, a disk shares it."""

        def copy_there(system: "FileSystem", root: str) -> None:
            source, target = f"{root}/{name}", f"{_open(to.uri)[1]}/{new_name}"
            if system.type_name == "local":
                _copy_on_disk(Path(source), Path(target), link)
                return
            try:
                system.copy_file(source, target)
            except OSError:
                if not (found := system.get_file_info(source)).is_file:
                    raise FileNotFoundError(f"{source} is missing") from None
                if found.size <= _LARGEST_COPY_BYTES:
                    raise
                with tempfile.TemporaryDirectory(prefix="tunekit-") as scratch:
                    self.get(name, file := Path(scratch, "file"))
                    to.put(file, new_name)

        self._do(copy_there)

    def unfinished_uploads(self) -> list[Upload]:
        """Return S3's multipart uploads that are under way, or whose process was killed.

        No listing of files shows their parts, which are paid for until the upload is aborted.
        """
        if not self.uri.startswith("s3://"):
            return []
        bucket, _, folder = f"{_open(self.uri)[1]}/".partition("/")
        with self._s3_client() as client:
            pages = client.get_paginator("list_multipart_uploads").paginate(
                Bucket=bucket, Prefix=folder
            )
            found = (each for page in pages for each in page.get("Uploads", ()))
            return [Upload(each["Key"].removeprefix(folder), each["UploadId"]) for each in found]

    def abort(self, upload: Upload) -> None:
        """Delete the parts of an unfinished upload, unless it has ended meanwhile."""
        bucket, _, key = f"{_open(self.uri)[1]}/{upload.name}".partition("/")
        with self._s3_client() as client, suppress(client.exceptions.NoSuchUpload):
            client.abort_multipart_upload(Bucket=bucket, Key=key, UploadId=upload.id)

    @contextmanager
    def _s3_client(self) -> Iterator[Any]:
        """Give a client of the service that pyarrow uses, for the calls that pyarrow lacks."""
        import boto3
        from botocore.exceptions import BotoCoreError, ClientError

        parts = urlsplit(_for_pyarrow(self.uri))
        options = dict(parse_qsl(parts.query))
        if (endpoint := options.get("endpoint_override")) and not is_uri(endpoint):
            endpoint = f"{options.get('scheme', 'https')}://{endpoint}"
        login = [unquote(each) for each in (parts.username, parts.password) if each]
        try:
            session = boto3.Session(*login, region_name=_open(self.uri)[0].region or None)
            with closing(session.client("s3", endpoint_url=endpoint)) as client:
                yield client
        except (BotoCoreError, ClientError, ValueError) as error:
            raise StorageError(f"{self}: {without_secrets(str(error))}") from None

    def _do(self, operation: Callable[["FileSystem", str], T]) -> T:
        import pyarrow as pa

        deadline, pause = time.monotonic() + self.patience, _FIRST_PAUSE_SECONDS
        while True:
            try:
                return operation(*_open(self.uri))
            except (OSError, pa.ArrowException) as error:
                message = f"{self}: {without_secrets(str(error))}"
                if isinstance(error, FileNotFoundError):
                    raise MissingFile(message) from None
                if time.monotonic() + pause > deadline:
                    raise StorageError(message) from None
            if pause == _LONGEST_PAUSE_SECONDS / 2:
                logger.warning("%s does not answer, and is tried again", self)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def is_uri(place: object) -> bool:
    """Whether a place is a URI, and not a local path."""
    return isinstance(place, str) and "://" in place


def at_once(transfer: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return `transfer(item)` for each item in order, running several at a time."""
    with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as pool:
        return list(pool.map(transfer, items))


def _copy_on_disk(source: Path, target: Path, link: bool) -> None:
    """Copy a file in one step, though others may be copying to `target` too.

    As on S3, it fails if the source goes meanwhile.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        if link:
            with suppress(OSError):
                draft.hardlink_to(source)
        if not draft.exists():
            shutil.copyfile(source, draft)
        source.stat()
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _escaped(name: str) -> str:
    """Return a name for a URI's path, with escapes only where it would be misread without."""
    return re.sub(r"%(?=[0-9A-Fa-f]{2})|\?", lambda found: quote(found[0]), name)


def _for_pyarrow(uri: str) -> str:
    """Return `uri` with the escapes that it lacks, and with tunekit's options for S3."""
    place, mark, options = uri.partition("?")
    scheme, _, rest = place.partition("://")
    host, slash, path = rest.partition("/")
    path = quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", path), safe="%/:@!$&'()*+,;=")
    if scheme == "s3" and "allow_delayed_open" not in options:
        # Without this, even an empty file is a multipart upload, of three requests.
        mark, options = "?", f"{options}&allow_delayed_open=true".removeprefix("&")
    return f"{scheme}://{host}{slash}{path}{mark}{options}"


@cache
def _open(uri: str) -> tuple["FileSystem", str]:
    from pyarrow.fs import FileSystem

    system, root = FileSystem.from_uri(_for_pyarrow(uri))
    return system, root.rstrip("/")


def local_copy(source: Storage, cache: Path, with_neighbours: bool) -> Path:
    """Bring the cache's copy of a folder or a file on storage up to date, and return its path.

    A file of labels needs `with_neighbours`, since it lists the files beside it.
    """
    try:
        stamp = source.stamp("")
        folder = source.beside("") if stamp else source
        files = {source.name: stamp} if stamp and not with_neighbours else folder.files()
        if not files:
            raise UserError(f"there is no file at or below {source}")
        copy = cache / "downloads" / digest([str(source), with_neighbours]) / folder.name
        with lock_for(copy):
            _update(copy, folder, files)
    except StorageError as error:
        raise UserError(str(error)) from None
    return copy / source.name if stamp else copy


def _update(copy: Path, folder: Storage, files: dict[str, Stamp]) -> None:
    """Download what has changed.

    A copy gets the time of its original, so that all which is made from it stays valid.
    """

    def download(name: str) -> None:
        folder.get(name, copy / name)
        os.utime(copy / name, ns=(files[name].nanoseconds,) * 2)

    for file in copy.rglob("*"):
        if file.is_file() and file.relative_to(copy).as_posix() not in files:
            file.unlink()
    if stale := [name for name, stamp in files.items() if Stamp.of(copy / name) != stamp]:
        downloads = map_ahead(download, stale, _TRANSFERS_AT_ONCE)
        list(
            with_progress(downloads, len(stale), f"Downloading {len(stale):,} files from {folder}")
        )
