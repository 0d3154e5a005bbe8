"""Tell a full disk from other errors: it is no fault of a trial's, and ends when there is room."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tunekit.errors import DiskFull, TunekitError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LEAST_BYTES = 2**20


def disk_full_cause(error: BaseException | None) -> OSError | None:
    """The error itself, or the one that led to it, if that says so."""
    while error and not (isinstance(error, OSError) and error.errno in _NO_ROOM):
        error = error.__context__
    return error if isinstance(error, OSError) else None


def is_full(folder: Path) -> bool:
    """For a failure that does not say why. Some file systems report no size at all."""
    usage = shutil.disk_usage(folder)
    return usage.free < _LEAST_BYTES < usage.total


@contextmanager
def stopping_when_full() -> Iterator[None]:
    try:
        yield
    except TunekitError:
        raise
    except Exception as error:
        if (cause := disk_full_cause(error)) or is_full(Path()):
            raise DiskFull(str(cause or error)) from None
        raise
