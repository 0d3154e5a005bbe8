"""`runtime.pip`: packages that are installed once on each machine, and never into tunekit's own."""

import site
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tunekit.data.cache import cached_folder, digest, file_stamps
from tunekit.errors import UserError
from tunekit.redaction import without_secrets

_SHOWN_LINES = 5


def use_packages(requirements: Sequence[str], cache: Path) -> None:
    """Install `requirements` into the cache if need be, and put them first on the path."""
    if (packages := packages_folder(requirements, cache)) and packages not in sys.path:
        sys.path.insert(0, packages)


def packages_folder(requirements: Sequence[str], cache: Path) -> str | None:
    """Return the folder that `requirements` are imported from, or None if there are none."""
    if not requirements:
        return None
    key = digest([sys.prefix, sys.version, *requirements, *file_stamps(requirements)])
    folder = cached_folder(cache / "packages" / key, partial(_install, requirements))
    return _path_in(folder, "purelib")


def _install(requirements: Sequence[str], folder: Path) -> None:
    """Install `requirements` into a new environment in `folder`.

    pip sees what is installed already, so it fetches no second torch.
    """
    venv.create(folder, symlinks=True)
    Path(_path_in(folder, "purelib"), "outer.pth").write_text("\n".join(site.getsitepackages()))
    python = Path(_path_in(folder, "scripts"), "python")
    command = [str(python), "-m", "pip", "install", "--quiet", "--no-input"]
    command += ["--disable-pip-version-check", *requirements]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = "\n".join(done.stderr.splitlines()[-_SHOWN_LINES:])
        raise UserError(f"runtime.pip could not be installed:\n{without_secrets(cause)}")


def _path_in(folder: Path, kind: str) -> str:
    return sysconfig.get_path(kind, "venv", {"base": str(folder), "platbase": str(folder)})
