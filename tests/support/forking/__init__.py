"""Fork servers, which spare the processes of a test their imports. See `fork_server.py`."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support.forking import fork_server


@contextmanager
def serving():
    """Run the servers, unless the process that started this one does, as under xdist.

    A server imports nothing until it is first asked. They need Linux, so elsewhere there are none.
    """
    if sys.platform != "linux" or fork_server.FOLDER in os.environ:
        yield
        return
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tunekit-"))
        for program in fork_server.IMPORTS:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
                listener.bind(f"{folder}/{program}")
                listener.listen()
                stack.enter_context(_start(program, listener.fileno(), folder))
        os.environ[fork_server.FOLDER] = folder
        stack.callback(os.environ.pop, fork_server.FOLDER)
        yield


def use_servers(patch):
    """Have the processes that start while `patch`, a `MonkeyPatch`, lasts use the servers."""
    if fork_server.FOLDER in os.environ:
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


def _start(program, listener, folder):
    return subprocess.Popen(
        [sys.executable, "-P", fork_server.__file__, program, str(listener)],
        stdin=subprocess.PIPE,
        pass_fds=[listener],
        cwd=folder,
        start_new_session=True,
    )
