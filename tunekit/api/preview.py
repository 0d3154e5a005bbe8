"""The contact sheet on which `init` and `check` show the data with its labels drawn on."""

import logging
from pathlib import Path

from PIL.Image import Image

from tunekit.driver.specs import PathLike
from tunekit.errors import UserError
from tunekit.training.lettering import save_picture

logger = logging.getLogger(__name__)


def preview_file(name: str, given: PathLike | None) -> Path:
    """Return where the contact sheet of the spec `name` goes. No reader takes that for data."""
    file = Path(given or Path("runs", f"{name}.preview.png")).expanduser().absolute()
    if file.suffix.lower() != ".png":
        raise UserError(f"--preview names a picture, and should end in .png, not {given}")
    return file


def save_preview(sheet: Image | None, file: Path) -> Path | None:
    """Save `sheet`, if the task has drawn one, and return its file. A failure is only a warning."""
    if sheet is None:
        return None
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        save_picture(sheet, file, compress_level=1)
    except OSError as error:
        logger.warning("%s cannot be written: %s; give another --preview", file, error.strerror)
        return None
    return file
