"""Try files that unpack to gigabytes, in a process that has little memory."""

import json
import os
import resource
import subprocess
import sys
import time

import psutil

from support import ROOT


def outcomes_of(module, folder):
    """Run a module that calls `try_capped`, and return each message and its seconds by name."""
    env = {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}", "TUNEKIT_CACHE": str(folder / "c")}
    command = [sys.executable, "-m", module.__name__]
    return json.loads(subprocess.check_output(command, cwd=folder, env=os.environ | env))


def try_capped(attempts, refusal, megabytes):
    """Print what each attempt raises, once the process may grow by only `megabytes`."""
    cap = psutil.Process().memory_info().data + (megabytes << 20)
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    outcomes = {}
    for name, attempt in attempts.items():
        start, message = time.process_time(), "it was read"
        try:
            attempt()
        except (refusal, MemoryError) as error:
            message = repr(error)
        outcomes[name] = message, time.process_time() - start
    json.dump(outcomes, sys.stdout)
