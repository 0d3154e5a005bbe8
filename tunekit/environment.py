"""Supplies what containers and batch jobs lack: a user's name, a writable home, a short TMPDIR.

The remedies are variables, which every library reads and every child process inherits.
"""

import getpass
import hashlib
import os
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

_LONGEST_SOCKET_PATH = 103
"""The limit on macOS, in bytes. Linux allows four more."""
_SOCKET_NAME = "/torch-shm-dir-XXXXXX/manager.sock"
"""The longest name of a socket that torch and multiprocessing put below TMPDIR."""
_SHORT_FOLDERS = [Path("/tmp"), Path("/var/tmp"), Path("/dev/shm")]
_WEIGHTS = {"HF_HOME": ("huggingface", "hub"), "TORCH_HOME": ("torch", "hub/checkpoints")}
"""A library's folder in the cache and its weights' folder in that, by the variable that moves
them."""


@cache
def prepare_environment() -> None:
    """Set the variables that replace what is missing, and change nothing where all is usable.

    It has to run before the libraries are imported.
    """
    with suppress(OSError):  # Without any place to write to, the command that needs one says so.
        _ensure_user_name()
        _shorten_tmpdir()
        _ensure_home()
        _move_caches()


def is_in_a_notebook() -> bool:
    """Whether this process is a Jupyter kernel."""
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def is_in_a_submitted_job(path: Path) -> bool:
    """Whether `path` is in the folder of a submitted Ray job, which Ray deletes."""
    return "runtime_resources" in path.parts


def is_writable(folder: Path) -> bool:
    """Whether files can be made in `folder`, once it has been made itself."""
    existing = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    return os.path.isdir(existing) and os.access(existing, os.W_OK | os.X_OK)  # noqa: PTH112


def private_folder(parent: Path) -> Path:
    """Return this user's own folder in a shared one. It is the same each time, if that is safe."""
    folder = parent / f"tunekit-{os.getuid()}"
    with suppress(FileExistsError):
        folder.mkdir(0o700)
    status = folder.lstat()
    if status.st_uid == os.getuid() and not status.st_mode & 0o022:
        return folder
    return Path(tempfile.mkdtemp(prefix="tunekit-", dir=parent))


def with_room_for_sockets(folder: Path, name_length: int) -> Path:
    """Return `folder`, or a short link to it if a socket's path below it would be too long."""
    folder = folder.absolute()
    parent = next(filter(is_writable, _SHORT_FOLDERS), None)
    if len(os.fsencode(folder)) + name_length <= _LONGEST_SOCKET_PATH or parent is None:
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    link = private_folder(parent) / hashlib.sha256(os.fsencode(folder)).hexdigest()[:8]
    with suppress(FileExistsError):
        link.symlink_to(folder)
    return link


def _ensure_user_name() -> None:
    try:
        getpass.getuser()
    except (KeyError, OSError):
        os.environ["USER"] = f"user-{os.getuid()}"


def _shorten_tmpdir() -> None:
    usual = Path(tempfile.gettempdir())
    if (short := with_room_for_sockets(usual, len(_SOCKET_NAME))) != usual:
        os.environ["TMPDIR"] = tempfile.tempdir = str(short)


def _ensure_home() -> None:
    """Replace a home that cannot be read. Any other stays, as it may hold credentials."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (it does not raise without a home)
    if not (home.is_absolute() and (os.access(home, os.X_OK) or is_writable(home))):
        os.environ["HOME"] = str(_fallback_home())


def _move_caches() -> None:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    usual = {
        "TUNEKIT_CACHE": [Path(platformdirs.user_cache_dir("tunekit"))],
        "MPLCONFIGDIR": [caches / "matplotlib", settings / "matplotlib"],
        "TRITON_CACHE_DIR": [Path.home() / ".triton"],
        **{variable: [caches / name] for variable, (name, _) in _WEIGHTS.items()},
    }
    for variable, folders in usual.items():
        if not os.environ.get(variable) and not all(map(is_writable, folders)):
            moved = _fallback_home() / ".cache" / folders[0].name.lstrip(".")
            os.environ[variable] = str(moved)
            if variable in _WEIGHTS:
                _link_entries(folders[0] / _WEIGHTS[variable][1], moved / _WEIGHTS[variable][1])
            if variable == "HF_HOME" and os.access(token := folders[0] / "token", os.R_OK):
                os.environ.setdefault("HF_TOKEN_PATH", str(token))


def _link_entries(source: Path, target: Path) -> None:
    """Link weights that came with a read-only image, so that new ones can join them."""
    target.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):
        for entry in source.glob("[!.]*"):
            with suppress(FileExistsError):
                (target / entry.name).symlink_to(entry)


@cache
def _fallback_home() -> Path:
    """Return the folder that takes what cannot go into the home folder."""
    return private_folder(Path(tempfile.gettempdir()))
