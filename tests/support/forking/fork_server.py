"""Starts Python programs as forks of a process that has already imported their libraries.

A search starts Ray workers, job hosts and an MLflow follower. Each spends seconds on imports, which
is far longer than a test's trials take. With a fork server, the process that was started stays as
a stand-in. The fork gets its arguments, variables, folder, open files and blocked signals, and the
two end together. The fork is no descendant of whoever started the stand-in, so tests of process
trees, signals or imports must do without it.
"""

import argparse
import fcntl
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

FOLDER = "TUNEKIT_TEST_FORK_SERVERS"
"""The variable that names the folder of the servers' sockets."""

_TRAINING = ["torch._dynamo", "timm", "matplotlib.figure", "pyarrow.parquet", "pandas"]
IMPORTS = {
    "default_worker.py": ["tunekit.engine.ray.trainable", "pydantic.v1", "starlette.requests"],
    "tunekit.engine.host": [
        *_TRAINING,
        "onnx",
        "torch.onnx",
        "tunekit.engine.worker",
        "tunekit.tasks.classification.trainer",
    ],
    "tunekit.tracking.follower": [
        "tunekit.tracking.mirror",
        "mlflow.store.tracking.sqlalchemy_store",
    ],
    "tunekit": [*_TRAINING, "tunekit.cli.main", "tunekit.driver.run", "tunekit.report.page"],
}
"""For each script or module that has a server, what that imports."""

_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
"""A fork cannot use a pool of threads that its parent has made."""
_MOST_FILES, _MOST_BYTES = 64, 2**20


def hand_over():
    """If this program has a server, run it there and exit with its status. Otherwise return."""
    words = [word for word in sys.orig_argv[1:] if word not in ("-u", "-P", "-m")]
    if words and Path(words[0]).name == "setup_worker.py":
        words = _set_up_ray_worker(words[1:])
    if not words or (program := Path(words[0]).name) not in IMPORTS:
        return
    files = list(_inherited_files())
    blocked = list(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, [])))
    request = json.dumps([dict(os.environ), words, str(Path.cwd()), files, blocked]).encode()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(f"{os.environ[FOLDER]}/{program}")
        socket.send_fds(server, [request], files)
        status = server.recv(1)
    os._exit(status[0] if status else 1)


def _set_up_ray_worker(words):
    """Do the job of `setup_worker.py`, which imports all of Ray for it, and return the command."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--language")
    parser.add_argument("--serialized-runtime-env-context", dest="context", default="{}")
    options, command = parser.parse_known_args(words)
    os.environ.update(json.loads(options.context).get("env_vars", {}))
    return command


def _inherited_files():
    for entry in Path("/proc/self/fd").iterdir():
        with suppress(OSError):  # The listing had one of its own.
            if os.get_inheritable(int(entry.name)):
                yield int(entry.name)


def _serve(program, listener):
    """Answer requests until standard input ends. Only the forks return, with their arguments."""
    has_imported = False
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        stand_in, _ = listener.accept()
        request, received, *_ = socket.recv_fds(stand_in, _MOST_BYTES, _MOST_FILES)
        if not request:  # The stand-in was killed before it could ask.
            continue
        variables, words, folder, files, blocked = json.loads(request)
        if not has_imported:
            # Ray and MLflow read on import the variables that keep them from contacting anyone.
            os.environ.update(variables | _ONE_THREAD)
            _import(IMPORTS[program])
            has_imported = True
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        if not os.fork():
            listener.close()
            _fork_beside(stand_in, received)
            _renumber(received, files)
            _adopt(variables)
            os.chdir(folder)
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
            return words
        stand_in.close()
        _close(received)
    os._exit(0)


def _import(modules):
    gc.disable()
    for name in modules:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()


def _fork_beside(stand_in, received):
    """Return in a child. Its parent tells the stand-in of its end, or kills it if that dies."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if child := os.fork():
        try:
            _close(received)
            if stand_in in select.select([stand_in, os.pidfd_open(child)], [], [])[0]:
                os.kill(child, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            stand_in.send(bytes([status % 256]))
        finally:
            os._exit(0)
    stand_in.close()
    os.setsid()


def _renumber(descriptors, numbers):
    out_of_the_way = [fcntl.fcntl(each, fcntl.F_DUPFD, max(numbers) + 1) for each in descriptors]
    _close(descriptors)
    for descriptor, number in zip(out_of_the_way, numbers, strict=True):
        os.dup2(descriptor, number)
    _close(out_of_the_way)


def _adopt(variables):
    os.environ.clear()
    os.environ.update(variables)
    folders = variables["PYTHONPATH"].split(os.pathsep)
    sys.path[:0] = [folder for folder in folders if folder not in sys.path]


def _close(descriptors):
    for descriptor in descriptors:
        os.close(descriptor)


if __name__ == "__main__":
    sys.argv = _serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2])))
    if Path(sys.argv[0]).is_file():
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
