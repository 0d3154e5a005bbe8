"""Run the real command, which starts a Ray of its own."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import tunekit

TUNEKIT = str(Path(sys.executable).with_name("tunekit"))


def run(*arguments, **options):
    command = [TUNEKIT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def start(*arguments, stderr=subprocess.PIPE):
    pipes = {"stdout": subprocess.PIPE, "stderr": stderr}
    return subprocess.Popen([TUNEKIT, *arguments], text=True, start_new_session=True, **pipes)


def write_spec(spec, name="spec.yaml"):
    Path(name).write_text(json.dumps(spec))
    return name


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


def epochs_so_far(folder="runs/test"):
    try:
        return sum(trial.epochs for trial in tunekit.show(folder).trials)
    except tunekit.UserError:
        return 0


def survivors(family, seconds=30):
    """The command lines of those that live on. They are then ended."""
    deadline, found = time.monotonic() + seconds, []
    for process in family:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.05)
            if process.status() != psutil.STATUS_ZOMBIE:
                found.append(process.cmdline())
                process.kill()
    return found


def answer(url):
    try:
        with urllib.request.urlopen(url, timeout=5) as response:
            return response.read()
    except OSError:
        return None


@contextmanager
def ui(folder, port):
    """The server logs to the test's own output, since it would freeze on a pipe that is full."""
    process = start("ui", folder, "--port", str(port), stderr=None)
    try:
        wait_for(lambda: answer(f"http://127.0.0.1:{port}/health"))
        yield process.stdout.readline()
    finally:
        os.killpg(process.pid, signal.SIGTERM)
        process.communicate(timeout=60)
