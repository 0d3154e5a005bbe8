"""Time a whole command from a cold start, and watch the memory of everything that it starts."""

import json
import os
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_mb: float
    """The largest sum of proportional set sizes, in which shared pages count once."""
    result: dict | None
    """The last line of standard output, where that is a JSON object."""


def sealed_environment(scratch: Path) -> dict[str, str]:
    """An empty cache, and the settings that keep a stock Ray and MLflow off the network."""
    home = scratch / "home"
    home.mkdir()
    # A stock Ray asks cloud metadata addresses for its provider unless this file exists.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return os.environ | {
        "HOME": str(home),
        "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
        "HF_HUB_OFFLINE": "1",
        "TUNEKIT_CACHE": str(scratch / "cache"),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
    }


def family_memory(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def measure(command: list[str], status: int = 0, cache: str | None = None) -> Measurement:
    """Run `command` in an empty folder. It must exit with `status`."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        out, err = scratch / "stdout", scratch / "stderr"
        environment = sealed_environment(scratch) | ({"TUNEKIT_CACHE": cache} if cache else {})
        with out.open("w") as stdout, err.open("w") as stderr:
            start, peak = time.perf_counter(), 0
            process = psutil.Popen(
                command, cwd=scratch, env=environment, stdout=stdout, stderr=stderr
            )
            while True:
                try:
                    returncode = process.wait(timeout=2)
                    break
                except psutil.TimeoutExpired:
                    peak = max(peak, family_memory(process))
            seconds = time.perf_counter() - start
        if returncode != status:
            raise RuntimeError(f"{command} exited with {returncode}:\n{err.read_text()[-3000:]}")
        last = (out.read_text().splitlines() or [""])[-1]
        return Measurement(seconds, peak / 1e6, json.loads(last) if last[:1] == "{" else None)
