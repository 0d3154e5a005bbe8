"""The folder of a search. Nothing in it names its own place, so it can be moved."""

import ctypes
import fcntl
import fnmatch
import os
import re
import shutil
import socket
import time
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain, count, islice
from pathlib import Path

from filelock import FileLock, Timeout

from tunekit.adapters.workspace import Workspace
from tunekit.data.cache import lock_for, staged
from tunekit.data.membership import Membership
from tunekit.errors import UserError
from tunekit.ledger.events import SearchOpened
from tunekit.ledger.log import LedgerReader
from tunekit.ledger.state import SearchState
from tunekit.spec.references import PICKLE

_CHECKPOINTS, _WORKSPACE = "epoch-[0-9]*.pt", "work"
_CHECKPOINT = re.compile(r"epoch-(\d+)\.pt")
_TRIAL = r"(?:trials|reruns)/\d+"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_LATE_JOB_SECONDS = 30
"""A job whose run has ended is given this long to leave the folder."""
_POLL_SECONDS = 0.02
_OUTPUT_END_BYTES = 2**20


def epoch_in(name: str) -> int | None:
    """Return the epoch of a checkpoint's path within a search folder, or None for other paths."""
    found = re.fullmatch(f"{_TRIAL}/{_CHECKPOINT.pattern}", name)
    return int(found[1]) if found else None


def _names_in(folder: Path) -> list[str]:
    """Return the names in a folder, if it exists. `Path.glob` is slow for use after each epoch."""
    try:
        return os.listdir(folder)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []


def backup_names(name: str) -> Iterator[str]:
    """Yield the names to try in turn for a folder that is moved aside."""
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    yield f"{name}.{stamp}"
    yield from (f"{name}.{stamp}-{number}" for number in count(1))


def driver_description() -> str:
    """Return the words by which other commands name this process, while it holds a search."""
    since = datetime.now().astimezone().isoformat(" ", "seconds")
    return f"process {os.getpid()} on {socket.gethostname()}, since {since}"


def busy_error(place: object, holder: str | None) -> UserError:
    """Return the error for a search folder that another driver holds."""
    where = f"{place} ({holder})" if holder else place
    remedy = "wait, end it with `tunekit stop`, or give another --out"
    return UserError(f"another search is running in {where}; {remedy}")


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, and say whether that worked. It needs Linux, and not NFS."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    paths = _AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second)
    return rename is not None and rename(*paths, _RENAME_EXCHANGE) == 0


class SearchFolder:
    """The paths within a search's folder, and the operations on its files.

    This class serves a folder on a disk. Its subclasses in `storage.folders` serve a search on
    storage, whose files may not be on this machine, so use `has`, `read` and `files` for those.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def ledger(self) -> Path:
        return self.path / "ledger"

    @property
    def spec(self) -> Path:
        return self.path / "spec.yaml"

    @property
    def table(self) -> Path:
        return self.path / "trials.parquet"

    @property
    def study(self) -> Path:
        return self.path / "optuna.journal"

    @property
    def tracking(self) -> Path:
        """The file that says where the search is in MLflow, as the mirror last found it."""
        return self.path / "tracking.json"

    @property
    def provenance(self) -> Path:
        return self.path / "provenance.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def narrowed(self) -> Path:
        """The spec that the report suggests for the next search."""
        return self.path / "narrowed.yaml"

    @property
    def trainer(self) -> Path:
        """The pickle of a trainer that was given as an object, and cannot be imported."""
        return self.path / PICKLE

    @property
    def winner(self) -> Path:
        return self.path / "winner"

    @property
    def data_files(self) -> Path:
        """The file that lists what the data of one's own trainer was made of."""
        return self.path / "data-files.json"

    @property
    def membership(self) -> Path:
        """The file that says which samples of a built-in task's data were in which split."""
        return self.path / "splits.npz"

    @property
    def test_uses(self) -> Path:
        """The file that tells other searches how often this one has scored its test split."""
        return self.path / ".test-uses.json"

    @property
    def stop_request(self) -> Path:
        """The file whose presence asks the driver to stop."""
        return self.path / ".stop"

    @property
    def trial_stop_request(self) -> Path:
        """The file that holds the number of a trial that the driver is asked to stop."""
        return self.path / ".stop-trial"

    def trial(self, number: int) -> Path:
        """Return the folder of a trial, or of a rerun if `number` is negative."""
        return self.path / ("trials" if number >= 0 else "reruns") / f"{abs(number):04}"

    def output(self, trial: int) -> Path:
        return self.trial(trial) / "output.log"

    def end_of_output(self, trial: int) -> str:
        """Return the end of what a trial on this machine has printed, which may be gigabytes."""
        with suppress(FileNotFoundError), self.output(trial).open("rb") as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - _OUTPUT_END_BYTES))
            return stream.read().decode(errors="replace")
        return ""

    def pictures(self, trial: int) -> Path:
        return self.trial(trial) / "pictures"

    def workspace(self, trial: int) -> Workspace:
        """Return the trial's working folder, which its code sees as `context.folder`."""
        return Workspace(self.trial(trial) / _WORKSPACE)

    def own_runs(self, trial: int) -> Path:
        """Return the store that receives a trial's own calls to MLflow, for the mirror to copy."""
        return self.trial(trial) / "mlflow"

    def own_files(self, trial: int) -> list[Path]:
        """Return the files on this machine in the trial's `workspace` and its `own_runs`."""
        logged = (file for file in self.own_runs(trial).rglob("*") if file.is_file())
        return [*self.workspace(trial).written(), *logged]

    def files_below(self, folder: Path) -> Iterator[Path]:
        """Yield the files on this machine below `folder`, without any workspace's overlay."""
        for parent, folders, names in os.walk(folder):
            if _WORKSPACE in folders and re.fullmatch(_TRIAL, self.name_of(Path(parent))):
                folders.remove(_WORKSPACE)
                yield from Workspace(Path(parent, _WORKSPACE)).written()
            yield from (Path(parent, name) for name in names)

    def checkpoint(self, trial: int, epoch: int) -> Path:
        return self.trial(trial) / f"epoch-{epoch}.pt"

    def unpacked(self, trial: int) -> Path:
        """Return the folder in which this process unpacks a function's checkpoint for its job."""
        return self.trial(trial) / f".unpacked-{os.getpid()}"

    def files_within(self, folder: Path) -> list[Path]:
        """Return the files at any depth in `folder`, sorted."""
        return sorted(file for file in folder.rglob("*") if file.is_file())

    def name_of(self, file: Path) -> str:
        """Return the path of `file` within the folder, with forward slashes."""
        return file.relative_to(self.path).as_posix()

    def address(self, file: Path | None = None) -> Path | str:
        """Return the path or URI at which users find the folder, or one of its files."""
        return file or self.path

    def has(self, file: Path) -> bool:
        """Whether the search has this file or folder."""
        return file.exists()

    def read(self, file: Path) -> bytes | None:
        """Return the content of `file`, or None if the search does not have it."""
        return file.read_bytes() if file.exists() else None

    def files(self, folder: Path) -> list[Path]:
        """Return the files directly in `folder`, sorted."""
        return sorted(file for file in folder.glob("*") if file.is_file())

    def write(self, file: Path, content: bytes) -> None:
        """Replace `file` in one step, under a lock, since others than the driver may write it."""
        with lock_for(file), staged(file) as draft:
            draft.write_bytes(content)

    def remove(self, file: Path) -> None:
        file.unlink(missing_ok=True)

    def has_checkpoint(self, trial: int, epoch: int) -> bool:
        """Whether the checkpoint exists, and is whole."""
        return zipfile.is_zipfile(self.checkpoint(trial, epoch))

    def fetch_checkpoint(self, trial: int, epoch: int) -> None:
        """Bring the checkpoint to this machine, if it exists elsewhere."""

    def latest_checkpoint(self, trial: int, until: int, just_saved: bool = False) -> int:
        """Return the last epoch up to `until` whose checkpoint is there and whole, or 0.

        `just_saved` says that a worker of this driver has reported saving that of `until`.
        """
        return next(self._intact_epochs(trial, until), 0)

    def _intact_epochs(self, trial: int, until: int) -> Iterator[int]:
        folder = self.trial(trial)
        found = filter(None, map(_CHECKPOINT.fullmatch, _names_in(folder)))
        for epoch, name in sorted(((int(each[1]), each[0]) for each in found), reverse=True):
            if 0 < epoch <= until and zipfile.is_zipfile(folder / name):
                yield epoch

    def drop_checkpoints(self, trial: int, until: int, best: int | None, resumable: int) -> None:
        """Delete all but the `best` epoch's checkpoint and the `resumable` latest up to `until`."""
        folder = self.trial(trial)
        names = _names_in(folder)
        unneeded = {*fnmatch.filter(names, "*epoch-*.pt*")} - {f"epoch-{best}.pt"}
        if unneeded:
            latest = islice(self._intact_epochs(trial, until), resumable)
            for name in unneeded - {f"epoch-{epoch}.pt" for epoch in latest}:
                (folder / name).unlink()
        if not resumable:  # A job that was killed has left these.
            for name in fnmatch.filter(names, ".unpacked-*"):
                shutil.rmtree(folder / name, ignore_errors=True)

    def checkpoint_bytes(self, trial: int) -> int:
        """Return the size of all of a trial's checkpoints. The caller holds the folder."""
        return sum(file.stat().st_size for file in self.trial(trial).glob(_CHECKPOINTS))

    def discard(self, trial: int) -> None:
        """Delete a trial's checkpoints, and all that it has written into its working folder."""
        self.workspace(trial).remove()
        self.drop_checkpoints(trial, until=0, best=None, resumable=0)

    @contextmanager
    def replacing_winner(self) -> Iterator[Path]:
        """Give a path to export to, which replaces `winner` in one step if the block succeeds."""
        draft = self.path / f".winner-{uuid.uuid4().hex}"
        for abandoned in self.path.glob(".winner-*"):
            if abandoned.name.endswith("-earlier") and not self.winner.exists():
                abandoned.rename(self.winner)  # A kill came between the two renames.
            shutil.rmtree(abandoned, ignore_errors=True)
        try:
            yield draft
            self.replace_winner(draft)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def replace_winner(self, draft: Path) -> None:
        """Make the folder `draft` the `winner`. Without such a folder, there is then no winner."""
        earlier = draft.with_name(f"{draft.name}-earlier")
        if not _exchange(draft, self.winner):
            for old, new in ((self.winner, earlier), (draft, self.winner)):
                with suppress(FileNotFoundError):
                    old.rename(new)
        for folder in (draft, earlier):
            shutil.rmtree(folder, ignore_errors=True)

    def read_membership(self) -> Membership | None:
        """Return which samples were in which split, or None if the search has no such record."""
        content = self.read(self.membership)
        try:
            return Membership.from_bytes(content) if content else None
        except (ValueError, zipfile.BadZipFile):
            file = self.address(self.membership)
            raise UserError(f"{file} is damaged; the search's command writes it again") from None

    def read_state(self) -> SearchState | None:
        """Return the state that the ledger's events add up to, or None if there are none."""
        events = LedgerReader(self.ledger).read()
        if (first := next(events, None)) is None:
            return None
        if not isinstance(first, SearchOpened):
            raise UserError(f"the ledger in {self.ledger} has lost its beginning")
        state = SearchState(first)
        for event in chain([first], events):
            state.apply(event)
        return state

    def check_usable(self) -> None:
        """Refuse a place that holds anything but a search, which is never moved or written into."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file; give a folder with --out")
        visible = [file for file in self.path.glob("*") if not file.name.startswith(".")]
        is_search = self.ledger.is_dir() and (self._lock_file.exists() or self.spec.exists())
        if visible and not is_search:
            raise UserError(f"{self.path} holds other files; give a new folder with --out")
        if self.is_held():
            raise self._busy_error()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Be the folder's only driver, or raise `UserError`. The system frees a dead one's lock."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self._lock_file).acquire(timeout=1)
        except Timeout:
            raise self._busy_error() from None
        except OSError as error:
            raise UserError(f"{self.path} cannot be written to: {error.strerror}") from None
        with lock:
            self._holder_file.write_text(driver_description())
            self.stop_request.unlink(missing_ok=True)
            try:
                self.wait_for_jobs()  # The last driver may have been killed a moment ago.
                yield
            finally:
                self._holder_file.unlink(missing_ok=True)

    def is_held(self) -> bool:
        """Whether a driver is running the search."""
        try:
            if self._lock_file.exists():
                with FileLock(self._lock_file, timeout=0.1):
                    pass
        except OSError as error:  # Nobody drives a folder that cannot be written to.
            return isinstance(error, Timeout)
        return False

    @contextmanager
    def used_by_a_job(self) -> Iterator[None]:
        """Make `wait_for_jobs`, in other processes, wait until the block or this process ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._jobs_lock_file.open("a+") as lock:
            fcntl.lockf(lock, fcntl.LOCK_SH)  # Unlike `flock`, it is not passed on to forks.
            yield

    def wait_for_jobs(self) -> None:
        """Wait, for a limited time, until no job on this machine uses the folder.

        A job that is given up ends, and has its workspace tidied, only after its actor has gone.
        """
        deadline = time.monotonic() + _LATE_JOB_SECONDS
        with suppress(FileNotFoundError), self._jobs_lock_file.open("r+") as lock:
            while time.monotonic() < deadline:
                with suppress(BlockingIOError, PermissionError):
                    fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return
                time.sleep(_POLL_SECONDS)

    def move_aside(self) -> Path | str:
        """Rename the search to make way for a new one, and return where it is now."""
        self.wait_for_jobs()
        places = map(self.path.with_name, backup_names(self.path.name))
        return self.path.rename(next(path for path in places if not path.exists()))

    @property
    def _lock_file(self) -> Path:
        return self.path / ".driver.lock"

    @property
    def _jobs_lock_file(self) -> Path:
        return self.path / ".jobs.lock"

    @property
    def _holder_file(self) -> Path:
        return self.path / ".driver.txt"

    def _busy_error(self) -> UserError:
        holder = self._holder_file
        return busy_error(self.address(), holder.read_text() if holder.exists() else None)
