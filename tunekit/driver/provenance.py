"""What it takes to repeat a search, besides its spec and seeds."""

import platform
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import psutil

from tunekit.data.cache import digest
from tunekit.driver.data_changes import files_in
from tunekit.engine.placement import Machine, describe_machines
from tunekit.spec.model import Spec
from tunekit.tasks.task import Prepared

_GIT_SECONDS = 10


def provenance(spec: Spec, prepared: Prepared, machines: Sequence[Machine]) -> dict[str, Any]:
    code = Path.cwd() if isinstance(spec.task, str) else spec.task.folders[0]
    fingerprint = prepared.fingerprint
    if spec.data.path and not fingerprint:
        fingerprint = digest((name, size) for name, _, size in files_in(Path(spec.data.path)))
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "python": platform.python_version(),
        "git": _git(code),
        "data_fingerprint": fingerprint,
        "hardware": _hardware(machines),
        "packages": _packages(),
    }


def _git(folder: Path) -> dict[str, Any] | None:
    """None outside a repository."""

    def ask(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(folder), *words]
        options: dict[str, Any] = {"stderr": subprocess.DEVNULL, "timeout": _GIT_SECONDS}
        return subprocess.check_output(command, **options).decode(errors="replace").strip()

    with suppress(OSError, subprocess.SubprocessError):
        edited = ask("status", "--porcelain", "--untracked-files=no")
        return {"commit": ask("rev-parse", "HEAD"), "uncommitted_changes": bool(edited)}
    return None


def _hardware(machines: Sequence[Machine]) -> dict[str, Any]:
    """The driver's own, and the nodes that it could use."""
    processor = platform.machine()
    with suppress(OSError, StopIteration), Path("/proc/cpuinfo").open() as lines:
        processor = next(line for line in lines if "model name" in line).partition(":")[2].strip()
    return {
        "system": platform.platform(),
        "processor": processor,
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "nodes": describe_machines(machines).removeprefix("there are "),
    }


def _packages() -> dict[str, str]:
    """Of two copies of a package, the one that Python finds first."""
    headers = [each.metadata for each in distributions()]
    found = {each["Name"].lower(): each["Version"] for each in reversed(headers) if each["Name"]}
    return dict(sorted(found.items()))
