"""`tunekit.write_report`: the HTML report of a search, running or finished."""

from pathlib import Path

from tunekit.api.show import open_search_now
from tunekit.data.storage import StorageError, is_uri
from tunekit.driver.specs import PathLike
from tunekit.errors import UserError


def write_report(folder: PathLike, out: PathLike | None = None) -> Path | str:
    """Write the report of the search in `folder`, as far as it has come, and return its place.

    With `out`, it goes to that file and the search's folder is left alone.
    """
    if is_uri(out):
        raise UserError("--out should be a file on this machine, and not a URI")
    found, state, running = open_search_now(folder)
    from tunekit.report.page import build_report  # It loads matplotlib.

    files = build_report(found, state, running, found.address())
    place = found.address(found.report) if out is None else Path(out).expanduser().resolve()
    try:
        if out is None:
            for file, content in files.items():
                found.write(file, content)
        else:
            Path(place).parent.mkdir(parents=True, exist_ok=True)
            Path(place).write_bytes(files[found.report])
    except (OSError, StorageError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{place} cannot be written: {reason}; give a file with --out") from None
    return place
