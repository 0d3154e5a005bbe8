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
    """Run the servers, and yield the variables with which a process and its children use them.

    A server imports nothing until it is first asked. They need Linux, so elsewhere there are none.
    """
    if sys.platform != "linux":
        yield {}
        return
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tunekit-"))
        for program in fork_server.IMPORTS:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
                listener.bind(f"{folder}/{program}")
                listener.listen()
                stack.enter_context(_start(program, listener.fileno(), folder))
        path = [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
        yield {fork_server.FOLDER: folder, "PYTHONPATH": os.pathsep.join(filter(None, path))}


def _start(program, listener, folder):
    return subprocess.Popen(
        [sys.executable, "-P", fork_server.__file__, program, str(listener)],
        stdin=subprocess.PIPE,
        pass_fds=[listener],
        cwd=folder,
        start_new_session=True,
    )
