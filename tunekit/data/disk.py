"""Tell a full disk from other errors. It is not a trial's fault, and ends once space is freed."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tunekit.errors import DiskFull, TunekitError

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LEAST_BYTES = 2**20


def disk_full_cause(error: BaseException | None) -> OSError | None:
    """Return the error that says the disk is full: `error` itself, or one that led to it."""
    while error and not (isinstance(error, OSError) and error.errno in _DISK_FULL):
        error = error.__context__
    return error if isinstance(error, OSError) else None


def is_full(folder: Path) -> bool:
    """Whether a folder's disk is full, for a failure that does not say why it happened.

    Some file systems report no size at all, and those never count as full.
    """
    usage = shutil.disk_usage(folder)
    return usage.free < _LEAST_BYTES < usage.total


@contextmanager
def stopping_when_full() -> Iterator[None]:
    """Raise `DiskFull` in place of an error that a full disk caused."""
    try:
        yield
    except TunekitError:
        raise
    except Exception as error:
        if (cause := disk_full_cause(error)) or is_full(Path()):
            raise DiskFull(str(cause or error)) from None
        raise
